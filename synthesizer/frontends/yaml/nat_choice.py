"""A firewall's `nat` key: which of a file's translations it makes, and what each means for a bump in
the wire, which has no host of its own to deliver packets to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, Problems
from chainfold.synthesizer.frontends.acl.regions import Region, intersect, test, within
from chainfold.synthesizer.frontends.acl.stages import Filter
from chainfold.synthesizer.frontends.acl.translations import Translate, TranslationRule
from chainfold.synthesizer.frontends.yaml.building import Request
from chainfold.synthesizer.model.chain import NO_LINE
from chainfold.synthesizer.model.fields import DPORT, DST, ICMP, PROTO, TCP, UDP
from chainfold.synthesizer.model.match import between

MAX_ADDRESSES = 256  # That one rule translates to.
_LOOPBACK = 127
_OR_IGNORE = "or set the firewall's 'nat' to ignore"


class Untranslated(Enum):
    EXEMPT = "exempt"
    DIVERTED = "diverted"  # The translation takes the connection off the filter's path.


class NatRule(NamedTuple):
    region: Region
    to: Translate | Untranslated  # A `Translate` names its addresses, and is not `to_own`.
    place: Place


@dataclass
class Chosen:
    """The translations of one direction."""

    destination: list[NatRule] = field(default_factory=list)
    source: list[NatRule] = field(default_factory=list)
    forwards: bool = True  # Whether its packets cross the file's host, and so are not for it.
    warnings: list[tuple[Place, str]] = field(default_factory=list)


def choose(request: Request, rules: Filter | None, address: int, is_strict: bool) -> Chosen:
    """`address` is the firewall's own, or 0. Unless it `is_strict`, sources may be given up."""
    mode = request.settings.text_of("nat") or "auto"
    if not rules or mode == "ignore":
        return Chosen()
    given, chosen = rules.translations, Chosen(forwards=rules.translations.path == "FORWARD")
    problems = Problems()
    with problems.noting():
        if given.destination.problem:
            raise given.destination.problem
        found = [
            _destination(rule, given.path, address, chosen) for rule in given.destination.rules
        ]
        chosen.destination = _checked(request, list(_exempting_unchanged(found)))
    if mode == "apply" or not _has_own_nat(request):
        try:
            if given.source.problem:
                raise given.source.problem
            found = [_source(rule, given.path, address) for rule in given.source.rules]
            chosen.source = _checked(request, found)
        except ChainfoldError as error:
            if is_strict:
                problems.add(error)
            else:
                leave_sources(chosen, error)
    problems.check()
    return chosen


def leave_sources(chosen: Chosen, why: ChainfoldError) -> None:
    """Gives up the translation of sources, with a warning."""
    chosen.source = []
    text = f"sources are not translated, because {why.cause}; {why.remedy}"
    chosen.warnings.append((why.place or NO_LINE, text))


def targets_on_both_sides(outbound: Chosen, inbound: Chosen) -> Iterator[tuple[Place, str]]:
    """Linux routes a packet after DNAT, and may send it back where it came from. A firewall cannot."""
    inner = {rule.to.addresses for rule in inbound.destination if isinstance(rule.to, Translate)}
    for _, to, place in outbound.destination:
        if isinstance(to, Translate) and to.addresses and to.addresses in inner:
            text = (
                f"both directions translate to {IPv4Address(to.addresses[0])}, but it lies on one side"
                " and a firewall turns no packet back; limit the rule to the interface of the other side"
            )
            yield place, text


def _has_own_nat(request: Request) -> bool:
    functions = request.root["functions"].members.values()
    return any("napt" in function or "carrier_nat" in function for function in functions)


def _destination(rule: TranslationRule, path: str, address: int, chosen: Chosen) -> NatRule:
    region, to, place = rule
    if to is None:
        return NatRule(region, Untranslated.EXEMPT, place)
    own = (address, address) if address else None
    if path != "INPUT":
        is_local = to.addresses and (to.addresses == own or to.addresses[0] >> 24 == _LOOPBACK)
        if not to.to_own and not is_local:
            return NatRule(region, to, place)
        text = "this rule hands connections to the host itself, so the firewall drops them"
        chosen.warnings.append((place, text))
        return NatRule(region, Untranslated.DIVERTED, place)
    if to.to_own:
        to = replace(to, addresses=own, to_own=False)
    if to.addresses not in (None, own):
        if not own:
            text = (
                "these connections go to another host, so the firewall drops them; if that is the"
                " host's own address, give it as the firewall's 'address'"
            )
            chosen.warnings.append((place, text))
        return NatRule(region, Untranslated.DIVERTED, place)
    return NatRule(region, to if to.addresses or to.ports else Untranslated.EXEMPT, place)


def _exempting_unchanged(rules: Sequence[NatRule]) -> Iterator[NatRule]:
    """To Linux, a connection that already has its new destination is not in the state DNAT."""
    for rule in rules:
        if isinstance(to := rule.to, Translate):
            low, high = to.addresses or (0, DST.full)
            ports = test(between(DPORT, *to.ports)) if to.ports else ()
            keeps_address = low == high or to.keeps_host or not to.addresses
            for match in within(DST, [(low, high)]) if keeps_address else ():
                if unchanged := intersect(rule.region, Region((*match, *ports))):
                    yield NatRule(unchanged, Untranslated.EXEMPT, rule.place)
        yield rule


def _source(rule: TranslationRule, path: str, address: int) -> NatRule:
    region, to, place = rule
    if to is None or (to.to_own and path == "OUTPUT"):  # The host's packets have its address.
        return NatRule(region, Untranslated.EXEMPT, place)
    if to.to_own:
        if not address:
            cause = "this rule masquerades, and the firewall's own address is not known"
            raise ChainfoldError(place, cause, f"give it as the firewall's 'address', {_OR_IGNORE}")
        to = replace(to, addresses=(address, address), to_own=False)
    return NatRule(region, to, place)


def _checked(request: Request, rules: Sequence[NatRule]) -> list[NatRule]:
    """The rules, without the exemptions at their end, which change nothing."""
    problems, kept = Problems(), list(rules)
    while kept and kept[-1].to is Untranslated.EXEMPT:
        kept.pop()
    for region, to, place in kept:
        if not isinstance(to, Translate):
            continue
        low, high = to.addresses or (1, 1)
        protocol = next((c for c in region.match if c.field is PROTO), None)
        if high - low >= MAX_ADDRESSES:
            cause = f"this rule translates to over {MAX_ADDRESSES} addresses"
            problems.add(ChainfoldError(place, cause, f"split it, {_OR_IGNORE}"))
        elif not low:
            cause = "this rule translates to 0.0.0.0"
            problems.add(ChainfoldError(place, cause, "name a host's address"))
        elif to.ports and protocol and not any(map(protocol.holds, (TCP, UDP, ICMP))):
            cause = "only the ports of TCP and UDP can be translated"
            problems.add(
                ChainfoldError(place, cause, f"give the rule only an address, {_OR_IGNORE}")
            )
    if kept and request.settings.each("exits"):
        cause = "a firewall with 'exits' cannot translate"
        problems.add(ChainfoldError(kept[-1].place, cause, f"use two firewalls, {_OR_IGNORE}"))
    problems.check()
    return kept
