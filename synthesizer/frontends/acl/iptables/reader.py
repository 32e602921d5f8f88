"""Makes one filter of all the chains that netfilter takes a packet through.

A packet passes only if every table accepts it. So the result is the drops of the other tables,
followed by the rules of the filter table. That holds as long as all rules see the same packet: a
rule that rewrites a field is refused if a later one tests that field.
"""

from collections.abc import Iterable, Iterator, Mapping

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.iptables.chains import Access, Flattener
from chainfold.synthesizer.frontends.acl.iptables.rules import REWRITES, parse_rule
from chainfold.synthesizer.frontends.acl.iptables.table import BUILT_IN, Table, build_tables
from chainfold.synthesizer.frontends.acl.iptables.text import GIVE_A_DUMP, commands
from chainfold.synthesizer.frontends.acl.regions import FilterRule, check_size
from chainfold.synthesizer.frontends.acl.words import Line, Words
from chainfold.synthesizer.model.fields import TTL, Field

# For each chain of the filter table, the hooks that its packets pass.
_HOOKS = {
    "INPUT": ("PREROUTING", "INPUT"),
    "FORWARD": ("PREROUTING", "FORWARD", "POSTROUTING"),
    "OUTPUT": ("OUTPUT", "POSTROUTING"),
}
# The order of the tables at each hook.
_TABLES = {
    "PREROUTING": ("raw", "mangle", "nat"),
    "INPUT": ("mangle", "filter", "security", "nat"),
    "FORWARD": ("mangle", "filter", "security"),
    "OUTPUT": ("raw", "mangle", "nat", "filter", "security"),
    "POSTROUTING": ("mangle", "nat"),
}


def read(
    lines: Iterable[Line], whole: Place, name: str, devices: Mapping[str, str | None]
) -> list[FilterRule]:
    given = list(commands(lines))
    tables, start = build_tables(given, whole, ipv6=False), name.upper()
    if "filter" not in tables:
        if place := next((command.place for command in given if command.ipv6), None):
            raise ChainfoldError(place, "these are IPv6 rules", GIVE_A_DUMP)
        raise ChainfoldError(whole, "there is no filter table here", GIVE_A_DUMP)
    if start not in _HOOKS:
        cause = f"{quoted(name)} is not a built-in chain"
        raise ChainfoldError(whole, cause, f"set 'chain' to one of {', '.join(_HOOKS)}")
    if not tables["filter"][start].place.line and not tables["filter"][start].rules:
        cause = f"the filter table says nothing of chain {start}"
        raise ChainfoldError(whole, cause, "set 'chain' to the built-in chain that has the rules")
    drops: list[FilterRule] = []
    rules: list[FilterRule] = []
    accesses: list[tuple[str, Access]] = []
    for table, hook in _path(tables, start):
        flattener = Flattener(tables[table], table, hook, _devices_at(hook, start, devices))
        if table == "filter":
            rules = flattener.rules()
        else:
            drops += flattener.drops()
        accesses += [(hook, access) for access in flattener.accesses]
    _check_rewrites(access for _, access in accesses)
    if start == "FORWARD":
        _check_ttl(accesses)
    check_size(len(drops) + len(rules), whole)
    return drops + rules


def ipv6_filter(
    lines: Iterable[Line], whole: Place, name: str, devices: Mapping[str, str | None]
) -> Place | None:
    """The first ip6tables rule or policy that may drop a packet on the same path."""
    tables, start = build_tables(commands(lines), whole, ipv6=True), name.upper()
    for table, hook in _path(tables, start):
        chains, at_hook = tables[table], _devices_at(hook, start, devices)
        user_chains = chains.keys() - BUILT_IN[table]
        if not chains[hook].accepts:
            return chains[hook].place
        reached = [hook] if table != "nat" else []
        for chain in reached:
            for words, place in chains[chain].rules:
                rule = parse_rule(Words(words, place), user_chains, at_hook)
                if not rule or rule.target in ("ACCEPT", "RETURN", *REWRITES, *reached):
                    continue
                if rule.target not in user_chains:
                    return place
                reached.append(rule.target)
    return None


def _path(tables: Mapping[str, Table], start: str) -> Iterator[tuple[str, str]]:
    return ((table, hook) for hook in _HOOKS[start] for table in _TABLES[hook] if table in tables)


def _devices_at(hook: str, start: str, devices: Mapping[str, str | None]) -> dict[str, str | None]:
    """The interfaces that -i and -o see at a hook. PREROUTING knows no way out, and the host itself
    has none."""
    return {
        "-i": "" if start == "OUTPUT" else devices["-i"],
        "-o": "" if hook in ("PREROUTING", "INPUT") else devices["-o"],
    }


def _check_rewrites(accesses: Iterable[Access]) -> None:
    written: dict[Field, Place] = {}
    for field, writes, place in accesses:
        if writes:
            written.setdefault(field, place)
        elif field in written:
            cause = f"this rule rewrites the field '{field}', which line {place.line} then tests"
            remedy = "a firewall changes no packet, so remove one of the two rules"
            raise ChainfoldError(written[field], cause, remedy)


def _check_ttl(accesses: Iterable[tuple[str, Access]]) -> None:
    """Refuses TTL tests on both sides of Linux's decrement, since a firewall sees only one value."""
    tests = {h == "PREROUTING": a.place for h, a in accesses if a.field is TTL and not a.writes}
    if len(tests) == 2:
        cause = f"this rule tests the TTL before the hop, and line {tests[False].line} after it"
        raise ChainfoldError(tests[True], cause, "move it to FORWARD, with a TTL that is one lower")
