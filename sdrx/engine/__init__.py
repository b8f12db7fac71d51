"""Runs one block function over NumPy or Dask arrays. Only this package knows either's workings.

Dask is imported when the first chunked array arrives, so in-memory work never pays for it.
"""

from sdrx.engine.blas import single_threaded_blas
from sdrx.engine.jobs import Job, Task, Window, add, flat_index, split
from sdrx.engine.limits import check_memory, fits_in_memory
from sdrx.engine.progress import iterations, reporting
from sdrx.engine.run import (
    batches,
    in_pieces,
    is_lazy,
    map_rows,
    project,
    reduce,
    summed,
    unmasked,
    with_axes,
)

__all__ = [
    "Job",
    "Task",
    "Window",
    "add",
    "batches",
    "check_memory",
    "fits_in_memory",
    "flat_index",
    "in_pieces",
    "is_lazy",
    "iterations",
    "map_rows",
    "project",
    "reduce",
    "reporting",
    "single_threaded_blas",
    "split",
    "summed",
    "unmasked",
    "with_axes",
]
