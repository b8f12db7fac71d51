"""Reductions learned by neural networks. JAX is imported only when one is fitted."""

from sdrx.plugin import Method, hookimpl
from sdrx_plugins.deep.dvsdr import DVSDR
from sdrx_plugins.deep.nnsdr import NNSDR


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [DVSDR, NNSDR]
