"""Makes one filter of all the chains that netfilter takes a packet through."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.iptables import broadcasts, ipsets
from chainfold.synthesizer.frontends.acl.iptables.rules import parse_rule
from chainfold.synthesizer.frontends.acl.iptables.setting import Ruleset, Setting
from chainfold.synthesizer.frontends.acl.iptables.shell import IPSET, split_words
from chainfold.synthesizer.frontends.acl.iptables.table import Table, build_tables
from chainfold.synthesizer.frontends.acl.iptables.text import GIVE_A_DUMP, commands
from chainfold.synthesizer.frontends.acl.netfilter.checks import each_key_once
from chainfold.synthesizer.frontends.acl.netfilter.expand import expand
from chainfold.synthesizer.frontends.acl.netfilter.host import Host
from chainfold.synthesizer.frontends.acl.netfilter.interfaces import unnamed_interfaces
from chainfold.synthesizer.frontends.acl.netfilter.nat import with_translations
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    ACCEPT,
    DROP,
    RETURN,
    BaseChain,
    Jump,
    Rule,
)
from chainfold.synthesizer.frontends.acl.stages import Filter
from chainfold.synthesizer.frontends.acl.words import Line, Words, after_shell_prompt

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
    lines: Iterable[Line], whole: Place, name: str, host: Host, set_lines: Iterable[Line] = ()
) -> Filter:
    """`set_lines` are those of a separate file from `ipset save`."""
    problems = Problems()
    ruleset = _ruleset(lines, set_lines, whole, name.upper(), host, problems)
    ruleset.broadcasts_are_like_local = broadcasts.are_like_local(ruleset, _filter)
    try:
        rules = _filter(ruleset)
    except ChainfoldError as error:
        for each in each_key_once(error):
            problems.add(each)
    problems.check()
    unnamed = unnamed_interfaces(host, ruleset.interfaces, ruleset.interfaces_named, "+")
    return replace(rules, warnings=tuple(sorted([*ruleset.warnings, *unnamed])))


def _filter(ruleset: Ruleset) -> Filter:
    path = list(_path(ruleset))
    chains = [_base_chain(each) for each in path]
    first_hook, *_, last_hook = _HOOKS[ruleset.start]
    nat = {each.hook: number for number, each in enumerate(path) if each.table == "nat"}
    return with_translations(
        expand(chains),
        chains,
        ruleset.start,
        arrival=sum(each.hook == first_hook and each.table in ("raw", "mangle") for each in path),
        destination=nat.get(first_hook),
        source=nat.get(last_hook),
    )


def ipv6_filter(lines: Iterable[Line], whole: Place, name: str, host: Host) -> Place | None:
    """The first ip6tables rule or policy that may drop a packet on the same path."""
    problems = Problems()
    tables = build_tables(commands(lines, problems), whole, True, problems)
    problems.check()
    for setting in _path(Ruleset(tables, host, name.upper())):
        policy = tables[setting.table][setting.hook]
        if not policy.accepts:
            return policy.place
        reached = [setting.hook] if setting.table != "nat" else []
        for chain in reached:
            for rule in _rules(setting, chain):
                if isinstance(rule.verdict, Jump):
                    reached += [rule.verdict.chain] * (rule.verdict.chain not in reached)
                elif rule.verdict not in (None, ACCEPT, RETURN):
                    return rule.place
    return None


def _ruleset(
    lines: Iterable[Line],
    set_lines: Iterable[Line],
    whole: Place,
    start: str,
    host: Host,
    problems: Problems,
) -> Ruleset:
    given = commands(lines, problems)
    sets: dict[str, ipsets.IPSet] = {}
    for line in set_lines:
        if not line.text.lstrip().startswith("#") and after_shell_prompt(line.text) is None:
            with problems.noting():
                ipsets.carry_out(sets, split_words(line), line.place)
    for command in given:
        if command.table == IPSET:
            with problems.noting():
                ipsets.carry_out(sets, command.words, command.place)
    tables = build_tables(given, whole, False, problems)
    try:
        _check_start(tables, start, whole, next((c.place for c in given if c.ipv6), None))
    except ChainfoldError:
        problems.check()  # A line that was not understood is the likelier cause.
        raise
    return Ruleset(tables, host, start, sets)


def _check_start(tables: Mapping[str, Table], start: str, whole: Place, ipv6: Place | None) -> None:
    if "filter" not in tables:
        if ipv6:
            raise ChainfoldError(ipv6, "these are IPv6 rules", GIVE_A_DUMP)
        raise ChainfoldError(whole, "there is no filter table here", GIVE_A_DUMP)
    if start not in _HOOKS:
        cause = f"{quoted(start)} is not a built-in chain"
        raise ChainfoldError(whole, cause, f"set 'chain' to one of {', '.join(_HOOKS)}")
    if not tables["filter"][start].place.line and not tables["filter"][start].rules:
        cause = f"the filter table says nothing of chain {start}"
        raise ChainfoldError(whole, cause, "set 'chain' to the built-in chain that has the rules")


def _path(ruleset: Ruleset) -> Iterator[Setting]:
    for hook in _HOOKS[ruleset.start]:
        yield from (Setting(ruleset, t, hook) for t in _TABLES[hook] if t in ruleset.tables)


def _base_chain(setting: Setting) -> BaseChain:
    chain = setting.ruleset.tables[setting.table][setting.hook]
    return BaseChain(
        setting.hook,
        cache(partial(_rules, setting)),
        chain.accepts,
        chain.place,
        before_routing=setting.hook == "PREROUTING" and setting.ruleset.start == "FORWARD",
        before_tracking=setting.table == "raw",
        translates=setting.table == "nat",
    )


def _rules(setting: Setting, chain: str) -> list[Rule]:
    found = []
    seen: Counter[str] = Counter()
    for words, place in setting.ruleset.tables[setting.table][chain].rules:
        text = " ".join([setting.ruleset.host.origin, setting.table, chain, *words])
        seen[text] += 1
        digest = hashlib.sha256(f"{text} {seen[text]}".encode(errors="replace")).hexdigest()
        try:
            rule = parse_rule(Words(words, place), setting._replace(identity=digest[:12]))
        except ChainfoldError as error:
            rule = Rule((), DROP, place, error)
        if rule:
            found.append(rule)
    return found
