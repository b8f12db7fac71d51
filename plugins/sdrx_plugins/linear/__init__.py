"""Methods that need only the joint moments of x and y."""

from sdrx.plugin import Method, hookimpl
from sdrx_plugins.linear.cca import CCA
from sdrx_plugins.linear.mca import MCA
from sdrx_plugins.linear.ols import OLS
from sdrx_plugins.linear.pca import PCA
from sdrx_plugins.linear.pcr import PCR
from sdrx_plugins.linear.pls import PLS


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [CCA, MCA, OLS, PCA, PCR, PLS]
