"""ClassBench filter sets: `@SRC/LEN DST/LEN LOW : HIGH LOW : HIGH PROTO/MASK`, a rule a line."""

import re
from collections.abc import Iterable, Sequence

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.regions import (
    Choice,
    FilterRule,
    Region,
    check_size,
    combine,
    within,
)
from chainfold.synthesizer.frontends.acl.words import Line, Words, after_shell_prompt
from chainfold.synthesizer.model.fields import DPORT, DST, PROTO, SPORT, SRC, TCP, UDP
from chainfold.synthesizer.model.match import equal, masked

# A line like this must parse: skipping it would shift the actions of all later rules.
_LIKE_A_RULE = re.compile(r"[0-9]\s{0,9}:\s[0-9]|@[0-9.]{7,15}/|^(?:permit|deny|access-list|-A)\s")
_EXAMPLE = "write it as '@10.0.0.0/8 0.0.0.0/0 0 : 65535 80 : 80 0x06/0xFF'"


def read(lines: Iterable[Line], whole: Place, actions: Sequence[int | None]) -> list[FilterRule]:
    if not actions:
        raise ChainfoldError(whole, "ClassBench rules have no actions", "give some in 'actions'")
    rules: list[FilterRule] = []
    # A cache: a rule set repeats a few hundred port and protocol texts.
    services: dict[str, Choice] = {}
    count = 0
    for text, place in lines:
        text = text.lstrip()
        if not text.startswith("@"):
            is_title = not count and "/" not in text
            is_chatter = is_title or after_shell_prompt(text) is not None
            if text.startswith("#") or (is_chatter and not _LIKE_A_RULE.search(text)):
                continue
            raise ChainfoldError(place, f"{quoted(text)} is not a ClassBench rule", _EXAMPLE)
        count += 1
        words = Words(text[1:].split(maxsplit=2), place)
        addresses = (
            masked(SRC, *words.network(words.take("a source prefix"))),
            masked(DST, *words.network(words.take("a destination prefix"))),
        )
        if (service := words.take("a port range")) not in services:
            services[service] = _service(Words(service.replace(":", " : ").split(), place))
        output = actions[count % len(actions)]
        matches = combine([[addresses], services[service]], place)
        rules += [FilterRule(Region(match), output, place) for match in matches]
        check_size(len(rules), place)
    if not count:
        raise ChainfoldError(whole, "there are no ClassBench rules here", _EXAMPLE)
    return rules


def _service(words: Words) -> Choice:
    ports = []
    for field in (SPORT, DPORT):
        low = words.number("a port", 0xFFFF)
        if not words.accept(":"):
            raise words.error("a port range lacks its colon", _EXAMPLE)
        span = words.ordered(low, words.number("a port", 0xFFFF))
        if span != (0, 0xFFFF):
            ports.append(within(field, [span]))
    protocol = masked(PROTO, *_masked_number(words, "a protocol", 0xFF))
    if words and _masked_number(words, "a flags field", 0xFFFF)[1]:
        cause = "the rule tests ClassBench's flags column, which names no header field"
        raise words.error(cause, "remove that column to match on the other five")
    words.finish()
    if not ports:
        return [(protocol,)]
    candidates = names.WITH_PORTS if protocol.mask == 0xFF else (TCP, UDP)
    protocols: Choice = [(equal(PROTO, n),) for n in candidates if protocol.holds(n)]
    if not protocols:
        cause = f"protocol {protocol.value} has no ports, but the rule restricts them"
        raise words.error(cause, "write both ranges as 0 : 65535")
    return combine([protocols, *ports], words.place)


def _masked_number(words: Words, what: str, most: int) -> tuple[int, int]:
    value, slash, mask = words.take(what).partition("/")
    if not slash:
        raise words.error(f"{quoted(value)} is not {what} with a mask", _EXAMPLE)
    return words.number(what, most, word=value), words.number("a mask", most, word=mask)
