"""Sends functions to workers in a form that needs no package of ours to receive.

A worker that cannot unpickle a task drops its connection, and the client waits for ever. So a
graph names nothing of sdrx or of a plugin. It holds bytes, and a small function that travels by
value and opens them inside the task, where a missing package is an ordinary error. This covers
lazy results and workers that join late, and the scheduler needs neither package.
"""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any


class Parcel:
    """A function in this process, and its pickled bytes in any other."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.token = uuid.uuid4().hex

    @functools.cached_property
    def _pickled(self) -> bytes:
        from distributed.protocol.pickle import dumps

        return bytes(dumps(self.function))

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self._pickled,)

    def __dask_tokenize__(self) -> str:
        return self.token


@functools.lru_cache(maxsize=4)
def opened(pickled: bytes) -> Any:
    """A parcel's function. A worker meets the same bytes for each chunk of a pass."""
    return pickle.loads(pickled)


def _by_value() -> tuple[Callable[..., Any], ...]:
    """Nested functions pickle as code and not as names, so these may use no global."""

    def deliver(parcel: Any, *args: Any, block_id: Sequence[int] | None = None, **_: Any) -> Any:
        """Call a parcel, which may be the one cell of an array, with any `block_id` last."""
        parcel = parcel.item() if hasattr(parcel, "item") else parcel
        args = args if block_id is None else (*args, block_id)
        try:
            if not isinstance(parcel, bytes):
                return parcel.function(*args)
            from sdrx.engine.parcels import opened

            return opened(parcel)(*args)
        except ModuleNotFoundError as error:
            if not isinstance(parcel, bytes):
                raise
            import platform
            import sys

            package = (error.name or str(error)).partition(".")[0]
            raise ModuleNotFoundError(
                f"A Dask worker on {platform.node()} ({sys.executable}) lacks the package "
                f"{package!r}: {error}. Install it on every worker, in the client's version.",
                name=error.name,
            ) from None

    def pack(*chunks: Any) -> tuple[Any, ...]:
        return chunks

    def unchanged(chunk: Any, **_: Any) -> Any:
        return chunk

    return deliver, pack, unchanged


deliver, pack, unchanged = _by_value()
