"""Mathematics on NumPy arrays. Nothing here knows about labels, Dask or threads."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
