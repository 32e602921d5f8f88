"""Reads the routes of a BIRD configuration's `protocol static` blocks, or a file that they include.

file      = {statement}
statement = {word} (";" | "{" {statement} "}")
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.routes.birdc import DROPS, table_name
from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    Hop,
    LineError,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

MAX_DEPTH = 64
SIGN = re.compile(
    rf"^[ \t]*(?:protocol[ \t]+static\b|route[ \t]+{DOTTED}/[0-9]+\s+"
    r"(?:via|recursive|multipath|blackhole|drop|unreachable|prohibit)\b)",
    re.M,
)
_TOKEN = re.compile(
    r"""#[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|"[^"\n]*"|[{};%\n]|(?:[^\s{};%#"/]|/(?!\*))+|\S"""
)
_PROMPT = re.compile(
    r"^\[?[\w.-]{1,64}@[^\n$#;{}]{1,200}[$#].*", re.M
)  # A shell's, with its command.
_USUAL_PREFERENCE = 200
_HARMLESS = ("check", "description", "debug", "igp", "export", "ipv4", "ipv6", "route")


class Statement(NamedTuple):
    line: int
    words: list[str]
    block: list["Statement"]


def _statements(text: str, file: str) -> Iterator[Statement]:
    words: list[str] = []
    line = first = 1  # The current line, and that of the first of `words`.
    open_blocks: list[Statement] = []
    for found in _TOKEN.finditer(_PROMPT.sub("", text)):
        token = found[0]
        if token[0] in "#\n" or token.startswith("/*"):
            line += token.count("\n")
        elif token not in "{};":
            first = first if words else line
            words.append(token)
        elif token == "{":
            if len(open_blocks) == MAX_DEPTH:
                cause = f"blocks are nested over {MAX_DEPTH} deep"
                raise ChainfoldError(Place(file, line), cause, "check the braces")
            open_blocks.append(Statement(first if words else line, words, []))
            words = []
        else:
            ended = [Statement(first, words, [])] if words else []
            words = []
            if token == "}":
                if not open_blocks:
                    raise ChainfoldError(Place(file, line), "this '}' closes nothing", "remove it")
                open_blocks[-1].block.extend(ended)
                ended = [open_blocks.pop()]
            if open_blocks:
                open_blocks[-1].block.extend(ended)
            else:
                yield from ended
    if open_blocks or words:
        place = Place(file, open_blocks[-1].line if open_blocks else first)
        raise ChainfoldError(place, "the file ends within this statement", "end it with ';' or '}'")


class BirdConfigReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._defined: dict[str, str] = {}
        self._lines: dict[tuple[str, int, int, int], int] = {}

    def read(self, text: str) -> None:
        for statement in _statements(text, self._tables.file):
            words = statement.words
            if words[:1] == ["define"]:
                name, _, value = "".join(words[1:]).partition("=")
                self._defined[name] = self._defined.get(value, value)
            elif words[:2] == ["protocol", "static"]:
                self._protocol(statement)
            elif words[:1] in (["route"], ["include"]):
                self._protocol(Statement(statement.line, [], [statement]))

    def _protocol(self, protocol: Statement) -> None:
        channels = [s for s in protocol.block if s.words[:1] == ["ipv4"]]
        if any(
            re.match(r"ipv6|flow[46]|roa[46]|vpn[46]|aspa", "".join(s.words[:1]))
            for s in protocol.block
        ):
            return
        settings = [*protocol.block, *(s for channel in channels for s in channel.block)]
        if any(
            s.words in (["disabled"], ["disabled", "yes"], ["disabled", "on"]) for s in settings
        ):
            return
        names = [s.words[1] for s in settings if s.words[:1] == ["table"] and s.words[1:]]
        self._tables.switch(table_name(names[-1]) if names else GLOBAL)
        if "from" in protocol.words:
            error = LineError("a template's settings are not read", "copy them into this protocol")
            self._tables.refuse(protocol.line, error)
        preference = _USUAL_PREFERENCE
        for statement in sorted(settings, key=lambda s: s.words[:1] == ["route"]):
            try:
                if statement.words[:1] == ["route"]:
                    self._route(statement, preference)
                elif statement.words[:1] == ["preference"]:
                    preference = read_number("".join(statement.words[1:]), 0, 65535, "a preference")
                else:
                    _check_setting(statement.words)
            except LineError as error:
                self._tables.refuse(statement.line, error)

    def _route(self, statement: Statement, preference: int) -> None:
        _, prefix, *words = [self._defined.get(word, word) for word in statement.words] + [""]
        if ":" in prefix:
            return
        for setting in statement.block:
            if not "".join(setting.words).startswith(("bgp_", "ospf_", "rip_")):
                raise unsupported(" ".join(setting.words))
        base, _, length = prefix.partition("/")
        address, bits = read_prefix(base, length, "route 10.0.0.0/8 via 192.0.2.1;")
        key = self._tables.name, address, bits, preference
        if key in self._lines:
            cause = f"line {self._lines[key]} gives {prefix} another route, and BIRD uses only one"
            raise LineError(cause, "remove one, or give one route several 'via'")
        self._lines[key] = statement.line
        self._tables.add(
            statement.line, address, bits, _hop(words[:-1])._replace(metric=-preference)
        )


def _check_setting(words: list[str]) -> None:
    if words[:1] == ["include"]:
        cause = f"{quoted(' '.join(words))} may hold routes, and is not read"
        raise LineError(cause, "paste its text here, or give the output of 'birdc show route'")
    if words and words[0] not in (*_HARMLESS, "table", "disabled") and words != ["import", "all"]:
        cause = f"{quoted(' '.join(words))} in a static protocol cannot be honoured"
        raise LineError(cause, "give the output of 'birdc show route'")


def _hop(words: list[str]) -> Hop:
    if len(words) == 1 and words[0] in DROPS:
        return Hop(verdict=DROPS[words[0]])
    paths: list[Hop] = []
    rest = iter(word for word in words if word not in ("multipath", "onlink"))
    for word in rest:
        value = next(rest, "")
        name = value.strip("\"'").lower()
        if word in ("via", "recursive"):
            paths.append(Hop(interface=name) if value[:1] == '"' else Hop(read_gateway(value)))
        elif paths and word in ("%", "dev") and name:
            paths[-1] = paths[-1]._replace(interface=name)
        elif paths and word == "weight":
            paths[-1] = paths[-1]._replace(weight=read_number(value, 1, 256, "a weight"))
        else:
            raise unsupported(f"{word} {value}")
    hop = Hop()
    for path in paths:
        hop = hop.joined(path)
    return hop
