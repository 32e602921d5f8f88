"""The frames that a switch may treat otherwise than Click does, and how far.

A report only names its target's deviations. What each one excuses is decided here, and none excuses a
switch that forwards what the chain's filters, routes or TTL limits would have stopped or sent elsewhere.
"""

from collections.abc import Collection

from chainfold.synthesizer.model.chain import Chain, Fragment
from chainfold.synthesizer.model.links import asserts_length, enforces_mtu, link_mtus
from chainfold.synthesizer.verify.machines import openflow
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.frame import Frame, read
from chainfold.synthesizer.verify.symbolic.space import Set, Space

NAMES = ("malformed-frames", "ip-options", "oversize-packets", "unchecked-headers")


class Deviations:
    def __init__(self, space: Space, chain: Chain, names: Collection[str], tofino: bool) -> None:
        self._space, self._names, self._tofino = space, set(names), tofino
        if asserts_length(chain):
            self._names.discard("oversize-packets")
        self._link_mtus = link_mtus(chain)
        fragmenters = (e.behaviour for e in chain.elements.values() if enforces_mtu(e))
        mtus = [does.mtu for does in fragmenters if isinstance(does, Fragment)]
        self._smallest_mtu = min(mtus, default=v.LONGEST)

    def unproved(self, frame: Frame) -> Set:
        """The frames that the switch takes for other frames, whose fate is proved."""
        if "malformed-frames" not in self._names:
            return self._space.none
        return openflow.mistaken(read(self._space, frame))

    def unparsed(self, frame: Frame) -> Set:
        """The IPv4 frames whose whole header the switch reads as zeros, the TTL too."""
        if "malformed-frames" not in self._names:
            return self._space.none
        return openflow.broken(read(self._space, frame)) & self._space[v.BLIND].equals(1)

    def may_drop(self, frame: Frame) -> Set:
        """The frames that no receiver would accept, or that look to the switch like ones it must drop."""
        found = self._forgiven(frame, self._smallest_mtu)
        if "malformed-frames" in self._names:
            now = read(self._space, frame)
            zeros = self._space.exactly(dict.fromkeys((v.PROTO, v.SRC, v.DST), 0))
            found |= openflow.broken(now) | (zeros & now[v.ETH_TYPE].equals(v.IPV4))
        return found

    def may_forward(self, frame: Frame, port: str) -> Set:
        """The frames that the switch may forward as a chain without header checks, options or MTU would."""
        longest = max(self._link_mtus.get(port, v.LONGEST), self._smallest_mtu)
        return self._forgiven(frame, longest)

    def _forgiven(self, frame: Frame, mtu: int) -> Set:
        now, found = read(self._space, frame), self._space.none
        if not frame.ip:
            return found
        if "ip-options" in self._names:
            found |= now[v.IHL].between(6)
        if "unchecked-headers" in self._names:
            found |= ~now.ip_valid
        if "oversize-packets" in self._names and self._tofino:
            found |= ~now[v.EXTENT].equals(v.EXACT)
        elif "oversize-packets" in self._names:
            found |= now[v.LENGTH].between(v.SHORTEST + mtu + 1)
        return found
