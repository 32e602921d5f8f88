"""What one iptables rule matches, and where it sends those packets."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from chainfold.synthesizer.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.fields import DST, PROTO, SRC, Field
from chainfold.synthesizer.filters import names
from chainfold.synthesizer.filters.iptables_matches import MODULES, PROTOCOLS
from chainfold.synthesizer.filters.regions import HAS_HEADER, LATER, Choice, Region
from chainfold.synthesizer.filters.words import Words
from chainfold.synthesizer.match import Match, equal, masked

VERDICTS = {"ACCEPT": 0, "DROP": None, "REJECT": None}
_LOGGERS = ("LOG", "NFLOG", "ULOG")

_SHORT = {
    "--source": "-s", "--src": "-s", "--destination": "-d", "--dst": "-d", "--protocol": "-p",
    "--in-interface": "-i", "--out-interface": "-o", "--fragment": "-f", "--match": "-m",
    "--jump": "-j", "--goto": "-g", "--set-counters": "-c", "--ipv4": "-4",
}  # fmt: skip
# Options that change no packet's fate, with how many arguments each takes.
_IDLE = {
    "-c": 2, "-4": 0, "--reject-with": 1, "--log-prefix": 1, "--log-level": 1, "--log-uid": 0,
    "--log-tcp-sequence": 0, "--log-tcp-options": 0, "--log-ip-options": 0, "--log-macdecode": 0,
    **{f"--nflog-{name}": 1 for name in ("group", "prefix", "range", "size", "threshold")},
    **{f"--ulog-{name}": 1 for name in ("nlgroup", "prefix", "cprange", "qthreshold")},
}  # fmt: skip
_STATEFUL = (
    "keeps state for each connection",
    "admit replies with '-p tcp ! --syn', or put a NAPT in the chain",
)
_RATE = ("depends on earlier packets", "remove the match, or the rule")
_REFUSED = {
    **dict.fromkeys(("conntrack", "state", "connmark", "connbytes", "helper"), _STATEFUL),
    **dict.fromkeys(("limit", "hashlimit", "connlimit", "recent", "quota", "statistic"), _RATE),
    "set": ("reads an ipset, which is not in this file", "write its members as rules"),
    "addrtype": ("reads the host's routes", "name the addresses with -s or -d"),
    "time": ("depends on the time of day", "remove it, and compile a chain for each period"),
}
_OTHER = ("is not among the supported matches", f"use only {', '.join(MODULES)}")


class ParsedRule(NamedTuple):
    choices: list[Choice]  # A packet passes all of these,
    unless: tuple[Region, ...]  # and lies in none of these.
    target: str  # One of VERDICTS, RETURN, or a user chain.
    goes_to: bool
    place: Place


def parse_rule(
    words: Words, user_chains: Container[str], devices: Mapping[str, str | None]
) -> ParsedRule | None:
    """None if it decides nothing: it only counts or logs, or is for another interface."""
    return _Rule(words, user_chains, devices).parse()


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
        self._goes_to = self._limited = False

    def parse(self) -> ParsedRule | None:
        words = self._words
        while words:
            negated = bool(words.accept("!"))
            option = words.take("an option")
            option = _SHORT.get(option, option)
            if option not in ("-i", "-o"):
                self._option(
                    option, negated or bool(option != "--comment" and self._late_not(option))
                )
            elif self._on_device(option) == negated:
                return None
        for module in self._modules:
            if module in PROTOCOLS:
                if self._protocol not in PROTOCOLS[module]:
                    example = "tcp" if module == "multiport" else module
                    raise words.error(f"match '{module}' needs its protocol", f"add '-p {example}'")
                self._choices.append([(HAS_HEADER,)])
        if not self._target or self._target in _LOGGERS:
            return None
        if self._limited:
            raise self._refusal("limit")
        unless = tuple(self._unless)
        return ParsedRule(self._choices, unless, self._target, self._goes_to, words.place)

    def _late_not(self, option: str) -> str:
        """Before 1.4.3, iptables wrote `-s ! 10.0.0.0/8`."""
        takes_value = option in ("-s", "-d", "-p") or option.endswith(("port", "ports", "-type"))
        return self._words.accept("!") if takes_value else ""

    def _on_device(self, option: str) -> bool:
        inverted = bool(self._words.accept("!"))
        pattern, name = self._words.take("an interface"), self._devices[option]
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
        elif option in ("-j", "-g"):
            self._jump(words.take("a target"), option == "-g")
        elif option in _IDLE or (self._limited and option in ("--limit", "--limit-burst")):
            for _ in range(_IDLE.get(option, 1)):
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
        if module == "limit":  # Harmless if all that it limits is a log.
            self._limited = True
        elif module in MODULES:
            self._modules.append(module)
        else:
            raise self._refusal(module)

    def _refusal(self, module: str) -> ChainfoldError:
        why, remedy = _REFUSED.get(module, _OTHER)
        cause = f"match {quoted(module)} cannot be compiled, because it {why}"
        return self._words.error(cause, remedy)

    def _jump(self, target: str, goes_to: bool) -> None:
        if self._target:
            raise self._words.error("the rule has two targets", "keep one")
        built_in = target in (*VERDICTS, *_LOGGERS, "RETURN")
        if target not in self._user_chains and (goes_to or not built_in):
            cause = f"{quoted(target)} is neither a user chain nor a target that can be compiled"
            remedy = "declare the chain, or use -j with ACCEPT, DROP, REJECT, RETURN or LOG"
            raise self._words.error(cause, remedy)
        self._target, self._goes_to = target, goes_to

    def _extension(self, option: str, negated: bool) -> None:
        """An option of the last match that has it, or of the one that -p loads by itself."""
        implied = [name for name, numbers in PROTOCOLS.items() if numbers == (self._protocol,)]
        for module in (*reversed(self._modules), *implied):
            if option in MODULES[module]:
                self._modules += [module] * (module not in self._modules)
                self._choices += MODULES[module][option](self._words, negated)
                return
        cause = f"{quoted(option)} is not a supported option of this rule's matches"
        raise self._words.error(cause, "check the -p and -m before it, or remove the rule")
