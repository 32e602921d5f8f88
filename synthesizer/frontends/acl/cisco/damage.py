"""Signs that a line which belongs to no ACL or group was meant for one, or that a file is not IOS.

Most of a configuration has nothing to do with its ACLs and is passed over. These tests keep a
misspelt, wrapped or numbered line from being passed over with it.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import chain

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command
from chainfold.synthesizer.frontends.acl.names import CISCO_ICMP, TCP_FLAGS

_ADDRESS = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"
_ASA = re.compile(
    r"(?:PIX|ASA|FWSM) Version [0-9]|nameif \S|security-level [0-9]"
    r"|access-group \S+ (?:(?:in|out) interface \S|global$)",
    re.I,
)
# Other things that have `permit` and `deny` lines, and commands that only quote or show an ACL.
_FOREIGN = re.compile(
    r"\b(?:ipv6|mac|arp|as-path|role|role-based|route-map|reflexive|ethernet-services|mpls|dynamic)\b"
    r"|(?:prefix|community|policy|dialer|filter|distribute)-list|^(?:description|remark|alias|sho?w?) ",
    re.I,
)
_LIST_WORD = r"(?:ac+e?s+[ _-]?\w{2,4}|[a-z]{4,7}-list|acl)"
_NUMBERED_ENTRY = re.compile(
    rf"\b({_LIST_WORD}) ?(\S+?) ?(?:(?<= )[0-9]+ )?(?:permit|deny)\b", re.I
)
_HEADER = re.compile(rf"\b({_LIST_WORD}) (?:(?:ex|st)[a-z]* )?(\S+)", re.I)
_ENTRY = re.compile(
    rf"(?:\S+ ){{1,2}}(?:ip|ipv4|tcp|udp|icmp) (?:any|host {_ADDRESS}|{_ADDRESS}\S*) \S"
    rf"|(?:allow|accept|block|drop|reject) (?:any|host|{_ADDRESS})\b",
    re.I,
)
_MEMBER = re.compile(rf"(?:host {_ADDRESS}|{_ADDRESS}[ /]\S+|eq \S+|range \S+ \S+)$", re.I)
_REJECTED = re.compile(r"% ?(?:Invalid|Incomplete|Ambiguous|Duplicate|Unrecognized)", re.I)
# A line that starts with one of these, or with a digit, is the rest of an entry that the terminal wrapped.
_IN_ENTRIES = {
    "eq", "neq", "lt", "gt", "range", "established", "fragments", "dscp", "precedence", "tos", "ttl",
    "match-any", "match-all", "reflect", "timeout", "state",
    "option", "packet-length", "portgroup", "port-group",
    *TCP_FLAGS, *CISCO_ICMP,
}  # fmt: skip


def check_dialect(command: Command) -> None:
    if _ASA.match(" ".join(command.words[:8])):
        raise asa_syntax(command)


def is_asa_entry(words: tuple[str, ...]) -> bool:
    """Whether the words after `access-list NAME` are as only an ASA has them."""
    return bool(words) and words[0].lower() in ("extended", "standard", "line")


def asa_syntax(command: Command) -> ChainfoldError:
    cause = "this is ASA syntax or PIX's, whose masks mean the opposite of IOS's"
    return ChainfoldError(command.place, cause, "set 'format' to asa, or write it for IOS")


def is_foreign(words: tuple[str, ...]) -> bool:
    return _FOREIGN.search(" ".join(words[:4]) + " ") is not None


def misspelt_entry(words: tuple[str, ...]) -> str | None:
    """The ACL that a damaged `access-list 101 deny ...` is for."""
    found = _NUMBERED_ENTRY.search(" ".join(words[:12])[:300])
    return found[2] if found and not is_foreign(words) else None


def misspelt_header(words: tuple[str, ...]) -> str | None:
    """The ACL that a damaged `ip access-list extended NAME` is for."""
    found = _HEADER.search(" ".join(words[:8])[:300])
    return found[2] if found and not is_foreign(words) else None


def looks_like_an_entry(words: tuple[str, ...]) -> bool:
    has_its_form = _ENTRY.match(" ".join(words[:6])) and not misspelt_entry(words)
    return bool(has_its_form) or resembles(words[0], "permit", "deny")


def looks_like_a_member(words: tuple[str, ...]) -> bool:
    misspelt = len(words) == 2 and resembles(words[0], "host", "group-object")
    return (misspelt and words[0].lower() != "hostname") or bool(_MEMBER.match(" ".join(words)))


def continues_an_entry(word: str) -> bool:
    return word.lower() in _IN_ENTRIES or word[0].isdigit()


def with_time_ranges_joined(commands: Iterable[Command]) -> Iterator[Command]:
    """Joins `time-range NAME` to the entry above, unless it starts the definition of a time range."""
    held: list[Command] = []  # An entry, and then perhaps such a line.
    for command in chain(commands, [None]):
        words = command.words if command else ()
        first = words[0].lower() if words else ""
        if len(held) == 2 and first not in ("periodic", "absolute"):
            held = [held[0]._replace(words=held[0].words + held[1].words)]
        if command and len(held) == 1 and first == "time-range" and len(words) == 2:
            held.append(command)
            continue
        yield from held
        held = []
        if command and ("permit" in words[:6] or "deny" in words[:6]):
            held = [command]
        elif command:
            yield command


def is_rejection(words: tuple[str, ...]) -> bool:
    """Whether the words are the router's answer to a line that it refused."""
    return _REJECTED.match(" ".join(words[:2])) is not None


def resembles(word: str, *keywords: str) -> bool:
    return bool(get_close_matches(word[:20].lower(), keywords, cutoff=0.75))
