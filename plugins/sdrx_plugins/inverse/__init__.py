"""Inverse regression: how x varies with y."""

from sdrx.plugin import Method, hookimpl
from sdrx_plugins.inverse.contour import Contour
from sdrx_plugins.inverse.dr import DR
from sdrx_plugins.inverse.graphical import Graphical
from sdrx_plugins.inverse.ire import IRE
from sdrx_plugins.inverse.lad import LAD
from sdrx_plugins.inverse.pfc import PFC
from sdrx_plugins.inverse.pir import PIR
from sdrx_plugins.inverse.save import SAVE
from sdrx_plugins.inverse.sir import SIR


@hookimpl
def sdrx_methods() -> list[type[Method]]:
    return [Contour, DR, Graphical, IRE, LAD, PFC, PIR, SAVE, SIR]
