"""What the run-time tables say of an address, and how a trace puts that."""

from ipaddress import IPv4Address

from chainfold.common.prefixes import Prefix, covering, prefix_text
from chainfold.synthesizer.backends.runtime import SwitchSets
from chainfold.synthesizer.explain.trace.steps import Step
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.runtime import Contents
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import value_of


class Tables:
    """The members that a chain lists, together with `contents`."""

    def __init__(self, chain: Chain, contents: Contents) -> None:
        self.contents = contents
        self._listed = {own.name: frozenset(own.members) for own in chain.sets}

    def member(self, name: str, address: int) -> Prefix | None:
        """The longest prefix of the set that covers `address`."""
        parts = self._listed.get(name, ()), self.contents.sets.get(name, ())
        found = [prefix for part in parts for prefix in covering(address, part)]
        return max(found, default=None)

    def membership(self, name: str, address: int) -> str:
        if (prefix := self.member(name, address)) is None:
            return f"{IPv4Address(address)} is not in the set {name}"
        return f"{IPv4Address(address)} is in the set {name}, by {prefix_text(prefix)}"

    def set_bits(self, sets: SwitchSets, frame: bytes, steps: list[Step]) -> tuple[int, int]:
        """What a switch's set tables say of the frame's source and of its destination."""
        bits = [0, 0]
        for side, field in enumerate((fields.SRC, fields.DST)) if frames.is_ipv4(frame) else ():
            address = value_of(frame, field)
            for number, name in enumerate(sets[side]):
                is_member = self.member(name, address) is not None
                bits[side] |= is_member << number
                where = f"{sets._fields[side]} sets"
                steps.append(Step(where, self.membership(name, address), minor=not is_member))
        return bits[0], bits[1]
