"""Parses the right side of a match, and makes a `Test` of it.

match   = keys, [ relation ], ( spans | flags, [ "/", flags ] | set )
set     = "{", element, { ",", element }, "}" | "@name"
element = ( spans | set ), { option }, [ ":", data ]
spans   = span, { ".", span }
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from chainfold.common.errors import Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.netfilter.rules import Test
from chainfold.synthesizer.frontends.acl.nftables import names, values
from chainfold.synthesizer.frontends.acl.nftables.keys import Key
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Row, Setting
from chainfold.synthesizer.frontends.acl.nftables.tokens import Cursor, spelling, split
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    Choice,
    Interval,
    Region,
    check_size,
    combine,
    gaps,
)
from chainfold.synthesizer.model.fields import member
from chainfold.synthesizer.model.match import Match, equal

NEVER = Test([[]])
_FEW = 4  # A negation with more alternatives than this is left to the compiler, as an exception.
_RELATIONS = {
    "==": "==", "eq": "==", "!=": "!=", "ne": "!=", "<": "<", "lt": "<", ">": ">", "gt": ">",
    "<=": "<=", "le": "<=", ">=": ">=", "ge": ">=", "!": "!", "not": "!",
}  # fmt: skip
_TRANSLATED = names.STATUSES["snat"] | names.STATUSES["dnat"]


class Element(NamedTuple):
    spans: Sequence[Interval]  # One for each key. There are none for `*`, which takes what is left.
    data: Row  # What a map has for it.


class Comparison(NamedTuple):
    """A right side that has been taken from its rule."""

    relation: str  # "" if none is written.
    row: Row


def take_comparison(words: Cursor) -> Comparison:
    relation = _RELATIONS.get(words.accept(*_RELATIONS), "")
    return Comparison(relation, values.take_value(words))


def compared(keys: Sequence[Key], comparison: Comparison, place: Place, setting: Setting) -> Test:
    relation, words = comparison.relation, Cursor(comparison.row, place)
    if any(key.needs is None for key in keys):
        return NEVER
    for key in keys:
        if key.doubt:
            raise key.doubt
    if is_set(words):
        if relation not in ("", "==", "!="):
            raise words.error(f"a set cannot follow '{relation}'", "write == or !=")
        live = _in_live_set(keys, words.peek(), setting)
        found = elements(keys, words, setting, is_map=False, is_live=bool(live))
        test = among(keys, found, relation == "!=", place, live)
    elif len(keys) == 1:
        key, spans, is_negated = _single(keys[0], relation, words)
        test = among([key], [Element([span], ()) for span in spans], is_negated, place)
    elif relation in ("", "==", "!="):
        test = among(keys, [Element(_spans(keys, words), ())], relation == "!=", place)
    else:
        raise words.error(f"a concatenation cannot have '{relation}'", "write == or !=")
    words.finish()
    return test


def is_set(words: Cursor) -> bool:
    return words.peek()[:1] in ("{", "@")


def _single(key: Key, relation: str, words: Cursor) -> tuple[Key, list[Interval], bool]:
    """The key with its final mask, some values, and whether it must have none of them."""
    if key.kind == "flags":
        low = high = values.flag_list(words, key)
        if words.accept("/"):
            key = replace(key, mask=key.mask & values.flag_list(words, key))
        elif words.accept("-"):
            high = values.constant(words, key)
        elif relation == "!" or (not relation and key.mask == -1):
            return replace(key, mask=key.mask & low), [(0, 0)], relation != "!"
    else:
        low, high = values.span(words, key)
    if relation in ("", "==", "!="):
        return key, [(low, high)], relation == "!="
    if relation == "!" or low != high or key.kind == "interface":
        raise words.error(f"'{relation}' cannot be used with this value", "write == or !=")
    is_strict = len(relation) == 1
    low, high = (0, low - is_strict) if relation[0] == "<" else (low + is_strict, key.full)
    return key, [(low, high)] if low <= high else [], False


def _spans(keys: Sequence[Key], words: Cursor) -> list[Interval]:
    found: list[Interval] = []
    for key in keys:
        if found:
            words.expect(".")
        found.append(values.span(words, key))
    return found


def among(
    keys: Sequence[Key],
    found: Sequence[Element],
    is_negated: bool,
    place: Place,
    live: Sequence[Match] = (),
) -> Test:
    """The test that the keys have the values of some element, or meet `live`."""
    for key in keys:
        if key.name == "ct status" and key.mask & key.full & ~_TRANSLATED:
            cause = "of 'ct status', only the flags dnat and snat are supported"
            raise Cursor((), place).error(cause, "write 'ct status dnat', or test 'ct state'")
    needs = [[key.needs or ()] for key in keys]
    if any(not element.spans for element in found):
        return NEVER if is_negated else Test(needs)
    if len(keys) == 1:
        [key] = keys
        others = gaps((element.spans[0] for element in found), key.full)
        if is_negated and not live:
            outside = key.among(others)
            if len(outside) <= _FEW or len(key.among(gaps(others, key.full))) > _FEW:
                return Test([*needs, outside])
        inside = [*key.among(gaps(others, key.full)), *live]
    else:
        inside = []
        for element in found:
            choices = [key.among([span]) for key, span in zip(keys, element.spans, strict=True)]
            inside += combine(choices, place)
            check_size(len(inside), place)
    if not is_negated:
        return Test([*needs, inside])
    if any(own.base == "transport" for key in keys for own, _ in key.parts):
        needs.append([(HAS_HEADER,)])
    exceptions = (combine([[match]], place) for match in inside)
    return Test(needs, tuple(Region(match) for each in exceptions for match in each))


def _in_live_set(keys: Sequence[Key], word: str, setting: Setting) -> Choice:
    """An address set of the chain adds its members to the file's set of the same name."""
    name = re.sub(r"\W", "_", word[1:])
    if word[0] != "@" or name not in setting.host.sets or len(keys) > 1:
        return []
    if keys[0].kind != "address" or keys[0].mask != -1:
        return []
    return [(equal(member(name, keys[0].parts[0][0]), 1),)]


def elements(
    keys: Sequence[Key], words: Cursor, setting: Setting, is_map: bool, is_live: bool = False
) -> list[Element]:
    """Reads a set or a map, by its name or from its braces."""
    row, name = words.braces(), ""
    if row is None:
        name = words.word("a set")[1:]
        if is_live and name not in setting.table.sets:
            return []
        row = _named(name, words, setting, is_map)
    setting.spend(0, words.place)
    found, problems = [], Problems()
    for own in _rows(row):
        setting.spend(1, words.place)
        place = Place(words.place.file, own[0].line) if name else words.place
        with problems.noting():
            found.append(_element(keys, Cursor(own, place), is_map))
    problems.check()
    if not name and not found:
        raise words.error("this set is empty", "give it an element")
    return found


def _named(name: str, words: Cursor, setting: Setting, is_map: bool) -> Row:
    named = setting.table.sets.get(name)
    if named is None or named.is_map != is_map:
        cause = f"the table has no {'map' if is_map else 'set'} {quoted(name)}"
        raise words.error(cause, "add it, or give the whole ruleset")
    if name in setting.table.written:
        cause = f"rules change the set {quoted(name)} as packets pass"
        raise words.error(cause, "use 'limit' in a meter, or an address set of the chain")
    if named.statement or (named.has_timeout and named.elements):
        cause = f"the elements of {quoted(name)} have a timeout or a limit"
        raise words.error(
            cause, "remove that, or the elements, and use an address set of the chain"
        )
    return named.elements


def _rows(row: Row) -> Iterator[Row]:
    """Each element's tokens. A set inside a set gives its own elements."""
    for own in split([token for token in row if token.text != "\n"], ","):
        if own[0].kind == "braces":
            yield from ([*inner, *own[1:]] for inner in _rows(own[0].inside))
        else:
            yield own


def _element(keys: Sequence[Key], words: Cursor, is_map: bool) -> Element:
    spans = [] if words.peek(1) != "." and words.accept("*") else _spans(keys, words)
    while option := words.accept("comment", "counter", "packets", "bytes"):
        if option != "counter":
            words.word(f"a value of '{option}'")
    if words.peek() in ("timeout", "expires", "limit", "quota", "ct"):
        cause = f"an element with '{words.peek()}' does not always match"
        raise words.error(cause, "remove that, or use an address set of the chain")
    if is_map:
        words.expect(":")
        return Element(spans, words.rest())
    words.finish()
    return Element(spans, ())


def by_data(keys: Sequence[Key], words: Cursor, setting: Setting) -> list[tuple[Test, Row]]:
    """Reads a map. No packet passes two of the tests."""
    if any(key.needs is None for key in keys):
        words.take("a map")
        return []
    for key in keys:
        if key.doubt:
            raise key.doubt
    found = elements(keys, words, setting, is_map=True)
    groups: dict[tuple[bool, str], list[Element]] = {}
    for element in found:
        groups.setdefault((not element.spans, spelling(element.data)), []).append(element)
    listed = [element for element in found if element.spans]
    return [
        (among(keys, listed if is_rest else own, is_rest, words.place), own[0].data)
        for (is_rest, _), own in groups.items()
    ]
