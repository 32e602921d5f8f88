"""The pipeline of p4src/shared/pipeline.p4, restated for sets of frames."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.verify.machines.switch import (
    SET_BITS,
    Branches,
    Done,
    Output,
    SetNames,
    SwitchModel,
    TableEntry,
    Tag,
)
from chainfold.synthesizer.verify.readers.p4_files import Call
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.frame import IP_END, Frame, Reader, read
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word

# The keys that are fields of the IP header.
HEADER_KEYS = {
    "ihl": v.IHL, "dscp": v.DSCP, "ecn": v.ECN, "ip_flags": v.IP_FLAGS, "ttl": v.TTL,
    "proto": v.PROTO, "src": v.SRC, "dst": v.DST,
}  # fmt: skip
_TABLES = (
    "live", "ports", "returns", "source_ports.ranges", "destination_ports.ranges", "frames",
    *(f"stage_{n}.{table}" for n in (1, 2, 3) for table in ("acl", "routes")), "shards", "fates",
)  # fmt: skip
_EXITS = (
    "exits"  # It only chooses a frame's blocks and FlowSpec rules, which are outside the proof.
)
_SET_KEYS = {"src_sets": ("src", v.SRC), "dst_sets": ("dst", v.DST)}
_SHARED_PORTS = (
    "untag_and_enter", "retag_and_send", "send_tagged", "readdress_and_send_tagged",
    "enter_from_station", "untag_for_station", "send_to_station", "readdress_and_send_to_station",
)  # fmt: skip


class P4State(NamedTuple):
    step: int  # The position of the next table in _TABLES.
    port: int
    frame: Frame
    tags: tuple[Tag, ...]
    codes: tuple[Word, Word]
    generation: int = 0
    number: int = 0  # Of the frame's class.
    shard_kind: int = 0
    shard_vid: int = 0
    out: int = 0
    has_sets: bool = False  # The addresses have been looked up in the chain's sets.


class P4(SwitchModel[P4State, Call]):
    def __init__(
        self, space: Space, entries: Sequence[TableEntry[Call]], sets: SetNames, tofino: bool
    ) -> None:
        super().__init__(space, entries, sets)
        self._tofino = tofino
        self._views: dict[tuple[Frame, tuple[Tag, ...]], dict[str, Word]] = {}
        first = self._first(0, Frame(True), ())
        known = {*self._view(Frame(True), ()), *self._verdict(first), "port", *_SET_KEYS}
        for entry in entries:
            if entry.action.action in _SHARED_PORTS:
                cause = "verify does not know the actions for VLANs on shared ports"
                raise ChainfoldError(entry.place, cause, "prove the chain on ports of its own")
            if entry.action.action == "tag_and_route":
                cause = "this entry leads to a table of live routes, which a compiled chain lacks"
                raise ChainfoldError(entry.place, cause, "compile the chain again")
            if entry.action.action == "begin_with_sets" and entry.action.given("tables"):
                cause = "this entry reads another chain's address sets"
                raise ChainfoldError(entry.place, cause, "compile the chain again")
            unknown = [key.name for key in entry.keys if key.name not in known]
            if unknown or entry.table not in (*_TABLES, _EXITS):
                name = unknown[0] if unknown else entry.table
                cause = f"verify does not know what '{name}' is in the P4 program"
                raise ChainfoldError(
                    entry.place, cause, "add it to synthesizer/verify/machines/p4.py"
                )

    def _first(self, port: int, frame: Frame, tags: tuple[Tag, ...]) -> P4State:
        zero = self.space.word(0, 16)
        return P4State(0, port, frame, tags, (zero, zero))

    def start(self, port: int, frame: Frame, tags: tuple[Tag, ...]) -> Branches[P4State]:
        return [(self._first(port, frame, tags), self.space.all)]

    def table(self, state: P4State) -> str:
        return _TABLES[state.step]

    def key(self, state: P4State, name: str) -> Word:
        table = self.table(state)
        if name == "port":
            name = "sport" if table.startswith("source") else "dport"
        if name in _SET_KEYS:
            return self._set_key(state, *_SET_KEYS[name])
        if word := self._view(state.frame, state.tags).get(name):
            return self.interned(word.bits[-6:]) if table == "shards" else word
        found = self._verdict(state)[name]
        return self.space.word(found, 16) if isinstance(found, int) else found

    def _set_key(self, state: P4State, side: str, address: v.Var) -> Word:
        """Where the parser finds no IP header, the tables are asked about the address 0."""
        if not state.has_sets:
            return self.space.word(0, SET_BITS)
        header = self.space.none if state.tags else self._has_header(read(self.space, state.frame))
        found = self.set_bits(side, state.frame.term(address))
        return self.interned(found.or_else(header, self.set_bits(side, 0)))

    def _labelled(self, now: Reader) -> Set:
        return self.space.all if now.frame.ip else now[v.ETH_TYPE].equals(v.IPV4)

    def _has_header(self, now: Reader) -> Set:
        return self._labelled(now) & now.has("frame", IP_END)

    def _verdict(self, state: P4State) -> dict[str, int | Word]:
        return {
            "generation": state.generation, "in_port": state.port, "class": state.number,
            "shard_kind": state.shard_kind, "sport_code": state.codes[0], "dport_code": state.codes[1],
        }  # fmt: skip

    def _view(self, frame: Frame, tags: tuple[Tag, ...]) -> dict[str, Word]:
        """What parser.p4 makes of the frame."""
        if (frame, tags) not in self._views:
            view = self._parse(read(self.space, frame))
            if tags:
                outer = {"eth_type": tags[0].kind, "vid": tags[0].value}
                hidden = view.keys() - {"group", "length"}
                view |= {n: self.space.word(outer.get(n, 0), len(view[n].bits)) for n in hidden}
            self._views[frame, tags] = {name: self.interned(w.bits) for name, w in view.items()}
        return self._views[frame, tags]

    def _parse(self, now: Reader) -> dict[str, Word]:
        space, ip = self.space, now.frame.ip
        labelled, header = self._labelled(now), self._has_header(now)
        whole = now.whole | now.later
        sound = whole & (~now.fragment if self._tofino else now.ip_valid & now[v.IHL].equals(5))
        length = now[v.LENGTH]
        if self._tofino:
            exact = now[v.EXTENT].equals(v.EXACT) if ip else space.none
            guess = space[space.spare("length", 16)]
            length = Word(space, length.or_else(exact, guess))
        tagged = now[v.ETH_TYPE].equals(v.VLAN) & now.has("frame", 16)
        return {name: now[var].where(header) for name, var in HEADER_KEYS.items()} | {
            "shape": Word(space, [whole, sound | (labelled & ~whole)]),
            "length": length,
            "group": Word(space, [now.for_group]),
            "eth_type": now[v.ETH_TYPE],
            "vid": Word(space, now.span(("frame", 14, 2)).bits[4:]).where(tagged),
            "fragment": Word(space, [now.fragment & header]),
            "later": Word(space, [now.later]),
            "sport": now[v.SPORT].where(now.has("transport", 8)),
            "dport": now[v.DPORT].where(now.has("transport", 8)),
            "tcp_flags": now[v.TCP_FLAGS].where(now.whole & now[v.PROTO].equals(v.TCP)),
        }

    def act(self, state: P4State, actions: Mapping[Call | None, Set]) -> Branches[P4State]:
        table = self.table(state)
        if table.endswith("ranges") and not self.ties:
            # The codes stay a function of the port, so that later tables are worked out only once.
            codes = ((a.given("value"), s) for a, s in actions.items() if a and a.parameters)
            return [(self._coded(state, self.word_of(codes, 16)), self.space.all)]
        return [
            (onward, frames & part)
            for call, frames in actions.items()
            for onward, part in self._call(state, call or Call("NoAction", ()), call is not None)
        ]

    def _coded(self, state: P4State, code: Word) -> P4State:
        first = self.table(state).startswith("source")
        codes = (code, state.codes[1]) if first else (state.codes[0], code)
        return state._replace(step=state.step + 1, codes=codes)

    def _call(self, state: P4State, call: Call, hit: bool) -> Branches[P4State]:
        table, given = self.table(state), call.given
        # A hit in a stage's ACL table skips that stage's route table.
        onward = state._replace(step=state.step + (2 if hit and table.endswith("acl") else 1))
        match call.action:
            case "use":
                onward = onward._replace(generation=given("generation"))
            case "enter":
                onward = onward._replace(generation=given("generation"), port=given("entry"))
            case "set_code":
                onward = self._coded(state, self.space.word(given("value"), 16))
            case "begin" | "rule" | "route":
                onward = onward._replace(number=given("class"), shard_kind=given("shard_kind"))
            case "begin_with_sets":
                onward = onward._replace(number=given("class"), shard_kind=given("shard_kind"))
                onward = onward._replace(has_sets=not self._tofino)
            case "choose_rewriter":
                onward = onward._replace(out=given("port"), shard_vid=given("vid"))
            case "NoAction":
                if table == "fates" or (hit and table == "returns"):
                    return [(Done(), self.space.all)]
            case _:
                return [(Done((sent,)), part) for sent, part in self._send(state, call)]
        return [(onward, self.space.all)]

    def _send(self, state: P4State, call: Call) -> Iterator[tuple[Output, Set]]:
        frame, tags, given = state.frame, state.tags, call.given
        kind, intact = read(self.space, frame)[v.ETH_TYPE], self.space.all
        port = given("port") if "port" in dict(call.parameters) else state.out
        if call.action == "untag_and_send":
            tags, intact = tags[1:], intact if tags else ~kind.equals(v.VLAN)
        elif call.action == "tag_unsorted":
            tags = (Tag(v.VLAN, given("vid")), *tags)
        elif call.action == "tag_with_class":
            tags = (Tag(v.VLAN, state.shard_vid), Tag(v.MPLS, given("label")), *tags)
        elif call.action != "pass_on":
            if call.action == "readdress_and_send":
                frame = frame.write({v.ETH_SRC: given("eth_src"), v.ETH_DST: given("eth_dst")})
            if frame.ip:
                frame = frame._replace(ttl=frame.ttl + given("hops"))
            elif given("hops"):
                intact = ~kind.equals(v.IPV4)
        yield Output(port, tags, frame), intact
        yield Output(port, tags, None), ~intact
