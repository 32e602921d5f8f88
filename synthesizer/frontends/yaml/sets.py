"""Reads `sets`: the address sets that rules refer to, with the members that the chain lists."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.files import STANDARD_INPUT, read_standard_input, read_text
from chainfold.common.prefixes import Prefix, prefix_of, refuse_masks
from chainfold.synthesizer.frontends.acl.words import as_address, plain_text
from chainfold.synthesizer.frontends.routes.words import LENGTHS, LineError, read_prefix
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.chain import Branch, Chain
from chainfold.synthesizer.model.expressions import Compare, Expression, InSet, Not
from chainfold.synthesizer.model.runtime import AddressSet

LIMIT = 100_000
_COMMENT = re.compile("[#;].*")  # Published block lists use either sign.
_PADDING = " \t\f\"',"  # A spreadsheet adds the quotes and commas.


def read_sets(root: Node, folder: Path) -> tuple[AddressSet, ...]:
    return tuple(_read_set(name.text, settings, folder) for name, settings in root.pairs("sets"))


def _read_set(name: str, settings: Node, folder: Path) -> AddressSet:
    limit = values.number(settings, "limit", LIMIT)
    members: dict[Prefix, None] = {}
    for text, place in _listed(settings, folder):
        members[_prefix(text, place)] = None
        if len(members) > limit:
            cause = f"set {quoted(name)} has more than {limit:,} members by this line"
            raise ChainfoldError(place, cause, f"raise its 'limit' at {settings.place}")
    return AddressSet(name, tuple(members), limit)


def _listed(settings: Node, folder: Path) -> Iterator[tuple[str, Place]]:
    yield from ((node.text, node.place) for node in settings.each("members"))
    if "file" in settings:
        path, named_at = folder / settings["file"].text, settings["file"].place
        yield from _lines(str(path), read_text(path, named_at), named_at)


def _lines(file: str, text: str, named_at: Place | None) -> Iterator[tuple[str, Place]]:
    text = plain_text(text)
    if not text.strip():
        cause = f"'{file}' is empty, as a failed download leaves a file"
        remedy = "fetch it again, or put a comment in it if it should list nothing"
        raise ChainfoldError(named_at, cause, remedy)
    for number, line in enumerate(_COMMENT.sub("", text).split("\n"), 1):
        if line := line.strip(_PADDING):
            yield line, Place(file, number)


def read_set_file(path: Path) -> list[Prefix]:
    """For the commands that take the same files. "-" is standard input."""
    if str(path) == "-":
        lines = _lines(STANDARD_INPUT, read_standard_input(), None)
    else:
        lines = _lines(str(path), read_text(path), None)
    return [_prefix(text, place) for text, place in lines]


def _prefix(text: str, place: Place) -> Prefix:
    address, slash, length = text.partition("/")
    if as_address(address) is None or (slash and length not in LENGTHS):
        refuse_masks(text.replace("/", " ").replace(",", " ").split()[:2], place)
        cause = f"{quoted(text)} is not an IPv4 address or prefix"
        raise ChainfoldError(place, cause, "write one on each line, such as 192.0.2.0/24")
    try:
        return prefix_of(*read_prefix(address, length or "32", "192.0.2.0/24"))
    except LineError as error:
        raise ChainfoldError(place, *error.args) from None


def check_sets(root: Node, chain: Chain) -> None:
    """Refuses a set that no rule tests, since adding to it would seem to work and do nothing."""
    if not chain.sets:
        return
    behaviours = (element.behaviour for element in chain.elements.values())
    cases = (case for does in behaviours if isinstance(does, Branch) for case in does.cases)
    tested = set(_sets_in(case.condition for case in cases))
    for name, _ in root.pairs("sets"):
        if name.text not in tested:
            remedy = f"add a rule such as 'deny ip set {name.text} any', or remove the set"
            raise ChainfoldError(name.place, f"no rule refers to set {quoted(name.text)}", remedy)
        if any(router.name == name.text for router in chain.live_routers):
            cause = f"{quoted(name.text)} names both a set and a live router's table"
            raise ChainfoldError(name.place, cause, "rename the set")


def _sets_in(conditions: Iterable[Expression]) -> Iterator[str]:
    for condition in conditions:
        if isinstance(condition, InSet):
            yield condition.name
        elif not isinstance(condition, Compare):
            yield from _sets_in([condition.term] if isinstance(condition, Not) else condition.terms)
