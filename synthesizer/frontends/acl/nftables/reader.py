"""Makes one filter of the base chains that netfilter takes a packet through, in all tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.netfilter.checks import each_key_once
from chainfold.synthesizer.frontends.acl.netfilter.expand import expand
from chainfold.synthesizer.frontends.acl.netfilter.host import Host
from chainfold.synthesizer.frontends.acl.netfilter.interfaces import (
    Tested,
    none_tested,
    unnamed_interfaces,
)
from chainfold.synthesizer.frontends.acl.netfilter.nat import (
    Translating,
    rules_in,
    tested,
    with_translations,
)
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    ACCEPT,
    Accept,
    BaseChain,
    Jump,
    Return,
    Rule,
)
from chainfold.synthesizer.frontends.acl.nftables.commands import read_tables
from chainfold.synthesizer.frontends.acl.nftables.rules import Chains
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Chain, Setting, Table
from chainfold.synthesizer.frontends.acl.nftables.sizes import check_sets
from chainfold.synthesizer.frontends.acl.stages import Filter
from chainfold.synthesizer.frontends.acl.words import listed
from chainfold.synthesizer.model.fields import SPORT, SRC

# For each hook that a filter can stand for, the hooks that its packets pass.
_WAYS = {
    "forward": ("ingress", "prerouting", "forward", "postrouting", "egress"),
    "input": ("ingress", "prerouting", "input"),
    "output": ("output", "postrouting", "egress"),
}
# The priorities at which Linux tracks connections, and translates destinations and sources.
_TRACKING, _DESTINATION_NAT, _SOURCE_NAT = -200, -100, 100


def read(text: str, whole: Place, hook: str | None, host: Host) -> Filter:
    problems = Problems()
    tables = read_tables(text, whole, problems)
    is_damaged = bool(problems)
    way = _way(tables, _start(hook, whole), host, problems, is_ipv6=False)
    try:
        _check_start(tables, way, hook, whole)
    except ChainfoldError:
        if is_damaged:  # A line that was not understood is the likelier cause.
            problems.check()
        raise
    warnings = way[0].setting.warnings
    for table in tables:
        if table.family == "bridge" and any(chain.hook for chain in table.chains.values()):
            warnings[table.place, "this table is not read, since it is for bridged frames"] = None
    for chains in way:
        if chains.setting.base.kind == "nat" and (place := _first_denial(chains, is_sure=True)):
            cause = "a nat chain sees only a connection's first packet, and cannot filter"
            problems.add(ChainfoldError(place, cause, "move this to a chain of type filter"))
    _check_after_source_nat(way, problems)
    try:
        rules = _filter(way)
    except ChainfoldError as error:
        for each in each_key_once(error):
            problems.add(each)
    problems.check()
    in_file = partial(_interfaces_named, tables, way[0].setting)
    unnamed = unnamed_interfaces(host, way[0].setting.interfaces, in_file, "*")
    return replace(rules, warnings=tuple(sorted([*warnings, *unnamed])))


def _interfaces_named(tables: Sequence[Table], first: Setting, side: str) -> list[str]:
    """What any chain or rule compares with the interface on the side "in" or "out"."""
    found, keys = none_tested(), (f"{side[0]}if", f"{side[0]}ifname")
    for table in tables:
        for chain in table.chains.values():
            _note_devices(chain, found)
            setting = Setting(table, chain, "forward", first.host, {}, False, found, True)
            rows = [rule for rule in chain.rules if any(token.text in keys for token in rule[0])]
            Chains(setting).parse(chain.name, rows)
    return list(found[side])


def _note_devices(chain: Chain, tested: Tested) -> None:
    for device in chain.devices:
        tested["out" if chain.hook == "egress" else "in"].setdefault(device, chain.place)


def _filter(way: list[Chains]) -> Filter:
    chains: list[BaseChain] = []
    nat: dict[bool, int] = {}  # The place in `chains` of the one for sources, and for destinations.
    arrival = 0
    for (hook, kind), group in groupby(way, lambda c: (c.setting.base.hook, c.setting.base.kind)):
        own = list(group)
        is_first_hook = hook in ("ingress", "prerouting", "output")
        if kind == "nat":
            nat[not is_first_hook] = len(chains)
            chains.append(_in_turn([_base_chain(each) for each in own]))
        else:
            chains += map(_base_chain, own)
            arrival += sum(_is_before(_DESTINATION_NAT, each.setting.base) for each in own)
    path, destination, source = way[0].setting.start.upper(), nat.get(False), nat.get(True)
    return with_translations(
        expand(chains), chains, path, arrival=arrival, destination=destination, source=source
    )


def _check_after_source_nat(way: list[Chains], problems: Problems) -> None:
    """A firewall translates the source after all of its rules, so none can test the new one."""
    is_translated = False
    for chains in way:
        base = chains.setting.base
        if base.kind == "nat" and base.hook in ("postrouting", "input"):
            is_translated |= any(
                isinstance(r.verdict, Translating) for r in rules_in(_base_chain(chains))
            )
        elif is_translated and base.kind != "nat" and _first_denial(chains, is_sure=False):
            for rule in rules_in(_base_chain(chains)):
                if rule.verdict and any(
                    f in (SRC, SPORT) or f.address is SRC for f in tested(rule)
                ):
                    cause = "this rule tests the source after a nat chain has translated it"
                    remedy = "give its chain a priority below srcnat, and test the original source"
                    problems.add(ChainfoldError(rule.place, cause, remedy))


def _in_turn(chains: list[BaseChain]) -> BaseChain:
    """One chain for the nat chains of a hook. A packet meets each until one translates it."""
    if len(chains) == 1:
        return chains[0]

    def rules_of(name: str) -> list[Rule]:
        """The chain "N" is all from the Nth on, and "N NAME" is a chain of the Nth's table."""
        digits, _, own = name.partition(" ")
        number, place = int(digits), chains[0].place
        onward = Jump(str(number + 1))
        if number == len(chains):
            return [Rule((), ACCEPT, place)]
        if not own:
            return [Rule((), to, place) for to in (Jump(f"{number} {chains[number].name}"), onward)]
        found = []
        for rule in chains[number].rules_of(own):
            if isinstance(to := rule.verdict, Jump):
                to = Jump(f"{number} {to.chain}", to.returns)
            found.append(rule._replace(verdict=onward if to == ACCEPT else to))
        return found

    return chains[0]._replace(name="0", rules_of=rules_of)


def ipv6_filter(text: str, whole: Place, hook: str | None, host: Host) -> Place | None:
    """The first rule or policy that may drop an IPv6 packet on the same way."""
    problems = Problems()
    tables = read_tables(text, whole, problems)
    problems.check()
    way = _way(tables, _start(hook, whole), host, problems, is_ipv6=True)
    filtering = (chains for chains in way if chains.setting.base.kind != "nat")
    return next(filter(None, (_first_denial(chains, is_sure=False) for chains in filtering)), None)


def _start(hook: str | None, whole: Place) -> str:
    if (start := (hook or "forward").lower()) not in _WAYS:
        cause = f"{quoted(start)} is not a hook that a firewall can stand for"
        raise ChainfoldError(whole, cause, f"set 'chain' to one of {listed(_WAYS)}")
    return start


def _check_start(tables: list[Table], way: list[Chains], hook: str | None, whole: Place) -> None:
    """A file with no chain at the default hook was likely written for another."""
    if way and (hook or any(chains.setting.base.hook == "forward" for chains in way)):
        return
    own = [table for table in tables if table.family in ("ip", "inet") and not table.is_dormant]
    hooks = {chain.hook for table in own for chain in table.chains.values()}
    others = [start for start in _WAYS if start in hooks] or ["forward"] * bool(way)
    if not others:
        cause = "no base chain here filters IPv4"
        raise ChainfoldError(whole, cause, "give a table of family ip or inet, with a hook")
    cause = f"no IPv4 chain here has the hook {(hook or 'forward').lower()}"
    raise ChainfoldError(whole, cause, f"set 'chain' to {' or '.join(others)}")


def _way(
    tables: Sequence[Table], start: str, host: Host, problems: Problems, is_ipv6: bool
) -> list[Chains]:
    """The base chains in the order in which a packet meets them."""
    families, hooks = ("ip6" if is_ipv6 else "ip", "inet", "netdev"), _WAYS[start]
    warnings: dict[tuple[Place, str], None] = {}
    interfaces = none_tested()
    settings = [
        Setting(table, chain, start, host, warnings, is_ipv6, interfaces)
        for table in tables
        if table.family in families and not table.is_dormant
        for chain in table.chains.values()
        if chain.hook in hooks
    ]
    settings.sort(key=lambda each: (hooks.index(each.base.hook), *_rank(each.base)))
    met = [each for each in settings if _is_on_the_device(each, problems)]
    for each in met:
        check_sets(each)
    return list(map(Chains, met))


def _rank(chain: Chain) -> tuple[int, bool, int, int]:
    """Linux runs all nat chains at the priority of its own NAT. Of equals, the newest comes first."""
    of_nat = _DESTINATION_NAT if chain.hook in ("prerouting", "output") else _SOURCE_NAT
    is_nat = chain.kind == "nat"
    return of_nat if is_nat else chain.priority, not is_nat, chain.priority, -chain.serial


def _is_before(priority: int, chain: Chain) -> bool:
    """Whether packets meet the chain before what Linux does at `priority` as they first come."""
    is_early = chain.hook in ("prerouting", "output") and _rank(chain)[0] < priority
    return is_early or chain.hook == "ingress"


def _is_on_the_device(setting: Setting, problems: Problems) -> bool:
    chain = setting.base
    if chain.hook not in ("ingress", "egress"):
        return True
    name = setting.interface(chain.hook == "ingress")
    _note_devices(chain, setting.interfaces)
    if name is None and set(chain.devices) - {"lo"}:
        key = "in_interface" if chain.hook == "ingress" else "out_interface"
        cause = f"this chain is only for {listed(chain.devices)}"
        problems.add(ChainfoldError(chain.place, cause, f"set '{key}' to the packets' interface"))
    patterns = tuple(device[:-1] for device in chain.devices if device.endswith("*"))
    return name is not None and (name in chain.devices or name.startswith(patterns))


def _base_chain(chains: Chains) -> BaseChain:
    chain, start = chains.setting.base, chains.setting.start
    return BaseChain(
        chain.name,
        chains.rules_of,
        chain.accepts,
        chain.place,
        before_routing=start == "forward" and chain.hook in ("ingress", "prerouting"),
        before_tracking=_is_before(_TRACKING, chain),
        translates=chain.kind == "nat",
    )


def _first_denial(chains: Chains, is_sure: bool) -> Place | None:
    """With `is_sure`, a rule that is not understood does not count."""
    if not chains.setting.base.accepts:
        return chains.setting.base.place
    for rule in rules_in(_base_chain(chains)):
        denies = rule.verdict and not isinstance(rule.verdict, Accept | Jump | Return)
        if denies and not (is_sure and rule.doubt):
            return rule.place
    return None
