"""What Open vSwitch does with flows.txt, for frames that are not malformed."""

import re
from collections import defaultdict
from functools import cache, lru_cache
from typing import NamedTuple

import z3

from support.mutation.flows_file import number, read_flow
from support.mutation.frames import DROPPED, UNMODELLED, Frame, Sent, unnamed, without_shard
from support.mutation.terms import (
    all_of,
    any_of,
    between,
    bit,
    equals,
    gathered,
    no,
    then,
    winners,
    within,
    zero_unless,
)

_END = 255


class State(NamedTuple):
    table: int
    metadata: int
    action_set: tuple[str, ...]
    frame: Frame
    vid: int | None
    label: int | None
    out: int = DROPPED


@cache
def _has_own_tag(frame):
    return any_of([equals(frame.eth_type, 0x8100), equals(frame.eth_type, 0x88A8)])


@cache
def _fields(frame, vid, label):
    """Behind a frame's own VLAN tag, they may hold anything."""
    f, tagged = frame, _has_own_tag(frame)
    first = f.offset == 0
    sport, dport = zero_unless(first, f.sport), zero_unless(first, f.dport)
    inner = {
        "eth_type": f.eth_type, "ip_proto": f.proto, "ip_src": f.src, "ip_dst": f.dst,
        "ip_dscp": f.dscp, "ip_ecn": f.ecn, "nw_ttl": f.ttl,
        "tcp_src": sport, "udp_src": sport, "tcp_dst": dport, "udp_dst": dport,
        "icmp_type": z3.Extract(15, 8, sport), "icmp_code": z3.Extract(7, 0, sport),
        "tcp_flags": zero_unless(first, f.transport_byte(13)),
        "ip_frag": z3.Concat(bit(no(first)), bit(no(f.unfragmented))),
    }  # fmt: skip
    seen = {n: z3.If(tagged, unnamed(f"inner_{n}", t.size()), t) for n, t in inner.items()}
    own = zero_unless(tagged, z3.Concat(z3.BitVecVal(1, 1), unnamed("own_vid", 12)))
    seen |= {"eth_src": f.eth_src, "eth_dst": f.eth_dst, "vlan_vid": own}
    if vid is not None:
        seen |= {"vlan_vid": 0x1000 | vid, "eth_type": f.eth_type}
    return seen | ({} if label is None else {"eth_type": 0x8847})


@cache
def _holds(match, frame, vid, label):
    seen = _fields(frame, vid, label)
    return all_of(
        within(seen[name], mask, value & mask, value & mask) for name, value, mask in match
    )


@cache
def _row(flow):
    """Priority, the tests of metadata and port, the other tests, and the steps."""
    known = {name: (value & mask, mask) for name, value, mask in flow.match}
    rest = tuple(field for field in flow.match if field[0] not in ("metadata", "in_port"))
    actions = re.sub(
        r"(0x1...)(?=->vlan_vid)",
        lambda m: hex(0x1000 | without_shard(int(m[1], 0) & 0xFFF)),
        flow.actions,
    )
    steps = tuple(re.findall(r"write_actions\(.*?\)|[^,]+", actions))
    return flow.priority, known.get("metadata", (0, 0)), known.get("in_port", (0, 0)), rest, steps


@lru_cache(maxsize=4096)
def _chosen(rows, frame, vid, label):
    return winners(((p, _holds(m, frame, vid, label), steps) for p, m, steps in rows), ())


@cache
def _without_ports(f):
    """Open vSwitch shows even a first fragment's ports only when it is asked to."""
    return f.replace(
        sport=zero_unless(f.unfragmented, f.sport), dport=zero_unless(f.unfragmented, f.dport)
    )


@cache
def _aged(frame):
    return frame.replace(ttl=z3.simplify(frame.ttl - 1))


@cache
def _performed(steps, state, port):
    """The states in which a list of actions and instructions may end."""
    if not steps:
        return {state: True}
    (name, _, argument), rest, frame = steps[0].partition(":"), steps[1:], state.frame
    if name == "dec_ttl":
        alive, tagged = between(frame.ttl, 2), _has_own_tag(frame)
        ways = {
            ((), state): all_of([no(alive), no(tagged)]),
            (rest, state._replace(frame=_aged(frame))): all_of([alive, no(tagged)]),
            ((), state._replace(out=UNMODELLED)): tagged,
        }
        return then(ways, lambda way: _performed(*way, port))
    if steps[0].startswith("write_actions("):
        assert not state.action_set
        changes = {"action_set": tuple(steps[0][14:-1].split(","))}
    elif name == "write_metadata":
        value, mask = map(number, argument.split("/"))
        changes = {"metadata": state.metadata & ~mask | value & mask}
    elif name == "set_field":
        text, field = argument.split("->")
        if field == "vlan_vid":
            changes = {"vid": number(text) & 0xFFF}
        elif field == "mpls_label":
            changes = {"label": number(text)}
        elif field == "mpls_tc":
            changes = {"out": UNMODELLED} if number(text) else {}
        else:
            changes = {"frame": frame.replace(**{field: number(text)})}
    elif name in ("output", "in_port"):
        out = port if name == "in_port" else DROPPED if int(argument) == port else int(argument)
        changes = {"out": out if state.out == DROPPED else UNMODELLED}
    elif name == "goto_table":
        changes = {"table": int(argument)}
    else:
        changes = {
            "drop": {},
            "clear_actions": {"action_set": ()},
            "push_vlan": {"vid": 0} if state.vid is None else {"out": UNMODELLED},
            "push_mpls": {"label": 0},
            "pop_vlan": {"out": UNMODELLED} if state.vid is None else {"vid": None},
        }[name]
    return _performed(rest, state._replace(**changes), port)


class OpenFlowSwitch:
    def __init__(self, text, extended):
        self._extended = extended
        self._tables = defaultdict(list)
        for flow in {flow.key: flow for flow in map(read_flow, text.splitlines())}.values():
            self._tables[flow.table].append(_row(flow))
        self._read_from = defaultdict(int)  # The metadata that each table or a later one reads.
        for table, rows in self._tables.items():
            for mask in {row[1][1] for row in rows}:
                for earlier in range(table + 1):
                    self._read_from[earlier] |= mask

    def forward(self, port, frame, vid=None, label=None):
        states = {State(0, 0, (), frame, vid, label): True}
        while (table := min(state.table for state in states)) < _END:
            states = then(
                states, lambda s, t=table: self._step(s, port) if s.table == t else {s: True}
            )
        ends = then(states, lambda state: _performed(state.action_set, state, port))
        return gathered((Sent(s.out, s.frame, s.vid, s.label), c) for s, c in ends.items())

    def _step(self, state, port):
        rows = tuple(
            (priority, match, steps)
            for priority, (value, mask), (own, exact), match, steps in self._tables[state.table]
            if state.metadata & mask == value and port & exact == own
        )
        chosen = _chosen(
            rows,
            state.frame if self._extended else _without_ports(state.frame),
            state.vid,
            state.label,
        )
        ends = then(chosen, lambda steps: _performed(steps, state._replace(table=_END), port))
        return gathered(
            (s._replace(metadata=s.metadata & self._read_from[s.table]), c) for s, c in ends.items()
        )
