"""Forward regression: how y varies with x."""

from sdrx.plugin import Method, hookimpl
from sdrx_plugins.forward.auto import Auto
from sdrx_plugins.forward.cve import CVE
from sdrx_plugins.forward.mave import MAVE
from sdrx_plugins.forward.opg import OPG
from sdrx_plugins.forward.phd import PHD


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [Auto, PHD, OPG, MAVE, CVE]
