"""Carries out iptables commands on empty tables. Rules stay as words until their chain is in use."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.iptables.shell import IPSET
from chainfold.synthesizer.frontends.acl.iptables.text import GIVE_A_DUMP, Command
from chainfold.synthesizer.frontends.acl.words import Words

BUILT_IN = {
    "raw": ("PREROUTING", "OUTPUT"),
    "mangle": ("PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"),
    "nat": ("PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"),
    "filter": ("INPUT", "FORWARD", "OUTPUT"),
    "security": ("INPUT", "FORWARD", "OUTPUT"),
}

_SHORT = {
    "--append": "-A", "--insert": "-I", "--new-chain": "-N", "--new": "-N", "--policy": "-P",
    "--flush": "-F", "--delete-chain": "-X", "--zero": "-Z", "--delete": "-D", "--replace": "-R",
    "--rename-chain": "-E",
}  # fmt: skip
_EDITS = {"-D": "deletes a rule", "-R": "replaces a rule", "-E": "renames a chain"}
_ONLY_IPV6 = re.compile(r"(?:^| )(?:-[sd] [0-9a-f]*:[0-9a-f]*:|-m icmp6 |--reject-with icmp6-)")


@dataclass
class RuleChain:
    place: Place  # Where its policy is set.
    accepts: bool = True  # The policy of a built-in chain.
    rules: list[tuple[list[str], Place]] = field(default_factory=list)


Table: TypeAlias = dict[str, RuleChain]


def build_tables(
    commands: Iterable[Command], whole: Place, ipv6: bool, problems: Problems
) -> dict[str, Table]:
    """The tables of one address family, as far as the commands mention them."""
    tables: dict[str, Table] = {}
    for command in commands:
        if command.ipv6 != ipv6 or command.table == IPSET:
            continue
        if command.table not in BUILT_IN:
            cause = f"{quoted(command.table)} is not a table"
            problems.add(ChainfoldError(command.place, cause, f"name one of {', '.join(BUILT_IN)}"))
            continue
        if command.table not in tables:
            names = BUILT_IN[command.table]
            tables[command.table] = {name: RuleChain(Place(whole.file)) for name in names}
        if not ipv6 and _ONLY_IPV6.search(" ".join(w for w in command.words if " " not in w)):
            raise ChainfoldError(command.place, "these are IPv6 rules", GIVE_A_DUMP)
        if command.words:
            with problems.noting():
                _carry_out(tables[command.table], command)
    return tables


def _carry_out(chains: Table, command: Command) -> None:
    words, built_in = Words(command.words[:4], command.place), BUILT_IN[command.table]
    action = words.take("a command")
    action = _SHORT.get(action, action)
    if action in ("-A", "-I"):
        _add(_declared(chains, words.take("the name of a chain"), words), action, words, command)
    elif action in (":", "-N", "-P"):
        name = words.take("the name of a chain")
        policy = words.take("a policy") if words or action == "-P" else "-"
        if policy == "-":
            chains.setdefault(name, RuleChain(command.place))
        elif action != "-N" and name in built_in and policy in ("ACCEPT", "DROP"):
            chains[name].place, chains[name].accepts = command.place, policy == "ACCEPT"
        else:
            cause = f"{quoted(policy)} cannot be the policy of {quoted(name)} in {command.table}"
            raise words.error(cause, f"give ACCEPT or DROP to one of {', '.join(built_in)}")
        if len(command.words) > 4 and "-c" not in command.words:
            raise words.error(f"{quoted(command.words[4])} is not expected here", "remove it")
    elif action in ("-F", "-X", "-Z"):
        names = [words.take("a chain")] if words else list(chains)
        words.finish()
        for name in names:
            chain = _declared(chains, name, words)
            if action == "-F":
                chain.rules.clear()
        if action == "-X":
            _delete(chains, {name for name in names if name not in built_in}, words)
    elif action in _EDITS:
        cause = f"'{action}' {_EDITS[action]}, and such edits are not carried out"
        raise words.error(cause, f"{GIVE_A_DUMP}, which shows their result")
    else:
        raise words.error(f"{quoted(action)} does not start a rule or a chain", GIVE_A_DUMP)


def _declared(chains: Table, name: str, words: Words) -> RuleChain:
    if name not in chains:
        cause = f"chain {quoted(name)} is not declared"
        raise words.error(cause, f"add ':{name[:60]} - [0:0]' or '-N {name[:60]}' above")
    return chains[name]


def _add(chain: RuleChain, action: str, words: Words, command: Command) -> None:
    if action == "-A":
        chain.rules.append((command.words[2:], command.place))
    elif not words.peek().isdigit():
        chain.rules.insert(0, (command.words[2:], command.place))
    elif position := words.number("a position in the chain", len(chain.rules) + 1):
        chain.rules.insert(position - 1, (command.words[3:], command.place))
    else:
        raise words.error("a chain has no position 0", "count its rules from 1")


def _delete(chains: Table, names: set[str], words: Words) -> None:
    """Carries out -X. iptables deletes only a chain that is empty, and that no rule leads to."""
    targets = {rule[-1] for chain in chains.values() for rule, _ in chain.rules if rule}
    for name in sorted(names):
        if chains[name].rules or name in targets:
            cause = f"chain {quoted(name)} is in use, so iptables would not delete it"
            raise words.error(cause, "flush the table first, or remove this line")
        del chains[name]
