"""A fitted model: plain data that transforms, predicts, describes itself and saves."""

from sdrx.model.model import Model

__all__ = ["Model"]
