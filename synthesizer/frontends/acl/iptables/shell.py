"""Reads the shell commands around iptables rules: a script's lines, or what was typed at a prompt.

Only a plain sequence of commands is read. What depends on the shell, such as a variable, a loop or
a pipe, is refused, and so is any program that might change the rules.
"""

import re
import shlex
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.words import MAX_LINE, Line

IPSET = "ipset "  # Stands in place of the table of an ipset command. No table has this name.
_PROGRAM = re.compile(r"(?:.*/)?ip(6?)tables(-nft|-legacy)?(-save)?")
# Quoted text in which the shell expands nothing, and escaped characters.
_LITERAL = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.)*"|\\.""")
# A redirection or a pipe that leaves a command's output whole.
_OUTPUT = re.compile(r"(?:\s(?:[12&]?>>?\s*[\w./~-]+|2>&1)|\|\s*(?:less|more|cat))\s*$")
_SYNTAX = {
    "$": "a variable", "`": "a command substitution", ";": "a list of commands",
    "&": "a condition or a background job", "|": "a pipe or a condition", "<": "a redirection",
    ">": "a redirection", **dict.fromkeys("(){}", "a function, a group or a list"),
}  # fmt: skip
_ENABLES_FORWARDING = re.compile(
    r"echo \"?1\"? ?> ?/proc/sys/net/ipv4/ip_forward|sysctl (?:-[qw]+ )*net\.ipv4\.ip_forward=1"
)
_HARMLESS = ("echo", "printf", "logger", "modprobe", "set", "sleep", "true")
_VIEWERS = ("cat", "less", "more", "ls", "cd", "clear", "exit", "logout")  # Harmless at a prompt.
_RUN_IT = "run the script on a test machine, and give the output of iptables-save"


class Invocation(NamedTuple):
    """One run of iptables, ip6tables, their -save programs, or ipset."""

    ipv6: bool
    backend: str  # "-nft", "-legacy", or "" for the system's choice.
    table: str
    words: list[str]  # Without the options that choose the table, or wait for its lock.


def split_words(line: Line) -> list[str]:
    text, place = line
    _check_length(line)
    try:
        return shlex.split(text) if re.search(r"""["'\\]""", text) else text.split()
    except ValueError:
        raise ChainfoldError(place, "a quotation never ends", "close it on this line") from None


def invocation(line: Line, at_prompt: bool) -> Invocation | None:
    """The run of iptables on this line, or None for a command that can change no rule."""
    _check_length(line)
    text, place = line
    bare = _LITERAL.sub(lambda found: "x" * len(found[0]), text)
    bare = re.split(r"(?:^|\s)#", bare, maxsplit=1)[0]
    if _ENABLES_FORWARDING.fullmatch(" ".join(text[: len(bare)].split())):
        return None
    while "tables" in bare and (output := _OUTPUT.search(bare)) and not bare.startswith(_HARMLESS):
        bare = bare[: output.start()]
    if sign := next((character for character in bare if character in _SYNTAX), None):
        cause = f"'{sign}' makes {_SYNTAX[sign]}, which only a shell can carry out"
        raise ChainfoldError(place, cause, _RUN_IT)
    words = split_words(Line(text[: len(bare)], place))
    if words[:1] == ["sudo"]:
        del words[0]
    if not words or (len(words) == 1 and re.match(r"\w+=", words[0])):
        return None
    if program := _PROGRAM.fullmatch(words[0]):
        table, rest = _without_general_options(words[1:], place)
        return Invocation(bool(program[1]), program[2] or "", table, ["-S"] if program[3] else rest)
    name = words[0].rpartition("/")[2]
    if name == "ipset":
        return Invocation(False, "", IPSET, words[1:])
    if name in _HARMLESS or (at_prompt and name in _VIEWERS):
        return None
    cause = f"{quoted(words[0])} is not an iptables command, and may change which rules apply"
    raise ChainfoldError(place, cause, f"remove the line, or {_RUN_IT}")


def _check_length(line: Line) -> None:
    if len(line.text) > MAX_LINE:
        raise ChainfoldError(line.place, f"the line has over {MAX_LINE:,} characters", "shorten it")


def _without_general_options(words: list[str], place: Place) -> tuple[str, list[str]]:
    """The table, and the other words. iptables takes these options anywhere in a command."""
    tables, kept = [], []
    left = words[::-1]
    while left:
        word = left.pop()
        if word in ("-t", "--table") and left:
            tables.append(left.pop())
        elif word in ("-w", "--wait", "-W", "--wait-interval"):
            if left and left[-1].isdigit():
                left.pop()
        elif word not in ("-v", "--verbose", "-n", "--numeric"):
            kept.append(word)
            if word.endswith(("comment", "prefix", "string")) and left:  # Free text follows.
                kept.append(left.pop())
    if len(tables) > 1:
        raise ChainfoldError(place, "the command names two tables", "keep one -t")
    return tables[0] if tables else "filter", kept
