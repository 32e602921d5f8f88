"""What ONOS lets a switch see: the standard's fields, masks on ports, and only prefixes of addresses."""

from dataclasses import dataclass, replace

from chainfold.synthesizer.backends.onos.regions import split_by_ports
from chainfold.synthesizer.backends.openflow.dialect import Dialect
from chainfold.synthesizer.backends.openflow.flows import Oxm, vlan_id
from chainfold.synthesizer.ir.plan import Plan
from chainfold.synthesizer.model.fields import DSCP, DST, SRC
from chainfold.synthesizer.model.match import Condition, masked
from chainfold.synthesizer.passes.place.placement import Capabilities

# Open vSwitch copies the DSCP's low three bits into a new label's traffic class. The highest of them
# would tell a rewriter that another had handed the packet on, with the class's edit already made.
_LOOKS_HANDED_ON = masked(DSCP, 0b100, 0b100)


@dataclass(frozen=True)
class OnosDialect(Dialect):
    @property
    def masks_ports(self) -> bool:
        return True

    @property
    def sets_traffic_class(self) -> bool:
        return False

    def carrying(self, number: int) -> Oxm:
        return vlan_id(number)

    def capabilities(self, plan: Plan, stages: int) -> Capabilities:
        usual = super().capabilities(plan, stages)
        return replace(usual, cheapen=split_by_ports, mislabelled=(_LOOKS_HANDED_ON,))

    def _set_bits(self, plan: Plan, stages: int) -> int:
        return 0

    def coded_range(self, condition: Condition, protocol: int | None) -> None:
        """Nothing could carry a range's code, so every range becomes masks."""

    def _options(self, condition: Condition, protocol: int | None) -> list[tuple[Oxm, ...]] | None:
        if condition.field in (SRC, DST) and condition.interval() is None:
            return None
        return super()._options(condition, protocol)
