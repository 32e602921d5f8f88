"""The targets, by the name that --target takes."""

from functools import cache

from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.onos.target import OnosTarget
from chainfold.synthesizer.backends.openflow.target import OpenFlowTarget, OvsTarget
from chainfold.synthesizer.backends.options import Options
from chainfold.synthesizer.backends.p4.target import P4Target, TofinoTarget
from chainfold.synthesizer.backends.target import Target

SWITCH_TARGETS: dict[str, type[Target]] = {
    "openflow13": OpenFlowTarget,
    "ovs": OvsTarget,
    "p4": P4Target,
    "tofino": TofinoTarget,
    "onos": OnosTarget,
}
TARGETS = (*SWITCH_TARGETS, "software")


@cache
def layout_for(target: str, bank_size: int) -> Layout:
    return SWITCH_TARGETS[target](Options(target)).layout(bank_size)
