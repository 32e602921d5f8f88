"""What p4src/v1model.p4 does with entries.txtpb."""

from collections import defaultdict
from functools import cache, lru_cache

import z3

from support.mutation.entries_file import read_entry
from support.mutation.frames import DROPPED, UNMODELLED, Sent, is_group, unnamed, without_shard
from support.mutation.terms import (
    all_of,
    between,
    bit,
    both,
    equals,
    gathered,
    no,
    then,
    winners,
    within,
    zero_unless,
)

_VERDICT = (
    "generation", "in_port", "class", "shard_kind", "sport_code", "dport_code", "src_sets", "dst_sets",
)  # fmt: skip
_PORT_OF = {"source_ports.ranges": "sport", "destination_ports.ranges": "dport"}


@cache
def _has_ipv4(frame):
    return both(equals(frame.eth_type, 0x800), between(frame.length, 34))


@cache
def _view(frame, vid, label):
    f = frame
    ip = {
        "ihl": f.ihl, "dscp": f.dscp, "ecn": f.ecn, "ip_flags": f.ip_flags, "ttl": f.ttl,
        "proto": f.proto, "src": f.src, "dst": f.dst,
    }  # fmt: skip
    whole = z3.If(both(f.sound, equals(f.ihl, 5)), z3.BitVecVal(3, 2), 2)
    later, has_ports = equals(f.depth, 1), between(f.depth, 10)
    view = {name: zero_unless(_has_ipv4(f), term) for name, term in ip.items()} | {
        "shape": zero_unless(equals(f.eth_type, 0x800), z3.If(f.whole, whole, 1)),
        "length": f.length,
        "group": bit(is_group(f)),
        "eth_type": f.eth_type,
        "vid": zero_unless(
            both(equals(f.eth_type, 0x8100), between(f.length, 16)), unnamed("own_vid", 12)
        ),
        "fragment": zero_unless(_has_ipv4(f), f.more) | bit(later),
        "later": bit(later),
        "sport": zero_unless(has_ports, f.sport),
        "dport": zero_unless(has_ports, f.dport),
        "tcp_flags": zero_unless(
            both(equals(f.proto, 6), between(f.depth, 22)), f.transport_byte(13)
        ),
    }
    if vid is None:
        return view
    length = f.length + (4 if label is None else 8)
    outer = {"group": view["group"], "eth_type": 0x8100, "vid": vid, "length": length}
    return dict.fromkeys(view, 0) | outer


def _test(key, term):
    if key.kind == "range":
        return between(term, key.value, key.other)
    return within(term, key.other if key.kind == "ternary" else -1, key.value, key.value)


@cache
def _holds(keys, arrived):
    return all_of(_test(key, _view(*arrived)[key.name]) for key in keys)


@cache
def _row(line):
    entry = read_entry(line)
    keys = [k._replace(name=_PORT_OF[entry.table]) if k.name == "port" else k for k in entry.match]
    own, other = (
        tuple(k for k in keys if not k.is_wild and (k.name in _VERDICT) == v) for v in (True, False)
    )
    given = tuple((n, without_shard(v) if n == "vid" else v) for n, v in entry.parameters)
    return entry.table, entry.priority, own, other, (entry.action, given)


@lru_cache(maxsize=4096)
def _chosen(rows, arrived):
    return winners(((p, _holds(keys, arrived), action) for p, keys, action in rows), (None, ()))


@cache
def _written(frame, hops=0, **macs):
    ttl = z3.If(_has_ipv4(frame), frame.ttl - hops, frame.ttl) if hops else frame.ttl
    return frame.replace(ttl=ttl, **macs)


class P4Switch:
    def __init__(self, text):
        self._tables = defaultdict(list)
        for table, *row in map(_row, text.splitlines()):
            self._tables[table].append(row)

    def forward(self, port, frame, vid=None, label=None):
        arrived = frame, vid, label
        live = dict(self._tables["live"][-1][3][1]) if self._tables["live"] else {}
        start = frozenset((dict.fromkeys(_VERDICT, 0) | {"in_port": port} | live).items())

        def returned(chosen):
            action, given = chosen
            if action is None:
                return self._classified(start, arrived)
            if vid is None:
                return {Sent(UNMODELLED, frame): True}
            return {
                Sent(dict(given)["port"], frame, vid if action == "pass_on" else None, label): True
            }

        return then(self._apply("returns", start, arrived), returned)

    def _apply(self, table, verdict, arrived):
        known = dict(verdict)
        rows = tuple(
            (priority, other, action)
            for priority, own, other, action in self._tables[table]
            if all(_test(key, known[key.name]) for key in own)
        )
        return _chosen(rows, arrived)

    def _updated(self, tables, verdict, arrived):
        """The verdict after the first of `tables` that hits."""

        def update(chosen):
            action, given = chosen
            if action is None:
                return (
                    self._updated(tables[1:], verdict, arrived) if tables[1:] else {verdict: True}
                )
            if action == "set_code":
                given = [(f"{_PORT_OF[tables[0]]}_code", given[0][1])]
            return {frozenset((dict(verdict) | dict(given)).items()): True}

        return then(self._apply(tables[0], verdict, arrived), update)

    def _classified(self, start, arrived):
        verdicts = {start: True}
        stages = ([f"stage_{n}.acl", f"stage_{n}.routes"] for n in (1, 2, 3))
        for tables in (*([name] for name in _PORT_OF), ["frames"], *stages):
            verdicts = then(verdicts, lambda v, t=tables: self._updated(t, v, arrived))
        verdicts = gathered(
            (frozenset(item for item in v if not item[0].endswith("_code")), c)
            for v, c in verdicts.items()
        )
        verdicts = then(verdicts, lambda v: self._updated(["last.shards"], v, arrived))
        return then(
            verdicts,
            lambda v: then(
                self._apply("last.fates", v, arrived), lambda a: _fate(*a, dict(v), arrived)
            ),
        )


def _fate(action, given, verdict, arrived):
    (frame, vid, label), given = arrived, dict(given)
    if action is None:
        return {Sent(DROPPED, frame): True}
    if action in ("send", "readdress_and_send"):
        return {Sent(given.pop("port"), _written(frame, **given), vid, label): True}
    if vid is not None:
        return {Sent(UNMODELLED, frame): True}
    port = verdict.get("port", 0)
    if action == "tag_unsorted":
        return {Sent(port, frame, given["vid"]): True}
    labelled, is_ipv4 = (
        Sent(port, frame, verdict.get("vid", 0), given["label"]),
        equals(frame.eth_type, 0x800),
    )
    return {labelled: is_ipv4, Sent(UNMODELLED, frame): no(is_ipv4)}
