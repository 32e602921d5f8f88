"""What the chain may make of a probe, by the interpreter, and the format of probes.json."""

import json
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.model.chain import Chain, Translator
from chainfold.synthesizer.model.filter_steps import ERROR_BURST, RateLimit, Recent, Reject
from chainfold.synthesizer.model.nat_history import carrier_nats
from chainfold.synthesizer.model.operations import ResolveARP, RoundRobin
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.interpreter import Interpreter, NotInterpreted, Visit

FILE, FORMAT = "probes.json", 1
MOST_OUTCOMES = 256
Packets = Sequence[tuple[str, bytes]]  # Each with its port.
_PORT = itemgetter(0)
_LONGEST_MEMORY = 1 << 27  # Seconds.


class Expected(NamedTuple):
    port: str
    frame: bytes
    free: tuple[int, ...]  # Offsets of the byte pairs that depend on a rewriter's choice.

    def fits(self, port: str, frame: bytes) -> bool:
        seen = bytearray(frame)
        for at in self.free:
            seen[at : at + 2] = self.frame[at : at + 2]
        return (port, len(frame), bytes(seen)) == (self.port, len(self.frame), self.frame)


class Case(NamedTuple):
    packets: Packets
    purpose: str
    outcomes: Sequence[Sequence[Expected]] | None  # The last packet must have one. None is any.

    def accepts(self, outputs: Packets) -> bool:
        def is_met(outcome: Sequence[Expected]) -> bool:
            pairs = zip(sorted(outcome, key=_PORT), sorted(outputs, key=_PORT), strict=False)
            return len(outcome) == len(outputs) and all(one.fits(*output) for one, output in pairs)

        return self.outcomes is None or any(map(is_met, self.outcomes))


class Probes(NamedTuple):
    cases: Sequence[Case]
    lines: Sequence[int]  # The lines of the switch entries that the cases should hit between them.
    apart: int  # Seconds in which the chain forgets a case.


def memory_of(chain: Chain) -> int:
    """The seconds after which the chain has forgotten a flow, a neighbour or a rate."""
    every = [element.behaviour for element in chain.elements.values()]
    times = [max(b.timeouts) for b in every if isinstance(b, Translator)]
    times += [max(nat.timeouts) + nat.rest.seconds for nat in carrier_nats(chain)]
    times += [b.timeout for b in every if isinstance(b, ResolveARP)]
    times += [ERROR_BURST for b in every if isinstance(b, Reject) and b.icmp_code is not None]
    times += [1 + b.burst * b.seconds // b.packets for b in every if isinstance(b, RateLimit)]
    times += [b.seconds for b in every if isinstance(b, Recent)]
    return 2 + min(_LONGEST_MEMORY, max(times, default=0))


def outcomes(chain: Chain, packets: Packets) -> list[tuple[Expected, ...]] | None:
    """An outcome for each pattern of a new flow and each turn of a round robin. None is any."""
    try:
        return _outcomes(chain, packets)
    except NotInterpreted:
        return None


def _outcomes(chain: Chain, packets: Packets) -> list[tuple[Expected, ...]]:
    every = (element.behaviour for element in chain.elements.values())
    turns = [does.count for does in every if isinstance(does, RoundRobin)]
    found: dict[tuple[Expected, ...], None] = {}
    waiting: list[tuple[int, ...]] = [()]
    for path in waiting:
        for turn in range(max(turns, default=1)):
            outputs, sizes = _run(chain, packets, path, turn, other=False)
            others, _ = _run(chain, packets, path, turn, other=True)
            if [(port, len(frame)) for port, frame in others] != [(p, len(f)) for p, f in outputs]:
                found[_expected(others, others)] = None
                others = outputs
            found[_expected(outputs, others)] = None
        for n in range(len(path), len(sizes)) if len(waiting) < MOST_OUTCOMES else ():
            waiting += [(*path, *[0] * (n - len(path)), k) for k in range(1, sizes[n])]
    return list(found)


def _run(
    chain: Chain, packets: Packets, path: tuple[int, ...], turn: int, other: bool
) -> tuple[Packets, list[int]]:
    """With `other`, the last packet gets other ports and serial numbers, to show which bytes those are."""
    sizes: list[int] = []

    def choose(options: Sequence[int], own: int | None) -> int:
        if own is None:
            sizes.append(len(options))
            return options[path[len(sizes) - 1] if len(sizes) <= len(path) else 0]
        usual = own if own in options else options[0]
        if not (other and last):
            return usual
        return options[-1] if usual != options[-1] else options[0]

    interpreter, outputs = Interpreter(chain, choose, observe=_refuse_lasting_state), []
    interpreter.memory.counts.update(dict.fromkeys(chain.elements, turn) if turn else {"": other})
    for n, (port, frame) in enumerate(packets, 1):
        last = n == len(packets)
        outputs = interpreter.send(port, frame) if port in chain.entries else []
    return outputs, sizes


def _refuse_lasting_state(visit: Visit) -> None:
    does = visit.element.behaviour
    if isinstance(does, Recent) and does.command != "set" and not does.seconds:
        raise NotInterpreted("the list may still hold an address from an earlier probe")


def _expected(outputs: Packets, others: Packets) -> tuple[Expected, ...]:
    return tuple(Expected(*a, _free(a[1], b[1])) for a, b in zip(outputs, others, strict=True))


def _free(one: bytes, other: bytes) -> tuple[int, ...]:
    found = [at for at in range(0, len(one), 2) if one[at : at + 2] != other[at : at + 2]]
    if frames.is_ipv4(one):  # A checksum has two ways to say zero.
        sums = 24, frames.header_end(one) + (16 if one[23] == 6 else 2)
        found += [at for at in sums if one[at : at + 2] in (b"\0\0", b"\xff\xff")]
    return tuple(sorted(set(found)))


def as_json(probes: Probes) -> bytes:
    def rows() -> Iterator[str]:
        for packets, purpose, expected in probes.cases:
            sent = [{"port": port, "frame": frame.hex()} for port, frame in packets]
            each = [[e._asdict() | {"frame": e.frame.hex()} for e in one] for one in expected or ()]
            yield json.dumps({"purpose": purpose, "packets": sent, "outcomes": each or None})

    head = json.dumps({"format": FORMAT, "apart": probes.apart, "lines": list(probes.lines)})
    return (f'{head[:-1]}, "probes": [\n' + ",\n".join(rows()) + "\n]}\n").encode()


def from_json(data: bytes, file: str, ports: Sequence[str]) -> Probes:
    def packet(item: Any) -> tuple[str, bytes]:
        return ports[ports.index(item["port"])], bytes.fromhex(item["frame"])

    def case(row: Any) -> Case:
        each = row["outcomes"] and [
            [Expected(*packet(e), tuple(map(int, e["free"]))) for e in one]
            for one in row["outcomes"]
        ]
        first, *rest = map(packet, row["packets"])
        return Case([first, *rest], str(row["purpose"]), each)

    try:
        found = json.loads(data)
        if found["format"] == FORMAT and 0 < found["apart"] <= 2 + _LONGEST_MEMORY:
            cases = [*map(case, found["probes"])]
            return Probes(cases, [*map(int, found["lines"])], int(found["apart"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    cause = f"these are not probes of format {FORMAT} for this chain"
    raise ChainfoldError(Place(file), cause, "run `probe` again")
