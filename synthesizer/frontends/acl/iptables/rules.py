"""Parses one iptables rule.

As in Linux, a packet meets -s, -d, -p, -i, -o and -f first, and then each match in the order in which
the rule loads them. That order matters where a match counts packets.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.iptables import host_matches, limits, nat_targets, targets
from chainfold.synthesizer.frontends.acl.iptables.matches import MODULES, PROTOCOLS
from chainfold.synthesizer.frontends.acl.iptables.setting import Given, Setting
from chainfold.synthesizer.frontends.acl.iptables.table import BUILT_IN
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    DROP,
    Ask,
    Jump,
    Part,
    Rule,
    Test,
    Verdict,
)
from chainfold.synthesizer.frontends.acl.regions import HAS_HEADER, LATER, Choice, Region
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model.fields import DST, PROTO, SRC, TCP, Field
from chainfold.synthesizer.model.filter_steps import Reject
from chainfold.synthesizer.model.match import Match, equal, masked


class _Module(NamedTuple):
    """A match whose options have a meaning only together."""

    options: Mapping[str, int]  # How many values each takes.
    meaning: Callable[[Mapping[str, Given], Words, Setting], Test | Ask]


_WHOLE_MODULES = {
    "conntrack": _Module(host_matches.CONNTRACK, host_matches.conntrack),
    "limit": _Module(limits.LIMIT, limits.limit),
    "hashlimit": _Module(limits.HASHLIMIT, limits.hashlimit),
    "recent": _Module(limits.RECENT, limits.recent),
    "set": _Module(host_matches.SET, host_matches.in_set),
    "addrtype": _Module(host_matches.ADDRTYPE, host_matches.addrtype),
    "rpfilter": _Module({"--loose": 0, "--invert": 0}, host_matches.rpfilter),
    "pkttype": _Module({"--pkt-type": 1}, host_matches.pkttype),
    "mark": _Module({"--mark": 1}, host_matches.mark),
    "physdev": _Module(host_matches.PHYSDEV, host_matches.physdev),
    "policy": _Module(host_matches.POLICY, host_matches.policy),
    "owner": _Module(host_matches.OWNER, host_matches.owner),
}
_HEADER_OPTIONS = {name: dict.fromkeys(options, 1) for name, options in MODULES.items()}
_SHORT = {
    "--source": "-s", "--src": "-s", "--destination": "-d", "--dst": "-d", "--protocol": "-p",
    "--in-interface": "-i", "--out-interface": "-o", "--fragment": "-f", "--match": "-m",
    "--jump": "-j", "--goto": "-g", "--set-counters": "-c", "--ipv4": "-4",
}  # fmt: skip
_IDLE = {"-c": 2, "-4": 0}  # Options that change no verdict, with how many values each takes.
_REFUSED = {
    **dict.fromkeys(
        ("connmark", "connbytes", "connlabel", "helper"),
        ("reads more of a connection than its state", "test the packet's own headers"),
    ),
    **dict.fromkeys(
        ("quota", "statistic"), ("counts packets in its own way", "use '-m limit', or remove it")
    ),
    "connlimit": (
        "counts each address's connections",
        "limit NEW packets with '-m hashlimit', or set 'host_share' under 'connections'",
    ),
    "time": ("depends on the time of day", "remove it, and compile a chain for each period"),
}
_OTHER = ("is not among the supported matches", f"use {', '.join([*MODULES, *_WHOLE_MODULES])}")


@dataclass
class _Match:
    name: str
    choices: list[Choice] = field(default_factory=list)
    given: dict[str, Given] = field(default_factory=dict)


def parse_rule(words: Words, setting: Setting) -> Rule | None:
    """The rule, or None if it is for another interface."""
    return _Parser(words, setting).parse()


class _Parser:
    def __init__(self, words: Words, setting: Setting) -> None:
        self._words, self._setting = words, setting
        self._choices: list[Choice] = []
        self._unless: list[Region] = []
        self._matches: list[_Match] = []
        self._protocol: int | None = None
        self._target = _Match("")
        self._goes_to = self._elsewhere = False
        self._doubt: ChainfoldError | None = None
        self._has_refused_match = False
        self._unread: list[str] = []

    def parse(self) -> Rule | None:
        while self._words:
            self._next_option()
        if self._elsewhere:
            return None
        has_lost_target = self._doubt and not self._target.name and self._may_hide_a_target()
        parts = list(self._tests())
        try:
            effects, verdict = self._effect()
        except ChainfoldError as error:
            # The target's own options were not read either, so this is the cause to report.
            return Rule(tuple(parts), DROP, self._words.place, error)
        # A recent list that is not understood may be one that other rules read.
        has_lost_list = self._doubt and any(match.name == "recent" for match in self._matches)
        if has_lost_target or (has_lost_list and not verdict):
            verdict = DROP
        return Rule((*parts, *effects), verdict, self._words.place, self._doubt)

    def _tests(self) -> Iterator[Part]:
        """The matches in order, with those between two steps joined."""
        choices, unless = self._choices, self._unless
        for number, match in enumerate(self._matches):
            try:
                part = self._meaning(match, number)
            except ChainfoldError as error:
                self._doubt = self._doubt or error
                continue
            if isinstance(part, Test):
                choices, unless = [*choices, *part.choices], [*unless, *part.unless]
            else:
                yield from (Test(choices, tuple(unless)), part)
                choices, unless = [], []
        yield Test(choices, tuple(unless))

    def _meaning(self, match: _Match, number: int) -> Test | Ask:
        if match.name in _WHOLE_MODULES:
            setting = self._setting._replace(identity=f"{self._setting.identity}.{number}")
            return _WHOLE_MODULES[match.name].meaning(match.given, self._words, setting)
        if match.name not in PROTOCOLS:
            return Test(match.choices)
        if self._protocol not in PROTOCOLS[match.name]:
            example = "tcp" if match.name == "multiport" else match.name
            cause = f"match '{match.name}' needs its protocol"
            raise self._words.error(cause, f"add '-p {example}'")
        return Test([*match.choices, [(HAS_HEADER,)]])

    def _effect(self) -> tuple[list[Part], Verdict | None]:
        name = self._target.name
        if self._is_user_chain(name):
            return [], Jump(name, returns=not self._goes_to)
        effects, verdict = targets.effect(name, self._target.given, self._words, self._setting)
        if (name == "TCPMSS" or verdict == Reject(None)) and self._protocol != TCP:
            raise self._words.error(f"this {name} is only for TCP", "add '-p tcp'")
        if name == "TCPMSS" and self._doubt and self._setting.table != "filter":
            text = f"a firewall does not make the change of this TCPMSS rule: {self._doubt.cause}"
            self._setting.ruleset.warn(self._words.place, text)
            return [], None
        if name in ("CT", "NOTRACK") and self._doubt:  # It may be in the options, such as a zone.
            if self._setting.ruleset.tests_state:
                raise self._doubt
            return [], None
        return effects, verdict

    def _is_user_chain(self, name: str) -> bool:
        table = self._setting.table
        return name in self._setting.ruleset.tables[table] and name not in BUILT_IN[table]

    def _may_hide_a_target(self) -> bool:
        """Whether unknown words may be the target. They are harmless only as a refused match's
        options."""
        return not self._has_refused_match or any(
            word in (*targets.VERDICTS, "REJECT", *nat_targets.OPTIONS) or self._is_user_chain(word)
            for word in self._unread
        )

    def _next_option(self) -> None:
        words = self._words
        negated = bool(words.accept("!"))
        option = words.take("an option")
        option = _SHORT.get(option, option)
        if option in ("-j", "-g") and not negated:
            self._jump(words.take("a target"), option == "-g")
            return
        try:
            if negated and self._doubt:  # The '!' may be the value of an option that is not known.
                raise self._doubt
            if option in ("-i", "-o"):
                if self._on_device(option) == negated:
                    self._elsewhere = True
            else:
                self._option(option, negated or bool(self._late_not(option)))
        except ChainfoldError as error:
            self._doubt = self._doubt or error
            self._unread.append(option)
            while words and not words.peek().startswith(("-", "!")):
                self._unread.append(words.take("a value"))

    def _late_not(self, option: str) -> str:
        """Reads a `!` after its option, as iptables wrote it before 1.4.3: `-s ! 10.0.0.0/8`."""
        endings = ("port", "ports", "-type", "-flags", "-source", "-range", "--mark", "state")
        takes_value = option in ("-s", "-d", "-p") or option.endswith(endings)
        return self._words.accept("!") if takes_value else ""

    def _on_device(self, option: str) -> bool:
        inverted = bool(self._words.accept("!"))
        pattern, name = self._words.take("an interface"), self._setting.device(option)
        if not re.fullmatch(r"[^\s$`/-][^\s$`/]*", pattern):
            raise self._words.error(f"{quoted(pattern)} is not an interface", "write its name")
        if name is None and pattern != "+":
            key = "in_interface" if option == "-i" else "out_interface"
            test = quoted(f"{option} {pattern}")
            cause = f"the rule tests {test}, but the interface is not known"
            raise self._words.error(cause, f"set '{key}' to the one that this filter stands for")
        if name:
            tested = self._setting.ruleset.interfaces["in" if option == "-i" else "out"]
            tested.setdefault(pattern, self._words.place)
        wildcard = pattern.endswith("+") and (name or "").startswith(pattern[:-1])
        return (wildcard or name == pattern) != inverted

    def _option(self, option: str, negated: bool) -> None:
        words = self._words
        if negated and (option in _IDLE or option in ("-m", "-j", "-g")):
            raise words.error(f"'{option}' cannot be negated", "remove the '!'")
        if option in ("-s", "-d"):
            self._addresses(SRC if option == "-s" else DST, negated)
        elif option == "-p":
            number = words.number("a protocol", 255, names.LINUX_PROTOCOLS)
            self._protocol = None if negated else number
            self._require([(equal(PROTO, number),) if number else ()], negated)
        elif option == "-f":
            self._choices.append([(HAS_HEADER if negated else LATER,)])
        elif option == "-m":
            self._load(words.take("the name of a match"))
        elif option in _IDLE:
            for _ in range(_IDLE[option]):
                words.take(f"the value of {option}")
        else:
            self._extension(option, negated)

    def _require(self, matches: list[Match], negated: bool) -> None:
        if negated:
            self._unless += map(Region, matches)
        else:
            self._choices.append(matches)

    def _addresses(self, own: Field, negated: bool) -> None:
        texts = self._words.take("an address").split(",")
        self._require([(masked(own, *self._words.prefix(text)),) for text in texts], negated)

    def _load(self, module: str) -> None:
        self._matches.append(_Match(module))
        if module not in MODULES and module not in _WHOLE_MODULES:
            self._has_refused_match = self._has_refused_match or not self._doubt
            why, remedy = _REFUSED.get(module, _OTHER)
            cause = f"match {quoted(module)} cannot be compiled, because it {why}"
            raise self._words.error(cause, remedy)

    def _jump(self, target: str, goes_to: bool) -> None:
        if self._target.name:
            raise self._words.error("the rule has two targets", "keep one")
        if not target or (goes_to and not self._is_user_chain(target)):
            raise self._words.error(f"{quoted(target)} is not a user chain", "declare it")
        self._target, self._goes_to = _Match(target), goes_to

    def _extension(self, written: str, negated: bool) -> None:
        words = self._words
        match, option = self._owner_of(written)
        if match.name in MODULES and match is not self._target:
            match.choices += MODULES[match.name][option](words, negated)
            return
        if match is self._target and negated:
            raise words.error(f"'{option}' cannot be negated", "remove the '!'")
        if option in match.given and match.name != "policy":
            raise words.error(f"'{option}' is given twice", "keep one")
        known = self._options_of(match)
        values = [words.take(f"the value of {option}") for _ in range(known[option])]
        match.given[option] = Given(values, negated)

    def _owner_of(self, written: str) -> tuple[_Match, str]:
        """The target or the last match that has an option, or else the match that -p loads. As in
        iptables, an option may be cut short where no other starts the same way."""
        implied = [_Match(name) for name, own in PROTOCOLS.items() if own == (self._protocol,)]
        candidates = (self._target, *reversed(self._matches), *implied)
        found = [(match, written) for match in candidates if written in self._options_of(match)]
        if not found and written.startswith("--") and not self._unread:
            found = [
                (m, o) for m in candidates for o in self._options_of(m) if o.startswith(written)
            ]
            found = found if len({option for _, option in found}) == 1 else []
        if not found:
            cause = f"{quoted(written)} is not a supported option of this rule's matches"
            raise self._words.error(cause, "check the -p and -m before it, or remove the rule")
        if implied and found[0][0] is implied[0]:
            self._matches.append(implied[0])
        return found[0]

    def _options_of(self, match: _Match) -> Mapping[str, int]:
        if match is self._target:
            return targets.OPTIONS.get(match.name, {})
        if match.name in _WHOLE_MODULES:
            return _WHOLE_MODULES[match.name].options
        return _HEADER_OPTIONS.get(match.name, {})
