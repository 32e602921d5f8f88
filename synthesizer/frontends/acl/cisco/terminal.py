"""Finds the commands in a Cisco configuration, or in a paste of a terminal that showed one."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.words import Line

_BACKSPACE = re.compile(r"\x08|\^H")
_PAGER = re.compile(r"<?-{2,3} ?more ?-{2,3}>?", re.IGNORECASE)
_PROMPT = re.compile(r"\s*\w[\w./:@-]{0,80}(\([\w-]{1,60}\))?[#>]")
_LOG_MESSAGE = re.compile(r".{0,120}?%[A-Z0-9_-]{2,60}-[0-7]-[A-Z0-9_]{2,60} ?:")
# What EOS shows under a list's entries.
_SUMMARY = re.compile(r"\s*(?:Total rules configured|(?:Configured|Active) on +(?:In|E)gress):")
_BANNER = re.compile(
    r"\s*banner(?:\s+(?:motd|login|exec|incoming|slip-ppp|prompt-timeout|config-save))?"
    r"(?:\s+(\^C|\S)|\s*$)",
    re.IGNORECASE,
)
# What `show access-lists` adds to an entry.
_COUNTS = re.compile(
    r"\((?:[0-9]+ (?:hw |sw )?match|tag ?=|hash ?=|(?:in)?active|time left)[^()]*\)"
    r"|\[match[= ][0-9][^][]*\]",
    re.IGNORECASE,
)


class Command(NamedTuple):
    words: tuple[str, ...]  # Empty for a line that is only a comment.
    indent: int | None  # None where a prompt or the pager has hidden it.
    place: Place


def commands(lines: Iterable[Line]) -> Iterator[Command]:
    """The commands, without banners, prompts, log messages, the pager's traces or match counts."""
    remaining = iter(lines)
    for text, place in remaining:
        text, hidden = _PAGER.subn("", _BACKSPACE.sub("", text))
        if prompt := _PROMPT.match(text):
            text, hidden = text[prompt.end() :], True
            if not prompt[1] and text.strip() and "resequence" not in text.lower():
                text = "end"  # Whatever is typed here, configuration is over.
        if end := banner_end(text):
            _skip_banner(end, place, remaining)
        if end is not None:
            continue
        if not text.strip() or _SUMMARY.match(text) or ("%" in text and _is_log_message(text)):
            continue
        words = _COUNTS.sub(" ", text).split()
        comment = next((n for n, word in enumerate(words) if word[0] in "!#"), len(words))
        indent = None if hidden else len(text) - len(text.lstrip())
        yield Command(tuple(words[:comment]), indent, place)


def banner_end(text: str) -> str | None:
    """If the line starts a banner, the text that will end it, or "" if it ends on this line."""
    if not (banner := _BANNER.match(text)):
        return None
    if banner[1] is None:
        return "EOF"  # As on EOS, which names no delimiter.
    return "" if banner[1] in text[banner.end() :] else banner[1]


def _is_log_message(text: str) -> bool:
    found = _LOG_MESSAGE.match(text)
    # A log message in the middle of an entry is left for the entry's reader to refuse.
    return found is not None and not re.search(
        r"(?i)\b(permit|deny|access-\w+|traffic-filter)\s", found[0]
    )


def _skip_banner(delimiter: str, start: Place, remaining: Iterator[Line]) -> None:
    if not any(delimiter in line.text for line in remaining):
        cause = "this banner never ends, and hides the rest of the file"
        raise ChainfoldError(start, cause, f"close it with {quoted(delimiter)}")
