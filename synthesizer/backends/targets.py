"""The targets, by the name that --target takes."""

from chainfold.synthesizer.backends.onos.target import OnosTarget
from chainfold.synthesizer.backends.openflow.target import OpenFlowTarget
from chainfold.synthesizer.backends.p4.target import P4Target, TofinoTarget
from chainfold.synthesizer.backends.target import Target

SWITCH_TARGETS: dict[str, Target] = {
    "openflow13": OpenFlowTarget(extended=False),
    "ovs": OpenFlowTarget(extended=True),
    "p4": P4Target(),
    "tofino": TofinoTarget(),
    "onos": OnosTarget(extended=False),
}
TARGETS = (*SWITCH_TARGETS, "software")
