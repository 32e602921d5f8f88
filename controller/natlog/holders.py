"""Who had a public port according to one run's log, and when. All times here are steady ones."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.controller.natlog.excerpts import LocatedEntry
from chainfold.controller.natlog.question import Question
from chainfold.controller.natlog.reader import LogEntry, Nat, Part
from chainfold.controller.natlog.timeline import Timeline, steady_times_of


class Holder(NamedTuple):
    subscriber: str
    inside_port: int | None
    protocol: str  # Or "any".
    by: str  # "mapping", "block", "tunnel", "range", "forward" or "one-to-one".
    since: float
    until: float  # The last time at which it is known to have had it.
    chain: str = ""
    remote: str | None = None  # Of a tunnel.

    def is_like(self, other: "Holder") -> bool:
        return (self[:4], self.chain) == (other[:4], other.chain)


def nats_with(part: Part, question: Question) -> list[Nat]:
    """The file's NATs that have the question's address in their pool."""
    nats = (nat for nat in part.nats.values() if question.chain in (None, nat.chain))
    return [nat for nat in nats if any(question.address in each for each in nat.pool)]


def shards_of(part: Part, question: Question) -> list[int]:
    """The shards that may hand the port out: one for each NAT that has the address."""
    address = int(question.address)
    found = (nat.layout.shard_at(address, question.port) for nat in nats_with(part, question))
    return [shard for shard in found if shard is not None]


def owns_port(part: Part, question: Question) -> bool:
    """Whether the address is in a pool, and no other rewriter could have handed the port out."""
    has_all = all(part.shards >> shard & 1 for shard in shards_of(part, question))
    return has_all and bool(nats_with(part, question))


def by_settings(timeline: Timeline, question: Question) -> Iterator[Holder]:
    """Forwards, one-to-one mappings and ranges, each over as many files as agree on it."""
    lasting: list[Holder] = []
    for span in timeline.spans:
        earlier, lasting = lasting, []
        for nat in span.part.nats.values():
            for found in _fixed_by(nat, question):
                if found.by == "range" and not owns_port(span.part, question):
                    continue  # The shard's owner may have had other settings.
                holder = found._replace(since=span.start, until=span.end, chain=nat.chain)
                if same := [h for h in earlier if h.is_like(holder) and h.until == span.start]:
                    earlier.remove(same[0])
                    holder = holder._replace(since=same[0].since)
                lasting.append(holder)
        yield from earlier
    yield from lasting


def _fixed_by(nat: Nat, question: Question) -> Iterator[Holder]:
    taken, address = set(), str(question.address) if nat.static else ""
    for item in nat.static:
        if item.public == address and item.port in (0, question.port):
            by = "forward" if item.port else "one-to-one"
            inside_port = item.inside_port or question.port or None
            yield Holder(item.subscriber, inside_port, item.protocol, by, 0, 0)
            taken.add(item.protocol)
    subscriber = nat.layout.subscriber_at(int(question.address), question.port)
    if subscriber is not None and question.protocol not in taken:
        yield Holder(str(IPv4Address(subscriber)), None, "any", "range", 0, 0)


def by_entries(timeline: Timeline, entries: Sequence[LocatedEntry]) -> Iterator[Holder]:
    """Holders by mapping, block or tunnel. One whose end is not logged holds as far as the log is unbroken."""
    begun: list[tuple[int, Holder]] = []  # Each with its NAT's number.
    waiting = list(reversed(entries))
    for place, span in enumerate(timeline.spans):
        while waiting and waiting[-1].part == span.part.number:
            _, offset, entry = waiting.pop()
            holder = Holder(
                entry.subscriber,
                entry.inside_port,
                entry.protocol or "any",
                entry.kind,
                *steady_times_of(entry, offset, span),
                _chain_of(entry, timeline, place),
                entry.remote,
            )
            if not entry.since:
                begun.append((entry.nat, holder))
            elif beginning := _beginning_of(holder, entry.nat, begun):
                begun.remove(beginning)
                yield beginning[1]._replace(until=max(holder.until, beginning[1].since))
            else:
                yield holder
        if not span.continued:
            yield from (holder._replace(until=max(span.end, holder.since)) for _, holder in begun)
            begun.clear()


def _beginning_of(
    ended: Holder, nat: int, begun: list[tuple[int, Holder]]
) -> tuple[int, Holder] | None:
    """The start that belongs to an end. A change of settings may have renumbered the NATs between."""
    alike = [
        (number, holder)
        for number, holder in begun
        if (holder[:4], holder.remote) == (ended[:4], ended.remote)
        and (number == nat or holder.chain == ended.chain)
    ]
    # There are several if it took the same block again before the first one's end was logged.
    return min(alike, key=lambda each: abs(each[1].since - ended.since), default=None)


def _chain_of(entry: LogEntry, timeline: Timeline, place: int) -> str:
    """The entry's chain. An end may be logged after its NAT has gone, and another has its number."""
    spans = timeline.spans[place::-1] if entry.since else timeline.spans[place : place + 2]
    nats = [nat for span in spans if (nat := span.part.nats.get(entry.nat))]
    public = IPv4Address(entry.public)
    with_address = (nat for nat in nats if any(public in each for each in nat.pool))
    return next(with_address, nats[0]).chain if nats else ""
