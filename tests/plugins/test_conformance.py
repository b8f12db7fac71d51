import sdrx
from sdrx.testing import parametrize_with_checks

VARIANTS = [
    sdrx.method("phd", form="response"),
    sdrx.method("pfc", structure="diagonal"),
    sdrx.method("pfc", structure="isotropic"),
    sdrx.method("pir", y_basis="fourier"),
    sdrx.method("pir", y_basis="slices"),
    sdrx.method("spca", kernel="linear"),
    sdrx.method("psvm", loss="squares"),
    sdrx.method("psvm", kernel="gaussian"),
]


@parametrize_with_checks([*sdrx.methods(), *VARIANTS])
def test_conformance(method, check):
    check(method)
