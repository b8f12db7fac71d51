"""The most memory that a fit may plan to use."""

from __future__ import annotations

from sdrx.errors import InputError

# Nothing this small is worth importing Dask's configuration for.
_ALWAYS_FITS = 2**22


def _limit() -> int:
    """Dask's `sdrx.memory-limit` setting, or else half of this machine's or container's memory."""
    import dask.config
    from dask.utils import parse_bytes

    configured = dask.config.get("sdrx.memory-limit", None)
    if configured is not None:
        return int(parse_bytes(configured))
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT // 2)


def fits_in_memory(values: float) -> bool:
    """Whether this many float64 numbers are within the limit."""
    return values <= _ALWAYS_FITS or 8 * values <= _limit()


def check_memory(values: float, what: str, way_out: str) -> None:
    """Refuse, before anything is allocated, work that needs too many float64 numbers."""
    if not fits_in_memory(values):
        raise InputError(
            f"{what} would need about {8 * values / 1e9:.3g} GB of memory, and the limit is "
            f"{_limit() / 1e9:.3g} GB (Dask's setting 'sdrx.memory-limit'). {way_out}"
        )
