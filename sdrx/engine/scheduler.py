"""Runs a graph on Dask's default scheduler, or on the active `distributed.Client`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dask.base import compute as dask_compute

from sdrx.engine.threads import single_threaded_blas


def compute(collections: Sequence[Any], functions: Sequence[Callable[..., Any]]) -> Sequence[Any]:
    """The collections' values. `functions` are the block functions that their tasks will call."""
    with single_threaded_blas():
        return list(dask_compute(*collections))
