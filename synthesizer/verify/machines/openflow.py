"""An OpenFlow 1.3 switch: what it sees of a frame, and what its instructions do."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from chainfold.synthesizer.verify.machines.switch import (
    Branches,
    Done,
    Output,
    SetNames,
    SwitchModel,
    TableEntry,
    Tag,
)
from chainfold.synthesizer.verify.readers.flows_file import (
    IN_PORT,
    WIDTHS,
    FlowAction,
    Instructions,
)
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.frame import Frame, Reader, read
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word

_FIELDS = {
    "eth_dst": v.ETH_DST, "eth_src": v.ETH_SRC, "eth_type": v.ETH_TYPE, "ip_dscp": v.DSCP,
    "ip_ecn": v.ECN, "nw_ttl": v.TTL, "ip_proto": v.PROTO, "ip_src": v.SRC, "ip_dst": v.DST,
}  # fmt: skip
_TRANSPORT = {"src": (0, 2), "dst": (2, 2), "type": (0, 1), "code": (1, 1), "flags": (12, 2)}
_PORTS = ("tcp_src", "tcp_dst", "udp_src", "udp_dst", "tp_src", "tp_dst")
_SET_ORDER = ("pop_vlan", "push_mpls", "push_vlan", "dec_ttl", *WIDTHS, "mpls_tc", "output")
_VLAN_PRESENT, _MPLS = 0x1000, (0x8847, 0x8848)
# For a chain that tests sets: the table in which a switch looks each address up, and the lowest bit of
# metadata that it writes there. The proof is for any contents, so it reads these tables empty.
_SET_TABLES = {3: ("src", 40), 4: ("dst", 60)}
_HANDED_ON = 0b100  # In a label's traffic class. Open vSwitch fills that with the DSCP's low bits.
_SNAP = 0xAAAA03000000
_NO_TYPE = 0x5FF  # The EtherType that a switch shows for a frame with a length in that field.


class OpenFlowState(NamedTuple):
    table: int
    port: int
    # Behind its own VLAN tag, or if it is `mistaken`, a frame's fields may read as anything.
    parsed: Literal["fully", "tagged", "mistaken", "as zeros"]
    frame: Frame
    tags: tuple[Tag, ...]
    metadata: Word
    pending: tuple[FlowAction, ...] = ()  # The action set.
    outputs: tuple[Output, ...] = ()
    mangled: bool = False


def mistaken(now: Reader) -> Set:
    """The frames that a switch takes for others: those in LLC/SNAP for what they carry, those with a
    wrong IP version for IPv4, and those that end within a VLAN tag for untagged ones."""
    if now.frame.ip:
        return now.space.none
    kind = now[v.ETH_TYPE]
    snap = kind.between(0, _NO_TYPE) & now.span(("frame", 14, 6)).equals(_SNAP)
    version = kind.equals(v.IPV4) & ~now[v.VERSION].equals(4)
    return snap | version | (kind.among(v.VLAN_TYPES) & ~now.has("frame", 18))


def broken(now: Reader) -> Set:
    """IPv4 whose header is cut short, or whose total length cannot be right."""
    if now.frame.ip:
        return now[v.EXTENT].equals(v.WRONG)
    return now[v.ETH_TYPE].equals(v.IPV4) & now[v.VERSION].equals(4)


class OpenFlow(SwitchModel[OpenFlowState, Instructions]):
    def __init__(
        self,
        space: Space,
        entries: Sequence[TableEntry[Instructions]],
        sets: SetNames,
        strict: bool,
        trimmed: bool,
    ) -> None:
        """A `strict` switch has none of Open vSwitch's extensions. `trimmed` says that the chain
        removes padding before it reads a header."""
        super().__init__(space, entries, sets)
        self._strict, self._trimmed = strict, trimmed
        self._blind = space[v.BLIND].bits[0]
        self._seen: dict[tuple[str, str, Frame], Word] = {}

    def start(self, port: int, frame: Frame, tags: tuple[Tag, ...]) -> Branches[OpenFlowState]:
        now = read(self.space, frame)
        wrong = mistaken(now)
        tagged = now[v.ETH_TYPE].among(v.VLAN_TYPES) & ~wrong
        zeros = broken(now) & self._blind if frame.ip else broken(now)
        state = OpenFlowState(0, port, "fully", frame, tags, self.space.word(0, 64))
        return [
            (state, ~(tagged | wrong | zeros)),
            (state._replace(parsed="tagged"), tagged),
            (state._replace(parsed="mistaken"), wrong),
            (state._replace(parsed="as zeros"), zeros),
        ]

    def table(self, state: OpenFlowState) -> int:
        return state.table

    def key(self, state: OpenFlowState, name: str) -> Word:
        tags, known = state.tags, None
        labels = [tag for tag in tags if tag.kind in _MPLS]
        if name == "metadata":
            return state.metadata
        if name == "in_port":
            known = state.port
        elif name == "vlan_vid" and tags and tags[0].kind not in _MPLS:
            known = _VLAN_PRESENT | tags[0].value
        elif name in ("eth_type", "mpls_label") and labels:
            known = labels[0].kind if name == "eth_type" else labels[0].value
        if known is not None:
            return self.space.word(known, WIDTHS[name])
        key = name, state.parsed, state.frame
        if key not in self._seen:
            self._seen[key] = self.interned(self._see(state, name))
        return self._seen[key]

    def _see(self, state: OpenFlowState, name: str) -> Sequence[Set]:
        space, now = self.space, read(self.space, state.frame)
        if name == "vlan_vid":
            own = [space.all, *now.span(("frame", 14, 2)).bits[4:]]
            return own if state.parsed == "tagged" else [space.none] * len(own)
        if name in ("eth_dst", "eth_src"):
            return now[_FIELDS[name]].bits
        if state.parsed == "as zeros":
            return space.word(v.IPV4 if name == "eth_type" else 0, WIDTHS[name]).bits
        if state.parsed != "fully" or name == "mpls_label":
            guess = space[space.spare(name, WIDTHS[name])]
            if name != "eth_type":
                return guess.bits
            at = 16 if state.parsed == "tagged" else 12
            shown = now.span(("frame", at, 2))
            return shown.or_else(shown.between(0x600) & now.has("frame", at + 2), guess)
        if name == "eth_type":
            shown = now[v.ETH_TYPE]
            return shown.or_else(shown.between(_NO_TYPE + 1), space.word(_NO_TYPE, 16))
        if name in _FIELDS:
            return now[_FIELDS[name]].bits
        if name == "ip_frag":
            return now.later, now.fragment
        return self._transport(now, name)

    def _transport(self, now: Reader, name: str) -> Sequence[Set]:
        """A field of the transport header, which is all zeros unless the switch finds it whole."""
        space, cut = self.space, now[v.EXTENT].equals(v.CUT)
        bad_offset = now[v.PROTO].equals(v.TCP) & space[v.BAD_OFFSET].bits[0]
        hidden = ~now.whole | bad_offset | (cut & self._blind)
        if self._strict:
            hidden |= now.fragment & self._blind
        span = now.span(("transport", *_TRANSPORT[name.partition("_")[2]]))
        bits = list(span.bits[-WIDTHS[name] :])
        if name == "tcp_flags" and self._trimmed:
            # The real flags are in the next fragment, and the switch reads the padding.
            padding = space[space.spare("padding", WIDTHS[name])]
            bits = padding.or_else(cut & now.fragment, Word(space, bits))
        return [bit & ~hidden for bit in bits]

    def act(
        self, state: OpenFlowState, actions: Mapping[Instructions | None, Set]
    ) -> Branches[OpenFlowState]:
        each = {does or Instructions(): frames for does, frames in actions.items()}
        first = next(iter(each))
        rest = {does._replace(metadata=(0, does.metadata[1])) for does in each}
        by_port = any(name in _PORTS for name in self.reads(state))
        # Range codes stay a function of the port, so that later tables are worked out only once.
        writes_class = first.metadata[1] & 1
        if by_port and len(rest) == 1 and not writes_class and not self.ties:
            codes = self.word_of(((does.metadata[0], s) for does, s in each.items()), 64)
            return self._follow(state, first, codes, self.space.all)
        return [
            branch
            for does, frames in actions.items()
            for own in [does or Instructions()]
            for branch in self._follow(state, own, self.space.word(own.metadata[0], 64), frames)
        ]

    def _look_up(self, state: OpenFlowState, side: str, shift: int) -> OpenFlowState:
        """Any entry of a set table writes all its bits, and a miss leaves them as they were."""
        if state.parsed == "as zeros":
            found = self.set_bits(side, 0)
        elif state.parsed != "fully":
            found = self.set_bits(side, self.space.spare(f"ip_{side}", 32))
        elif state.frame.ip:
            found = self.set_bits(side, state.frame.term(_FIELDS[f"ip_{side}"]))
        else:
            return state
        bits, missed = list(state.metadata.bits), found.equals(0)
        for place, bit in enumerate(found.bits, 64 - shift - len(found.bits)):
            bits[place] = bit | missed & bits[place]
        return state._replace(metadata=self.interned(bits))

    def _follow(
        self, state: OpenFlowState, does: Instructions, written: Word, frames: Set
    ) -> Iterator[tuple[OpenFlowState | Done, Set]]:
        kept = () if does.clear else state.pending
        pending = {action.name: action for action in kept + does.write}
        in_order = tuple(pending[name] for name in _SET_ORDER if name in pending)
        if mask := does.metadata[1]:
            old, new = state.metadata.bits, written.bits
            bits = [new[n] if mask >> 63 - n & 1 else old[n] for n in range(64)]
            state = state._replace(metadata=self.interned(bits))
        if any(self.sets) and state.table in _SET_TABLES:
            state = self._look_up(state, *_SET_TABLES[state.table])
        for action in does.apply + (in_order if does.goto is None else ()):
            if action.name == "dec_ttl" and state.parsed == "as zeros":
                yield Done(state.outputs), frames
                return
            if action.name == "dec_ttl" and state.frame.ip:
                alive = read(self.space, state.frame)[v.TTL].between(2)
                yield Done(state.outputs), frames & ~alive
                frames &= alive
            state = _apply(state, action)
        if does.goto is None:
            yield from self._finished(state, frames)
        else:
            yield state._replace(table=does.goto, pending=in_order), frames

    def _finished(self, state: OpenFlowState, frames: Set) -> Iterator[tuple[Done, Set]]:
        """Divides the frames by their DSCP if they leave with a label that has a copy of it."""
        if all(tag.handed_on is not None for sent in state.outputs for tag in sent.tags):
            yield Done(state.outputs), frames
            return
        marked = self.key(state, "ip_dscp").masked(_HANDED_ON, _HANDED_ON)
        for bit, part in (False, frames & ~marked), (True, frames & marked):
            if part.satisfiable():
                yield Done(tuple(_with_copied_bit(sent, bit) for sent in state.outputs)), part


def _with_copied_bit(sent: Output, bit: bool) -> Output:
    tags = (tag._replace(handed_on=bit) if tag.handed_on is None else tag for tag in sent.tags)
    return sent._replace(tags=tuple(tags))


def _apply(state: OpenFlowState, action: FlowAction) -> OpenFlowState:
    (name, value), frame, tags = action, state.frame, state.tags
    vlans = sum(tag.kind not in _MPLS for tag in tags)
    if name == "output":
        if value == state.port:  # Only IN_PORT sends a frame back the way that it came.
            return state
        port = state.port if value == IN_PORT else value
        sent = Output(port, tags, None if state.mangled else frame)
        return state._replace(outputs=(*state.outputs, sent))
    if name == "push_vlan":
        return state._replace(tags=(Tag(value, tags[0].value if vlans else 0), *tags))
    if name == "push_mpls" and state.parsed != "tagged":
        return state._replace(tags=(*tags[:vlans], Tag(value, 0, None), *tags[vlans:]))
    if name == "pop_vlan" and (vlans or state.parsed != "tagged"):
        return state._replace(tags=tags[1:] if vlans else tags)
    if name == "vlan_vid" and vlans:
        return state._replace(tags=(Tag(tags[0].kind, value & 0xFFF), *tags[1:]))
    if name == "mpls_label" and len(tags) > vlans:
        label = tags[vlans]._replace(value=value)
        return state._replace(tags=(*tags[:vlans], label, *tags[vlans + 1 :]))
    if name == "mpls_tc" and len(tags) > vlans:
        label = tags[vlans]._replace(handed_on=bool(value & _HANDED_ON))
        return state._replace(tags=(*tags[:vlans], label, *tags[vlans + 1 :]))
    if name in ("eth_dst", "eth_src") or (name in _FIELDS and frame.ip):
        return state._replace(frame=frame.write({_FIELDS[name]: value}))
    if name == "dec_ttl" and frame.ip:
        return state._replace(frame=frame._replace(ttl=frame.ttl + 1))
    return state._replace(mangled=True)
