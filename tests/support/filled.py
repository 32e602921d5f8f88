"""A resident rewriter whose run-time tables a test fills, among neighbours that answer its ARP."""

from ipaddress import IPv4Address

from chainfold.common.prefixes import REMOVE, pack_edits
from chainfold.synthesizer.model.runtime import way_number
from chainfold.synthesizer.reference.elements.operations import presumed_mac
from support import packets, random_tables

_CHAIN = 0  # The id that `Resident.load` gives its program.
_ARP = b"\x08\x06"


class Filled:
    """Only what differs from the last contents is sent, as a controller would."""

    def __init__(self, resident, chain):
        self._resident, self._chain = resident, chain
        self._held = {}
        self._groups = {}  # The number of each list of next hops.

    def forget(self):
        self._resident.forget()

    def fill(self, contents):
        for name, members in random_tables.members(self._chain, contents).items():
            self._edit(name, dict.fromkeys(members, 1), {})
        for name, routes in contents.routes.items():
            numbers = {
                h: self._groups.setdefault(h, len(self._groups) + 1) for h in routes.values()
            }
            groups = {
                number: [(way_number(hop.interface), hop.gateway) for hop in hops]
                for hops, number in numbers.items()
            }
            self._edit(name, {prefix: numbers[hops] for prefix, hops in routes.items()}, groups)

    def _edit(self, name, wanted, groups):
        wait, rewriter = self._resident.wait, self._resident.rewriter
        if name not in self._held:  # An earlier chain may have left it.
            wait(rewriter.drop_table(_CHAIN, name))
        held, self._held[name] = self._held.get(name, {}), wanted
        edits = {p: wanted.get(p, REMOVE) for p in held | wanted if held.get(p) != wanted.get(p)}
        if edits:
            wait(rewriter.edit_table(_CHAIN, name, 0, pack_edits(edits), groups))

    def send(self, port, frame):
        """Each next hop answers with the MAC address that the interpreter presumes."""
        outputs = self._resident.send(port, frame)
        if frame[12:14] == _ARP or not self._chain.live_routers:
            return outputs
        for exit_port, sent in outputs:
            if sent[12:14] == _ARP and sent[21] == 1:
                asker, wanted = IPv4Address(sent[28:32]), IPv4Address(sent[38:42])
                answer = packets.arp(2, wanted, asker, presumed_mac(int(wanted)), to=sent[6:12])
                outputs += self._resident.send(exit_port, answer)
        return [output for output in outputs if output[1][12:14] != _ARP]
