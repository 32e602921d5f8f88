"""The matches that remember earlier packets: `limit`, `hashlimit` and `recent`."""

import re
from collections.abc import Mapping
from typing import Literal

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.iptables.rows import UNNAMED
from chainfold.synthesizer.frontends.acl.iptables.setting import Given, Setting, value_of
from chainfold.synthesizer.frontends.acl.netfilter.rules import Ask
from chainfold.synthesizer.frontends.acl.words import FULL, Words
from chainfold.synthesizer.model.filter_steps import RateLimit, Recent

# How many values each option takes.
LIMIT = {"--limit": 1, "--limit-burst": 1}
_RATES = ("--hashlimit-upto", "--hashlimit-above", "--hashlimit")
_BUCKETS = tuple(f"--hashlimit-{name}" for name in ("burst", "mode", "srcmask", "dstmask"))
HASHLIMIT = {
    **dict.fromkeys((*_RATES, *_BUCKETS, "--hashlimit-name"), 1),
    **{f"--hashlimit-htable-{name}": 1 for name in ("size", "max", "expire", "gcinterval")},
}
_COMMANDS: tuple[Literal["set", "rcheck", "update", "remove"], ...]
_COMMANDS = ("set", "rcheck", "update", "remove")
RECENT = {
    **{f"--{name}": 0 for name in (*_COMMANDS, "rsource", "rdest", "reap")},
    **{f"--{name}": 1 for name in ("name", "seconds", "hitcount", "mask")},
}

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_MOST_IN_A_BURST = 1_000_000
_MOST_HITS = 255
_EVERY_BIT = "255.255.255.255"


def limit(given: Mapping[str, Given], words: Words, setting: Setting) -> Ask:
    _check_negations(given, words, ())
    rate = _rate(words, given["--limit"].value if "--limit" in given else "3/hour")
    burst = _burst(words, given.get("--limit-burst"))
    return Ask(RateLimit(f"limit@{setting.identity}", *rate, burst), private=True)


def hashlimit(given: Mapping[str, Given], words: Words, setting: Setting) -> Ask:
    _check_negations(given, words, _RATES)
    rates = [option for option in _RATES if option in given]
    if len(rates) != 1 or "--hashlimit-name" not in given:
        remedy = "give --hashlimit-name, and either --hashlimit-upto or --hashlimit-above"
        raise words.error("match 'hashlimit' needs a name and one rate", remedy)
    name, rate = given["--hashlimit-name"].value, _rate(words, given[rates[0]].value)
    modes = given["--hashlimit-mode"].value.split(",") if "--hashlimit-mode" in given else []
    if not set(modes) <= {"srcip", "dstip"}:
        cause = "match 'hashlimit' can keep a bucket for each address, but not for each port"
        raise words.error(cause, "give --hashlimit-mode only srcip and dstip")
    masks = [
        words.prefix(f"0.0.0.0/{given[option].value if option in given else 32}")[1] if used else 0
        for option, used in (
            ("--hashlimit-srcmask", "srcip" in modes),
            ("--hashlimit-dstmask", "dstip" in modes),
        )
    ]
    sharing = setting.ruleset.rules_with("--hashlimit-name", name)
    if not setting.ruleset.agree("--hashlimit-name", name, _buckets):
        cause = f"another rule has the hashlimit {quoted(name)} with other settings"
        raise words.error(
            cause, "Linux uses those of the first for both, so give each its own name"
        )
    if name.startswith(UNNAMED):
        text = "a listing hides a hashlimit's name, so this rule shares its buckets with no other"
        setting.ruleset.warn(words.place, text)
        name = setting.identity
    burst = _burst(words, given.get("--hashlimit-burst"))
    is_above = (rates[0] == "--hashlimit-above") != given[rates[0]].negated
    return Ask(RateLimit(f"hashlimit@{name}", *rate, burst, *masks), not is_above, len(sharing) < 2)


def recent(given: Mapping[str, Given], words: Words, setting: Setting) -> Ask:
    commands = [name for name in _COMMANDS if f"--{name}" in given]
    if len(commands) != 1:
        remedy = "give one of --set, --rcheck, --update and --remove"
        raise words.error("match 'recent' needs one command", remedy)
    command = commands[0]
    _check_negations(given, words, (f"--{command}",))
    name = given["--name"].value if "--name" in given else "DEFAULT"
    seconds, hits = (
        words.number(what, most, word=given[option].value) if option in given else 0
        for option, what, most in (
            ("--seconds", "a number of seconds", FULL),
            ("--hitcount", "a count of hits", _MOST_HITS),
        )
    )
    if (seconds or hits) and command in ("set", "remove"):
        raise words.error(f"--{command} takes no time and no count", "use --rcheck or --update")
    if not setting.ruleset.agree("--name", name, lambda rule: value_of(rule, "--mask", _EVERY_BIT)):
        cause = f"another rule has the recent list {quoted(name)} with another mask"
        raise words.error(cause, "Linux uses the first for both, so give each its own name")
    mask = words.address("a mask", given["--mask"].value if "--mask" in given else _EVERY_BIT)
    sides = [option for option in given if option in ("--rsource", "--rdest")]
    side: Literal["src", "dst"] = "dst" if sides[-1:] == ["--rdest"] else "src"
    step = Recent(name, command, side, mask, seconds, hits, given[f"--{command}"].negated)
    return Ask(step, private=command == "rcheck")


def _buckets(rule: list[str]) -> tuple[str, ...]:
    rate = "".join(value_of(rule, option) for option in _RATES)
    return rate, *(value_of(rule, option) for option in _BUCKETS)


def _check_negations(given: Mapping[str, Given], words: Words, allowed: tuple[str, ...]) -> None:
    for option, (_, negated) in given.items():
        if negated and option not in allowed:
            raise words.error(f"'{option}' cannot be negated", "remove the '!'")


def _rate(words: Words, text: str) -> tuple[int, int]:
    """So many packets in so many seconds. A unit may be cut short, as in 5/m."""
    found = re.fullmatch(r"([1-9][0-9]{0,8})(?:/([a-z]+))?", text.lower())
    units = [n for unit, n in _UNITS.items() if found and unit.startswith(found[2] or "s")]
    if not found or not units:
        remedy = "write it as 10/second, 10/minute, 10/hour or 10/day"
        raise words.error(f"{quoted(text)} is not a rate of packets", remedy)
    return int(found[1]), units[0]


def _burst(words: Words, given: Given | None) -> int:
    burst = words.number("a burst of packets", _MOST_IN_A_BURST, word=given.value) if given else 5
    if not burst:
        raise words.error("a burst of 0 is no limit that Linux takes", "give 1 or more")
    return burst
