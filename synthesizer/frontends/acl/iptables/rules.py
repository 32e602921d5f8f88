"""What one iptables rule matches, and where it sends those packets.

A match that cannot be compiled is not refused here, since the rule may turn out to decide nothing.
It is left out, which can only widen the rule, and the error is kept as the rule's `doubt`.
"""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.iptables.matches import MODULES, PROTOCOLS
from chainfold.synthesizer.frontends.acl.regions import HAS_HEADER, LATER, Choice, Region
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model.fields import DSCP, DST, ECN, PROTO, SRC, TOTAL_LENGTH, TTL, Field
from chainfold.synthesizer.model.filter_steps import Reject
from chainfold.synthesizer.model.match import Match, equal, masked

VERDICTS = {"ACCEPT": 0, "DROP": None, "REJECT": None}
# Targets that change a packet and let it go on, with the fields that they change and a rule can test.
REWRITES: dict[str, tuple[Field, ...]] = {
    "DSCP": (DSCP,), "TOS": (DSCP, ECN), "ECN": (ECN,), "TTL": (TTL,), "TCPMSS": (TOTAL_LENGTH,),
    "TCPOPTSTRIP": (), "CHECKSUM": (),
}  # fmt: skip
# Targets that let a packet go on unchanged. They log or copy it, or make a note that only a refused
# match could read.
_OBSERVERS = (
    "LOG", "NFLOG", "ULOG", "TRACE", "AUDIT", "TEE", "MARK", "CONNMARK", "HMARK", "SECMARK",
    "CONNSECMARK", "CLASSIFY", "CT", "NOTRACK", "SET", "RATEEST", "IDLETIMER", "LED",
)  # fmt: skip
_DESTINATION_NAT = ("DNAT", "REDIRECT", "NETMAP")

_ANSWERS = {
    "icmp-net-unreachable": 0, "icmp-host-unreachable": 1, "icmp-proto-unreachable": 2,
    "icmp-port-unreachable": 3, "icmp-net-prohibited": 9, "icmp-host-prohibited": 10,
    "icmp-admin-prohibited": 13, "tcp-reset": None,
}  # fmt: skip
_SHORT = {
    "--source": "-s", "--src": "-s", "--destination": "-d", "--dst": "-d", "--protocol": "-p",
    "--in-interface": "-i", "--out-interface": "-o", "--fragment": "-f", "--match": "-m",
    "--jump": "-j", "--goto": "-g", "--set-counters": "-c", "--ipv4": "-4",
}  # fmt: skip
# Options that change no verdict, with how many arguments each takes.
_IDLE = {
    "-c": 2, "-4": 0, "--log-prefix": 1, "--log-level": 1, "--log-uid": 0,
    "--log-tcp-sequence": 0, "--log-tcp-options": 0, "--log-ip-options": 0, "--log-macdecode": 0,
    **{f"--nflog-{name}": 1 for name in ("group", "prefix", "range", "size", "threshold")},
    **{f"--ulog-{name}": 1 for name in ("nlgroup", "prefix", "cprange", "qthreshold")},
}  # fmt: skip
_STATEFUL = (
    "reads more of a connection than its state",
    "use '-m conntrack --ctstate'",
)
_RATE = ("depends on earlier packets", "remove the match, or the rule")
_REFUSED = {
    **dict.fromkeys(("connmark", "connbytes", "helper"), _STATEFUL),
    **dict.fromkeys(("limit", "hashlimit", "connlimit", "recent", "quota", "statistic"), _RATE),
    "set": ("reads an ipset, which is not in this file", "write its members as rules"),
    "addrtype": ("reads the host's routes", "name the addresses with -s or -d"),
    "rpfilter": ("reads the host's routes", "name each interface's sources with -i and -s"),
    "time": ("depends on the time of day", "remove it, and compile a chain for each period"),
}
_OTHER = ("is not among the supported matches", f"use only {', '.join(MODULES)}")


class ParsedRule(NamedTuple):
    choices: list[Choice]  # A packet passes all of these,
    unless: tuple[Region, ...]  # and lies in none of these.
    target: str
    goes_to: bool
    place: Place
    doubt: ChainfoldError | None
    answer: Reject


def parse_rule(
    words: Words, user_chains: Container[str], devices: Mapping[str, str | None]
) -> ParsedRule | None:
    """The rule, or None if it only counts or logs, or is for another interface."""
    return _Rule(words, user_chains, devices).parse()


def refused_target(rule: ParsedRule) -> ChainfoldError:
    if rule.target in _DESTINATION_NAT:
        cause = f"'{rule.target}' changes the destination that the filter table then tests"
        remedy = "remove the rule, and translate before the firewall, as with a napt's 'forwards'"
    elif rule.target in REWRITES:
        cause = f"'{rule.target}' changes packets, and a firewall only passes or drops them"
        remedy = "remove the rule"
    else:
        cause = f"{quoted(rule.target)} is neither a user chain nor a target that can be compiled"
        remedy = "declare the chain, or use -j with ACCEPT, DROP, REJECT, RETURN or LOG"
    return ChainfoldError(rule.place, cause, remedy)


class _Rule:
    def __init__(
        self, words: Words, user_chains: Container[str], devices: Mapping[str, str | None]
    ) -> None:
        self._words, self._user_chains, self._devices = words, user_chains, devices
        self._choices: list[Choice] = []
        self._unless: list[Region] = []
        self._modules: list[str] = []
        self._protocol: int | None = None
        self._target = ""
        self._answer = Reject(3)
        self._goes_to = self._elsewhere = False
        self._doubt: ChainfoldError | None = None
        self._has_refused_match = False
        self._unread: list[str] = []

    def parse(self) -> ParsedRule | None:
        words = self._words
        while words:
            self._next_option()
        for module in self._modules:
            if module in PROTOCOLS and self._protocol in PROTOCOLS[module]:
                self._choices.append([(HAS_HEADER,)])
            elif module in PROTOCOLS:
                example = "tcp" if module == "multiport" else module
                error = words.error(f"match '{module}' needs its protocol", f"add '-p {example}'")
                self._doubt = self._doubt or error
        observes = self._target in _OBSERVERS and self._target not in self._user_chains
        if self._elsewhere or observes:
            return None
        if not self._target:
            if self._doubt and self._may_have_lost_its_target():
                raise self._doubt
            return None
        unless, target = tuple(self._unless), self._target
        return ParsedRule(
            self._choices, unless, target, self._goes_to, words.place, self._doubt, self._answer
        )

    def _may_have_lost_its_target(self) -> bool:
        """Whether unknown words may hide the target. They are harmless only as a refused match's
        options."""
        return not self._has_refused_match or any(
            word in (*VERDICTS, *_DESTINATION_NAT, "RETURN") or word in self._user_chains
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
        takes_value = option in ("-s", "-d", "-p") or option.endswith(("port", "ports", "-type"))
        return self._words.accept("!") if takes_value else ""

    def _on_device(self, option: str) -> bool:
        inverted = bool(self._words.accept("!"))
        pattern, name = self._words.take("an interface"), self._devices[option]
        if not re.fullmatch(r"[^\s$`/-][^\s$`/]*", pattern):
            raise self._words.error(f"{quoted(pattern)} is not an interface", "write its name")
        if name is None and pattern != "+":
            setting = "in_interface" if option == "-i" else "out_interface"
            cause = (
                f"the rule tests {quoted(f'{option} {pattern}')}, but the interface is not known"
            )
            raise self._words.error(
                cause, f"set '{setting}' to the one that this filter stands for"
            )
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
        elif option == "--reject-with":
            if (name := words.take("an answer")) not in _ANSWERS:
                raise words.error(f"{quoted(name)} is no answer", f"use {', '.join(_ANSWERS)}")
            self._answer = Reject(_ANSWERS[name])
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

    def _addresses(self, field: Field, negated: bool) -> None:
        texts = self._words.take("an address").split(",")
        self._require([(masked(field, *self._words.prefix(text)),) for text in texts], negated)

    def _load(self, module: str) -> None:
        if module not in MODULES:
            self._has_refused_match = self._has_refused_match or not self._doubt
            why, remedy = _REFUSED.get(module, _OTHER)
            cause = f"match {quoted(module)} cannot be compiled, because it {why}"
            raise self._words.error(cause, remedy)
        self._modules.append(module)

    def _jump(self, target: str, goes_to: bool) -> None:
        if self._target:
            raise self._words.error("the rule has two targets", "keep one")
        if not target or (goes_to and target not in self._user_chains):
            raise self._words.error(f"{quoted(target)} is not a user chain", "declare it")
        self._target, self._goes_to = target, goes_to

    def _extension(self, option: str, negated: bool) -> None:
        """Reads an option of the last match module that has it, or of the one that -p loads."""
        implied = [name for name, numbers in PROTOCOLS.items() if numbers == (self._protocol,)]
        for module in (*reversed(self._modules), *implied):
            if option in MODULES[module]:
                if module not in self._modules:
                    self._modules.append(module)
                self._choices += MODULES[module][option](self._words, negated)
                return
        cause = f"{quoted(option)} is not a supported option of this rule's matches"
        raise self._words.error(cause, "check the -p and -m before it, or remove the rule")
