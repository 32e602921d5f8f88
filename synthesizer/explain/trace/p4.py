"""Runs a frame through the emitted P4 entries, as p4src/shared/pipeline.p4 would."""

from ipaddress import IPv4Address

from chainfold.synthesizer.backends.entries import Entry
from chainfold.synthesizer.backends.p4.entries import RANGE_TABLES, TABLES, FieldMatch
from chainfold.synthesizer.explain.trace.header import edited
from chainfold.synthesizer.explain.trace.steps import Sent, Step
from chainfold.synthesizer.ir.plan import Edit
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import NotModelled, is_later_fragment, value_of

_NOT_IP, _BROKEN, _WHOLE, _IP_VALID = range(4)  # shape_t
_RANGES = {table: field.name for field, table in RANGE_TABLES.items()}


def through_p4(
    entries: list[Entry], arrived: Sent, steps: list[Step], set_bits: tuple[int, int]
) -> list[Sent]:
    """What the switch sends when `arrived` comes in at its port. `set_bits` are what its set tables
    say of the source and of the destination."""
    seen, packet = _view(arrived), arrived
    stage_hit = ""
    for table, kind in TABLES.items():
        if table.partition(".")[0] == stage_hit:
            continue
        if table in _RANGES:
            seen["port"] = seen[_RANGES[table]]
        fitting = (e for e in entries if e.key.table == table and _matches(e, seen))
        if not (entry := max(fitting, key=lambda entry: entry.key.priority, default=None)):
            continue
        minor = kind == "control" or (kind == "port-range" and len(entry.key.match) == 1)
        steps.append(Step(table, _text(entry), entry.note and entry.note.place, minor=minor))
        given = dict(entry.instructions.parameters)
        match entry.instructions.action:
            case "use" | "begin":
                seen |= given
            case "begin_with_sets":
                seen |= given
                seen["src_sets"], seen["dst_sets"] = set_bits
            case "rule" | "route":
                seen |= given
                stage_hit = table.partition(".")[0]
            case "set_code":
                seen[f"{_RANGES[table]}_code"] = given["value"]
            case "choose_rewriter":
                packet = packet._replace(port=given["port"], vid=given["vid"])
            case "tag_unsorted":
                return [packet._replace(vid=given["vid"])]
            case "tag_with_class":
                return [packet._replace(label=given["label"])]
            case "untag_and_send":
                return [Sent(given["port"], packet.frame)]
            case "send" | "readdress_and_send":
                macs = (f for f in (fields.ETH_SRC, fields.ETH_DST) if f.name in given)
                edit = Edit(tuple((f, given[f.name]) for f in macs), given["hops"])
                frame = edited(packet.frame, edit)
                return [Sent(given["port"], frame)] if frame else []
            case _:
                raise NotModelled(f"the action {entry.instructions.action}")
    why = "no entry for so low a TTL" if seen["class"] else "class 0"
    steps.append(Step("fates", f"{why}: drop"))
    return []


def _view(arrived: Sent) -> dict[str, int]:
    frame = arrived.frame
    seen = {f.name: value_of(frame, f) for f in fields.NAMED if f.base != "derived"}
    later = frames.is_ipv4(frame) and is_later_fragment(frame)
    least = specialise.WHOLE_TCP if seen["proto"] == fields.TCP else specialise.WHOLE_OTHER
    shape = _WHOLE if later or value_of(frame, fields.DEPTH) >= least else _BROKEN
    if shape == _WHOLE and seen["ihl"] == 5 and value_of(frame, fields.IP_VALID):
        shape = _IP_VALID
    seen |= dict.fromkeys(["generation", "class", "shard_kind", "sport_code", "dport_code"], 0)
    seen |= {"src_sets": 0, "dst_sets": 0}
    return seen | {
        "in_port": arrived.port,
        "vid": arrived.vid,
        "shape": shape if seen["eth_type"] == fields.IPV4 else _NOT_IP,
        "length": len(frame),
        "group": frame[0] & 1,
        "fragment": seen["fragment"] != 0,
        "later": later,
    }


def _matches(entry: Entry, seen: dict[str, int]) -> bool:
    for name, kind, value, other in entry.key.match:
        if name not in seen:
            raise NotModelled(f"a match on {name}")
        if kind == "range":
            holds = value <= seen[name] <= other
        else:
            holds = seen[name] & (other if kind == "ternary" else -1) == value
        if not holds:
            return False
    return True


def _text(entry: Entry) -> str:
    keys = " ".join(_key(key) for key in entry.key.match if key.name != "generation")
    given = ", ".join(
        f"{name}={value.to_bytes(6).hex(':') if name.startswith('eth_') else value}"
        for name, value in entry.instructions.parameters
    )
    return f"{keys or 'any'} -> {entry.instructions.action}({given})"


def _key(key: FieldMatch) -> str:
    name, kind, value, other = key
    if kind != "ternary":
        return f"{name}={value}" + (f"..{other}" if kind == "range" else "")
    if name in ("src", "dst"):
        return f"{name}={IPv4Address(value)}/{IPv4Address(other)}"
    return f"{name}={value}/{other:#x}"
