"""Interprets what a `napt` or `load_balancer` does with ICMP errors, pings and later fragments."""

from dataclasses import dataclass, field, replace

from chainfold.synthesizer.model.carrier_nat import ERROR_TYPES
from chainfold.synthesizer.model.chain import Pattern, Translator
from chainfold.synthesizer.model.operations import Related
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements import nat
from chainfold.synthesizer.reference.elements.nat import Entry, Tables, ping_of, translate_ping
from chainfold.synthesizer.reference.elements.packet import Packet, Result
from chainfold.synthesizer.reference.frames import ECHO, ECHO_REPLY, ICMP, TCP, UDP, Flow

TRANSLATED, UNRELATED, OTHER = range(3)  # The element's outputs.
_TCP_HEADER = 20

_Datagram = tuple[str, int, bytes]  # A translator, its output, and what all the fragments share.


@dataclass
class Datagrams:
    """The addresses that each datagram's first fragment got. Nothing expires, and nothing is full."""

    notes: dict[_Datagram, bytes | None] = field(default_factory=dict)  # None passes it unchanged.
    held: dict[_Datagram, list[tuple[str, Packet]]] = field(default_factory=dict)
    # Fragments whose first has now come, each with the element that must be given it again.
    released: list[tuple[str, Packet]] = field(default_factory=list)

    def note(self, rewriter: str, output: int, frame: bytes, translated: bytes | None) -> None:
        """If `frame` is a first fragment, the others are to get the addresses of `translated`."""
        if frame[20] & 0x20 and not frames.offset(frame):
            datagram = rewriter, output, frames.datagram_of(frame)
            self.notes[datagram] = translated and translated[26:34]
            self.released += self.held.pop(datagram, [])


def _portless_flow(frame: bytes, reply: bool) -> Flow | None:
    """The flow of a ping that is a request or a `reply`, or of a protocol that has no ports."""
    if frame[23] == ICMP:
        icmp = frames.transport(frame)
        is_ping = len(icmp) >= 8 and icmp[0] == (ECHO_REPLY if reply else ECHO)
        return ping_of(frame) if is_ping else None
    if frame[23] in (0, TCP, UDP):
        return None
    return Flow(frame[23], frames.number(frame, 26, 4), 0, frames.number(frame, 30, 4), 0)


@dataclass
class Relations:
    tables: Tables
    datagrams: Datagrams

    def run(
        self, element: str, does: Related, settings: Translator, number: int, packet: Packet
    ) -> list[Result]:
        frame, icmp = packet.frame, frames.transport(packet.frame)
        protocol = frame[23]
        follows = protocol in (TCP, UDP) or does.portless
        if number > 1:
            spec = settings.specs[number - 2]
            assert isinstance(spec, tuple)
            return [self._open_portless(does, settings, spec[0], packet)]
        if number == 1:
            if follows:
                self.datagrams.note(does.rewriter, does.output, frame, None)
            return [(UNRELATED, packet)]
        if frames.offset(frame) and (follows or (protocol == ICMP and does.pings)):
            return self._later_fragment(element, does, packet)
        if protocol == ICMP and len(icmp) >= 8 and icmp[0] in ERROR_TYPES:
            return [self._error(does, packet)]
        if does.portless:
            return [self._find_portless(does, settings, packet)]
        if protocol == ICMP and len(icmp) >= 8 and does.pings:
            return [self._ping(does, settings, packet)]
        return [(OTHER, packet)]

    def _find_portless(self, does: Related, settings: Translator, packet: Packet) -> Result:
        reply = settings.patterns[0].reply_output == does.output
        flow = _portless_flow(packet.frame, reply)
        key = (does.rewriter, flow) if reply else (does.rewriter, flow, (packet.origin[0], False))
        entry = self.tables.entries.get(key)
        return self._translated(does, entry, packet) if entry else (OTHER, packet)

    def _open_portless(
        self, does: Related, settings: Translator, pattern: Pattern, packet: Packet
    ) -> Result:
        """With no identifier to choose, a flow whose replies would be another's is dropped."""
        if not (flow := _portless_flow(packet.frame, reply=False)):
            return None, packet
        origin = packet.origin[0], False
        entry = self.tables.entries.get((does.rewriter, flow, origin))
        sport = pattern.sports[0] if pattern.sports else flow.sport
        new = flow._replace(src=pattern.src or flow.src, sport=sport, dst=pattern.dst or flow.dst)
        is_taken = not pattern.allocates and (does.rewriter, new.reverse()) in self.tables.entries
        if not entry and not is_taken:
            entry = self.tables.create(does.rewriter, settings, flow, (pattern,), origin)
        return self._translated(does, entry, packet) if entry else (None, packet)

    def _translated(self, does: Related, entry: Entry, packet: Packet) -> Result:
        flow = entry.flow
        if flow.proto == ICMP:
            frame = translate_ping(packet.frame, flow)
        else:
            frame = frames.patch_header(
                packet.frame, 26, flow.src.to_bytes(4) + flow.dst.to_bytes(4)
            )
        self.datagrams.note(does.rewriter, does.output, packet.frame, frame)
        return TRANSLATED, replace(packet, frame=frame)

    def _later_fragment(self, element: str, does: Related, packet: Packet) -> list[Result]:
        datagram = does.rewriter, does.output, frames.datagram_of(packet.frame)
        if datagram not in self.datagrams.notes:
            self.datagrams.held.setdefault(datagram, []).append((element, packet))
            return []
        if not (addresses := self.datagrams.notes[datagram]):
            return [(UNRELATED, packet)]
        if packet.frame[23] == TCP and frames.offset(packet.frame) < _TCP_HEADER:
            return [(None, packet)]
        frame = frames.patch_header(packet.frame, 26, addresses)
        return [(TRANSLATED, replace(packet, frame=frame))]

    def _ping(self, does: Related, settings: Translator, packet: Packet) -> Result:
        pattern = next(p for p in settings.patterns if p.src is not None)
        asks = pattern.forward_output == does.output
        flow = ping_of(packet.frame)
        if not flow or frames.transport(packet.frame)[0] != (ECHO if asks else ECHO_REPLY):
            return OTHER, packet
        if asks:
            origin = packet.origin[0], False
            entry = self.tables.entries.get((does.rewriter, flow, origin))
            entry = entry or self.tables.create(does.rewriter, settings, flow, (pattern,), origin)
        else:
            entry = self.tables.entries.get((does.rewriter, flow))
        return self._translated(does, entry, packet) if entry else (None, packet)

    def _error(self, does: Related, packet: Packet) -> Result:
        frame = packet.frame
        if not (quoted := frames.quote_of(frame)) or len(frames.transport(quoted)) < 8:
            return UNRELATED, packet
        sent = ping_of(quoted) or frames.flow_of(quoted)
        if not sent or not (entry := self._entry(does, sent.reverse(), packet.origin[0])):
            return UNRELATED, packet
        original = entry.flow.reverse()
        frame = frames.with_quote(frame, nat.translate_quote(quoted, original))
        hidden = entry.flow.src == does.address or entry.flow.src != sent.dst
        reporter = entry.flow.src.to_bytes(4) if hidden else frame[26:30]
        frame = frames.patch_header(frame, 26, reporter + original.src.to_bytes(4))
        return TRANSLATED, replace(packet, frame=frame)

    def _entry(self, does: Related, flow: Flow, port: str) -> Entry | None:
        """A flow may have entered by any port, but one that came by the error's own is preferred."""
        found = {
            key: entry
            for key, entry in self.tables.entries.items()
            if key[:2] == (does.rewriter, flow) and entry.output == does.output
        }
        own = found.get((does.rewriter, flow, (port, False)))
        return own or next(iter(found.values()), None)
