"""The targets of the nat table: SNAT, MASQUERADE, DNAT, REDIRECT and NETMAP."""

import re
from collections.abc import Mapping

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.acl.iptables.setting import Given, Setting
from chainfold.synthesizer.frontends.acl.netfilter.nat import Translating
from chainfold.synthesizer.frontends.acl.regions import Interval
from chainfold.synthesizer.frontends.acl.translations import Translate
from chainfold.synthesizer.frontends.acl.words import FULL, Words

_FLAGS = {"--random": 0, "--random-fully": 0, "--persistent": 0}
# Each target's options, with how many values each takes. The first says what to translate to.
OPTIONS: dict[str, dict[str, int]] = {
    "SNAT": {"--to-source": 1, **_FLAGS},
    "DNAT": {"--to-destination": 1, **_FLAGS},
    "MASQUERADE": {"--to-ports": 1, **_FLAGS},
    "REDIRECT": {"--to-ports": 1, **_FLAGS},
    "NETMAP": {"--to": 1},
}
_HOOKS = {
    "SNAT": ("INPUT", "POSTROUTING"),
    "MASQUERADE": ("POSTROUTING",),
    "DNAT": ("PREROUTING", "OUTPUT"),
    "REDIRECT": ("PREROUTING", "OUTPUT"),
    "NETMAP": ("PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"),
}
_ENDPOINT = re.compile(r"(?:(?P<first>[^-:]+)(?:-(?P<last>[^-:]+))?)?(?::(?P<ports>.+))?")


def translating(
    target: str, given: Mapping[str, Given], words: Words, setting: Setting
) -> Translating:
    """A value that cannot be read is kept as an error, for a firewall that makes the translation."""
    if setting.table != "nat" or setting.hook not in _HOOKS[target]:
        where = " or ".join(_HOOKS[target])
        raise words.error(f"{target} works only in the nat table's {where}", "move the rule there")
    try:
        return Translating(to=_translate(target, given, words))
    except ChainfoldError as error:
        return Translating(to=error)


def _translate(target: str, given: Mapping[str, Given], words: Words) -> Translate:
    option = next(iter(OPTIONS[target]))
    text = given[option].value if option in given else ""
    at_random = "--random" in given or "--random-fully" in given
    if option == "--to-ports":
        ports = _ports(text, words) if text else None
        return Translate(ports=ports, to_own=True, random_port=at_random)
    if not text:
        raise words.error(f"{target} does not say what to translate to", f"add '{option}'")
    if target == "NETMAP":
        address, mask = words.prefix(text)
        if (hosts := FULL ^ mask) & (hosts + 1):
            raise words.error(f"{quoted(text)} is not a prefix", "write ADDRESS/LENGTH")
        return Translate((address & mask, address | hosts), keeps_host=True)
    if not (found := _ENDPOINT.fullmatch(text)):
        cause = f"{quoted(text)} is not an address or a port to translate to"
        raise words.error(cause, "write ADDRESS[-ADDRESS][:PORT[-PORT]]")
    addresses = None
    if found["first"]:
        ends = (_address(each, words) for each in (found["first"], found["last"] or found["first"]))
        addresses = _ordered(*ends, text=text, words=words)
    ports = _ports(found["ports"], words) if found["ports"] else None
    return Translate(addresses, ports, random_port=at_random)


def _address(text: str, words: Words) -> int:
    address, mask = words.prefix(text)
    if mask != FULL:
        raise words.error(f"{quoted(text)} is not one address", "write FIRST-LAST, or use NETMAP")
    return address


def _ports(text: str, words: Words) -> Interval:
    if "/" in text:
        cause = f"{quoted(text)} shifts a range of ports, which cannot be compiled"
        raise words.error(cause, "write a rule for each port")
    first, dash, last = text.partition("-")
    low, high = (
        words.number("a port", 0xFFFF, word=each) for each in (first, last if dash else first)
    )
    if not low:
        raise words.error("port 0 cannot be translated to", "start at port 1")
    return _ordered(low, high, text=text, words=words)


def _ordered(low: int, high: int, *, text: str, words: Words) -> Interval:
    if low > high:
        raise words.error(f"the range {quoted(text)} runs backwards", "write its lower end first")
    return low, high
