"""Lets a `BuildProcess` follow a packet through a rack's run-time tables, without a copy of them.

It is given an excerpt: what the tables hold for a few addresses. It notes any other address that is looked
up, such as one that a NAT wrote, and the controller then asks again with a larger excerpt.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from chainfold.common.prefixes import Prefix, address_of, length_of
from chainfold.common.source_quote import Sources
from chainfold.synthesizer.driver import Compiled, Options, compile_chain
from chainfold.synthesizer.explain.trace import subscriber, trace
from chainfold.synthesizer.frontends.bundle import Bundle
from chainfold.synthesizer.model.chain import Chain, find_port
from chainfold.synthesizer.model.runtime import Contents, NextHop
from chainfold.synthesizer.reference.packet_text import parse_packet

# The last chain that was traced, by its files, its NAT history and its options.
_compiled: dict[tuple[Bundle, str, Options], Compiled] = {}


class Excerpt(NamedTuple):
    """Every prefix that covers one of `addresses`, by the name of its table."""

    addresses: frozenset[int]
    sets: Mapping[str, list[Prefix]]
    routes: Mapping[str, Mapping[Prefix, tuple[NextHop, ...]]]


class Tracing(NamedTuple):
    options: Options
    port: str
    reply: bool
    everything: bool


class Question(NamedTuple):
    packet: str
    tracing: Tracing | None  # Without it, the packet starts a subscriber's connection, for `why`.
    excerpt: Excerpt


class Answer(NamedTuple):
    found: Any
    lacking: set[int]  # Addresses that the excerpt should have had. If there are any, ask again.


class _Watched(dict[Prefix, Any]):
    """A search for an address's longest prefix starts with its /32, which shows the address."""

    def __init__(self, entries: Mapping[Prefix, Any], asked: set[int]) -> None:
        super().__init__(entries)
        self._asked = asked

    def __contains__(self, prefix: object) -> bool:
        if isinstance(prefix, int) and length_of(prefix) == 32:
            self._asked.add(address_of(prefix))
        return super().__contains__(prefix)


def answer(chain: Chain, bundle: Bundle, history: str, question: Question) -> Answer:
    packet, tracing, excerpt = question
    asked: set[int] = set()
    sets = {name: _Watched(dict.fromkeys(own), asked) for name, own in excerpt.sets.items()}
    routes = {name: _Watched(own, asked) for name, own in excerpt.routes.items()}
    frame, contents = parse_packet(packet), Contents(sets, routes)
    sources = Sources(dict(bundle.files))
    if not tracing:
        connection = subscriber.follow(chain, frame, sources, contents)
        return Answer(connection, asked - excerpt.addresses)
    options, port, reply, everything = tracing
    port = find_port(port, chain.entries, "entry port")
    if (key := (bundle, history, options)) not in _compiled:
        _compiled.clear()
        _compiled[key] = compile_chain(chain, options)
    found = trace.trace(chain, _compiled[key], port, frame, reply, everything, contents, sources)
    return Answer(found, asked - excerpt.addresses)
