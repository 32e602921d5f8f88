"""Interprets the translators of flows, pings, addresses and ICMP errors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from chainfold.synthesizer.model.chain import MissAction, Pattern, Translator
from chainfold.synthesizer.model.operations import ERROR_TYPES, RewriteErrors
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.packet import Choose, Packet, Result
from chainfold.synthesizer.reference.frames import ECHO, ECHO_REPLY, ICMP, Flow


class Entry(NamedTuple):
    flow: Flow  # What the packet becomes.
    output: int
    partner: tuple[object, ...]  # The key of the mapping's other half.


@dataclass
class Tables:
    entries: dict[tuple[object, ...], Entry]
    choose: Choose

    def rewrite(self, table: str, settings: Translator, spec: MissAction, packet: Packet) -> Result:
        if settings.maps == "addresses":
            return self._address(table, settings, spec, packet)
        pings = settings.maps == "pings"
        flow = ping_of(packet.frame) if pings else frames.flow_of(packet.frame)
        flow = flow if pings or (flow and flow.proto in settings.protocols) else None
        entry = self.entries.get((table, flow)) if settings.finds_replies(spec) else None
        if entry:
            packet = replace(packet, origin=(packet.origin[0], packet.origin[1] or not pings))
        elif settings.finds_requests(spec):
            entry = self.entries.get((table, flow, packet.origin))
        asks = not pings or frames.transport(packet.frame)[:1] == bytes([ECHO])
        if flow and not entry and asks and isinstance(spec, tuple):
            entry = self.create(table, settings, flow, spec, packet.origin)
        if not entry:
            return spec if isinstance(spec, int) else None, packet
        destination = entry.flow.dst if settings.sets_annotation else packet.destination
        frame = (translate_ping if pings else frames.translate)(packet.frame, entry.flow)
        return entry.output, replace(packet, frame=frame, destination=destination)

    def _address(
        self, table: str, settings: Translator, spec: MissAction, packet: Packet
    ) -> Result:
        src, dst = (frames.number(packet.frame, at, 4) for at in (26, 30))
        flow = Flow(0, src, 0, 0, 0)
        entry = self.entries.get((table, flow, packet.origin))
        for key, back in self.entries.items() if not entry else ():
            if key[0] == table and isinstance(key[-1], Flow) and _in_pool(key[-1].reverse()) == dst:
                frame = frames.set_address(packet.frame, 30, back.flow.dst)
                return back.output, replace(packet, frame=frame, destination=back.flow.dst)
        if not entry and isinstance(spec, tuple):
            entry = self.create(table, settings, flow, spec, packet.origin)
        if not entry:
            return spec if isinstance(spec, int) else None, packet
        frame = frames.set_address(packet.frame, 26, _in_pool(entry.flow))
        return entry.output, replace(packet, frame=frame)

    def rewrite_error(self, function: str, does: RewriteErrors, packet: Packet) -> Result:
        frame, icmp = packet.frame, frames.transport(packet.frame)
        quoted = frame[: frames.IP] + icmp[8:]
        if frame[23] != ICMP or not frames.is_ipv4(quoted) or icmp[0] not in ERROR_TYPES:
            return None, packet
        request = quoted[23] == ICMP and frames.transport(quoted)[:1] == bytes([ECHO])
        if not (sent := ping_of(quoted) if request else frames.flow_of(quoted)):
            return None, packet
        for tail in ((), ((packet.origin[0], False),)):
            for name, offset in does.rewriters:
                if entry := self.entries.get((f"{function}/{name}", sent.reverse(), *tail)):
                    output = 0 if offset is None else offset + entry.output
                    return output, _restored(packet, quoted, sent, entry.flow.reverse(), does)
        return None, packet

    def create(
        self,
        table: str,
        settings: Translator,
        flow: Flow,
        patterns: tuple[Pattern, ...],
        origin: tuple[str, bool],
    ) -> Entry | None:
        pattern = patterns[self.choose(range(len(patterns)), None)]
        low, high = pattern.sports or (flow.sport, flow.sport)
        src, dst = pattern.src or flow.src, pattern.dst or flow.dst
        new = Flow(flow.proto, src, low, dst, pattern.dport or flow.dport)
        if low < high:
            most = max(1, (high - low + 1) * settings.host_share // 100)
            if settings.host_share < 100 and self._ports_held(table, flow, origin[0]) >= most:
                return None
            first = self.choose(range(low, high + 1), flow.sport)
            ports = (low + (first - low + n) % (high - low + 1) for n in range(high - low + 1))
            for port in ports:
                new = new._replace(sport=port)
                if (table, new.reverse()) not in self.entries:
                    break
            else:
                return None
        forward, reply = (table, flow, origin), (table, new.reverse())
        if older := self.entries.pop(reply, None):
            del self.entries[older.partner]
        self.entries[reply] = Entry(flow.reverse(), pattern.reply_output, forward)
        self.entries[forward] = Entry(new, pattern.forward_output, reply)
        return self.entries[forward]

    def _ports_held(self, table: str, flow: Flow, port: str) -> int:
        """How many ports the flow's host, behind the chain's `port`, holds towards its server."""
        origins = [(port, False)], [(port, True)]
        held = (f for name, f, *origin in self.entries if name == table and origin in origins)
        return sum(isinstance(f, Flow) and f._replace(sport=flow.sport) == flow for f in held)


def _in_pool(flow: Flow) -> int:
    return flow.src + max(flow.sport - 1, 0)


def ping_of(frame: bytes) -> Flow | None:
    """A request has its identifier as the source port, and a reply as the destination port."""
    icmp = frames.transport(frame)
    if frame[23] != ICMP or len(icmp) < 6 or icmp[0] not in (ECHO, ECHO_REPLY):
        return None
    identifier = frames.number(icmp, 4, 2)
    sport, dport = (identifier, 0) if icmp[0] == ECHO else (0, identifier)
    return Flow(ICMP, frames.number(frame, 26, 4), sport, frames.number(frame, 30, 4), dport)


def translate_ping(frame: bytes, flow: Flow) -> bytes:
    frame = frames.patch_header(frame, 26, flow.src.to_bytes(4) + flow.dst.to_bytes(4))
    return with_identifier(frame, flow.sport | flow.dport)


def translate_quote(quoted: bytes, flow: Flow) -> bytes:
    """The ports change even if the quotation ends before the checksum."""
    if flow.proto == ICMP:
        return translate_ping(quoted, flow)
    return frames.translate(quoted + bytes(18), flow)[: len(quoted)]


def with_identifier(frame: bytes, identifier: int) -> bytes:
    result, at = bytearray(frame), frames.header_end(frame)
    result[at + 4 : at + 6] = identifier.to_bytes(2)
    frames.adjust(result, at + 2, frame[at + 4 : at + 6], bytes(result[at + 4 : at + 6]))
    return bytes(result)


def _restored(
    packet: Packet, quoted: bytes, sent: Flow, original: Flow, does: RewriteErrors
) -> Packet:
    frame, at = bytearray(packet.frame), frames.header_end(packet.frame)
    restored = translate_quote(quoted, original)
    frame[at + 8 :] = restored[frames.IP :]
    even = bytes(len(quoted) % 2)
    frames.adjust(frame, at + 2, quoted + even, restored + even)
    if frames.number(frame, 30, 4) == sent.src:
        frame[:] = frames.patch_header(bytes(frame), 30, original.src.to_bytes(4))
        if does.sets_annotation:
            packet = replace(packet, destination=original.src)
    return replace(packet, frame=bytes(frame))
