"""Plots of the results of inference. Those of a fitted model are under `model.plot`."""

from sdrx.plot.results import cross_validation, dimension, predictions
from sdrx.plot.significant import significance

__all__ = ["cross_validation", "dimension", "predictions", "significance"]
