"""Methods that need only the joint moments of x and y."""

from sdrx.plugin import Method, hookimpl
from sdrx_plugins.linear.ols import OLS
from sdrx_plugins.linear.pca import PCA
from sdrx_plugins.linear.pcr import PCR
from sdrx_plugins.linear.pls import PLS


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [OLS, PCA, PCR, PLS]
