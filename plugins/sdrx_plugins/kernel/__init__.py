"""Methods that measure dependence with kernels."""

from sdrx.plugin import Method, hookimpl
from sdrx_plugins.kernel.spca import SPCA


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [SPCA]
