"""Methods that measure dependence, or regress, with kernels."""

from sdrx.plugin import Method, hookimpl
from sdrx_plugins.kernel.dcov import DCOV
from sdrx_plugins.kernel.gkdr import GKDR
from sdrx_plugins.kernel.kdr import KDR
from sdrx_plugins.kernel.lsr import LSR
from sdrx_plugins.kernel.mkdr import MKDR
from sdrx_plugins.kernel.psvm import PSVM
from sdrx_plugins.kernel.spca import SPCA
from sdrx_plugins.kernel.ukdr import UKDR


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [KDR, GKDR, SPCA, MKDR, UKDR, LSR, PSVM, DCOV]
