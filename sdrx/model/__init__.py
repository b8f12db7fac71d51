"""A fitted model: plain data that transforms, predicts, describes itself and saves."""

from sdrx.model.model import Model, parameters_of

__all__ = ["Model", "parameters_of"]
