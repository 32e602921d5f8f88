"""Finds the commands in a Cisco configuration, or in a paste of a terminal that showed one."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chainfold.synthesizer.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.filters.words import Line

_BACKSPACE = re.compile(r"\x08|\^H")
_PAGER = re.compile(r"<?-{2,3} ?more ?-{2,3}>?", re.IGNORECASE)
_PROMPT = re.compile(r"\s*\w[\w./:@-]{0,80}(\([\w-]{1,60}\))?[#>]")
_LOG_MESSAGE = re.compile(r".{0,120}?%[A-Z0-9_-]{2,60}-[0-7]-[A-Z0-9_]{2,60} ?:")
_BANNER = re.compile(
    r"\s*banner\s+(?:(?:motd|login|exec|incoming|slip-ppp|prompt-timeout|config-save)\s+)?(\^C|\S)",
    re.IGNORECASE,
)
# What `show access-lists` adds to an entry.
_COUNTS = re.compile(
    r"\((?:[0-9]+ (?:hw |sw )?match|tag ?=|hash ?=|(?:in)?active|time left)[^()]*\)|\[match=[0-9]+\]",
    re.IGNORECASE,
)


class Command(NamedTuple):
    words: tuple[str, ...]  # Empty for a line that is only a comment.
    indent: int | None  # None where a prompt or the pager has hidden it.
    place: Place


def commands(lines: Iterable[Line]) -> Iterator[Command]:
    """Leaves out banners, prompts, log messages, the pager's traces and match counts."""
    remaining = iter(lines)
    for text, place in remaining:
        text, hidden = _PAGER.subn("", _BACKSPACE.sub("", text))
        if prompt := _PROMPT.match(text):
            text, hidden = text[prompt.end() :], True
            if not prompt[1] and text.strip() and "resequence" not in text.lower():
                text = "end"  # Whatever is typed here, configuration is over.
        if banner := _BANNER.match(text):
            _skip_banner(banner[1], Line(text[banner.end() :], place), remaining)
            continue
        if not text.strip() or ("%" in text and _is_log_message(text)):
            continue
        words = _COUNTS.sub(" ", text).split()
        comment = next((n for n, word in enumerate(words) if word[0] in "!#"), len(words))
        indent = None if hidden else len(text) - len(text.lstrip())
        yield Command(tuple(words[:comment]), indent, place)


def _is_log_message(text: str) -> bool:
    found = _LOG_MESSAGE.match(text)
    # One that broke into an entry is left for the entry's reader to refuse.
    return found is not None and not re.search(r"(?i)\b(permit|deny)\s", found[0])


def _skip_banner(delimiter: str, first: Line, remaining: Iterator[Line]) -> None:
    if delimiter not in first.text and not any(delimiter in line.text for line in remaining):
        cause = "this banner never ends, and hides the rest of the file"
        raise ChainfoldError(first.place, cause, f"close it with {quoted(delimiter)}")
