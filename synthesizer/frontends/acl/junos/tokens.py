"""Cuts a Junos configuration into tokens, and leaves out what a terminal adds to it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place

MAX_CHARACTERS = 16_000_000
MAX_WORDS = 600_000  # With braces, semicolons and ends of lines.

# The pager's prompt, and the blanks with which it wipes itself out.
_PAGER = re.compile(r"---\(more(?: [0-9]{1,3}%)?\)---(?:\n {20,80}\n)?")
_TOKEN = re.compile(
    r"""
      ^[ \t]*+ (?: (?P<prompt> [\w.-]{1,64}+ @ [\w.:-]{1,128}+ [>\#] )
                 | (?P<banner> \[edit\b [^\]\n]{0,1000}+ \] )
                 | \{ (?:master|backup|primary|secondary|linecard) [\w:-]{0,20} \} )
    | (?<=\}) (?P<late_banner> \[edit\b [^\]\n]{0,1000}+ \] )
    | [^\S\n]*+ (?: (?P<mark> [\n{};\[\]] )
                  | \#[^\n]*+ | /\* .*? \*/
                  | " (?P<string> (?:[^"\\]|\\.)*+ ) "
                  | (?P<unclosed> " | /\* )
                  | (?P<word> <[^>\s]{0,200}+> | [^\s{};\[\]"]++ )
                  | \Z )
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


class Token(NamedTuple):
    kind: str  # "word", "prompt", "banner", "end", a newline, or one of { } ; [ ].
    text: str
    line: int


def _words_in(text: str) -> int:
    return len(text.split(None, MAX_WORDS)) + sum(map(text.count, '\n;{["'))


def tokens(text: str, whole: Place) -> Iterator[Token]:
    """The last one is a newline and then "end"."""
    if len(text) > MAX_CHARACTERS or _words_in(text) > MAX_WORDS:
        cause = f"the configuration has over {MAX_CHARACTERS:,} characters or {MAX_WORDS:,} words"
        raise ChainfoldError(whole, cause, "give only its firewall, policy-options and interfaces")
    line = whole.line or 1
    for found in _TOKEN.finditer(_PAGER.sub("", text)):
        kind = found.lastgroup
        if kind == "word":
            yield Token(kind, found[kind], line)
            continue
        if kind == "mark":
            yield Token(found[kind], found[kind], line)
        elif kind == "string":
            yield Token("word", found[kind], line)
        elif kind == "unclosed":
            what = "quotation" if found[kind] == '"' else "comment"
            raise ChainfoldError(Place(whole.file, line), f"a {what} never ends", "close it")
        elif kind:
            yield Token(kind.removeprefix("late_"), found[kind], line)
        line += found[0].count("\n")
    yield Token("\n", "\n", line)
    yield Token("end", "", line)
