"""Carries out a file's commands, as `nft -f` would on an empty ruleset.

    file    = { command | define }
    command = [ "add" | "create" ], ( table | chain | set | object ) | rule | element
            | ( "flush" | "delete" | "destroy" ), what, name
    table   = "table", [ family ], name, [ "{", { chain | set | object | define | flags }, "}" ]
    chain   = "chain", name, [ "{", { hook | policy | define | statements }, "}" ]
    set     = ( "set" | "map" ), name, "{", { type | flags | elements | ... }, "}"
    rule    = ( "add" | "insert" ), "rule", name, [ "index", number ], statements

Outside a table's braces, a name has its family and table before it. A newline or ";" ends each part.
"""

from collections import ChainMap
from collections.abc import Iterator
from itertools import count

from chainfold.common.errors import Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Chain, NamedSet, Row, Table
from chainfold.synthesizer.frontends.acl.nftables.tokens import (
    GIVE_A_LISTING,
    Cursor,
    split,
    tokens,
)
from chainfold.synthesizer.frontends.acl.nftables.variables import Scope, Variables

_FAMILIES = ("ip", "ip6", "inet", "arp", "bridge", "netdev")
_HOOKS = ("ingress", "prerouting", "input", "forward", "output", "postrouting", "egress")
_PRIORITIES = {
    "raw": -300, "mangle": -150, "dstnat": -100, "filter": 0, "security": 50, "out": 100, "srcnat": 100,
}  # fmt: skip
# Objects that matter only to the rules that name them.
_OBJECTS = ("counter", "quota", "ct", "flowtable", "secmark", "synproxy")
_IN_A_TABLE = ("chain", "set", "map", "limit", *_OBJECTS)
_ABOUT_A_SET = ("type", "typeof", "flags", "size", "policy", "gc-interval", "auto-merge", "comment")


def read_tables(text: str, whole: Place, problems: Problems) -> list[Table]:
    """A statement that cannot be carried out is added to `problems`, and left out."""
    loader = _Loader(whole.file, problems)
    for words, scope in loader.statements(tokens(text, whole, problems), ChainMap()):
        with problems.noting():
            loader.command(words, scope)
    for table in loader.tables.values():
        for chain in table.chains.values():
            for row, _ in chain.rules:
                _note_writes(table, row)
    return list(loader.tables.values())


def _note_writes(table: Table, row: Row) -> None:
    for number, token in enumerate(row):
        before = row[number - 1].text
        if token.text[:1] == "@" and before in ("add", "update", "delete", "saddr", "daddr"):
            # The old form is `set add ip saddr @name`.
            if before not in ("saddr", "daddr") or row[max(number - 4, 0)].text == "set":
                table.written[token.text[1:]] = table.written.get(token.text[1:], 0) + 1
        elif token.inside and before in ("jump", "goto"):
            _note_writes(table, token.inside)


class _Loader:
    def __init__(self, file: str, problems: Problems) -> None:
        self._file, self._problems = file, problems
        self._variables = Variables()
        self._serials = count()
        self.tables: dict[tuple[str, str], Table] = {}

    def statements(self, row: Row, outer: Scope) -> Iterator[tuple[Cursor, Scope]]:
        """The statements of a block, with variables replaced, and without those that define them."""
        scope = outer.new_child()
        for own in split(row, "\n", ";"):
            place, words = Place(self._file, own[0].line), None
            with self._problems.noting():
                if own[0].text in ("define", "redefine", "undefine"):
                    self._variables.define(Cursor(own, place), scope)
                elif own[0].text == "include":
                    cause = "'include' is not followed"
                    raise Cursor(own, place).error(
                        cause, f"paste that file here, or {GIVE_A_LISTING}"
                    )
                else:
                    # A table or a chain may define variables of its own.
                    is_block = any(token.text in ("table", "chain") for token in own[:2])
                    words = Cursor(self._variables.replaced(own, scope, place, not is_block), place)
            if words:
                yield words, scope

    def command(self, words: Cursor, scope: Scope) -> None:
        verb = words.accept("add", "create", "insert", "flush", "delete", "destroy", "list")
        if verb == "list":
            return
        what = words.peek()
        if verb in ("flush", "delete", "destroy"):
            self._remove(verb, words)
        elif words.accept("table"):
            self._table(words, scope)
        elif words.accept("rule"):
            self._rule(words, verb == "insert")
        elif words.accept("element"):
            own = self._named_set(self._existing(words), words)
            own.elements += _elements(words)
        elif words.accept(*_IN_A_TABLE):
            if what == "ct":
                words.word("a kind of object")
            self._declare(what, self._existing(words), words, scope)
        else:
            cause = f"{quoted(f'{verb} {what}')} does not start an nftables command that is read"
            raise words.error(cause, f"correct or remove the line, or {GIVE_A_LISTING}")

    def _existing(self, words: Cursor) -> Table:
        key = _table_name(words)
        if key not in self.tables:
            cause = f"there is no table {quoted(' '.join(key))} by this line"
            raise words.error(cause, "add it first")
        return self.tables[key]

    def _chain(self, table: Table, words: Cursor) -> Chain:
        if (name := words.word("a chain's name")) not in table.chains:
            raise words.error(f"there is no chain {quoted(name)} by this line", "add it first")
        return table.chains[name]

    def _named_set(self, table: Table, words: Cursor) -> NamedSet:
        if (name := words.word("a set's name")) not in table.sets:
            raise words.error(f"there is no set {quoted(name)} by this line", "add it first")
        return table.sets[name]

    def _remove(self, verb: str, words: Cursor) -> None:
        what = words.word("what to remove")
        if what == "ruleset":
            family = words.accept(*_FAMILIES)
            self.tables = {k: t for k, t in self.tables.items() if family not in ("", t.family)}
        elif what == "table" and verb != "flush":
            self.tables.pop(_table_name(words), None)
        elif what == "table":
            table = self.tables.get(_table_name(words))
            for chain in table.chains.values() if table else ():
                chain.rules.clear()
        elif what == "chain" and verb == "flush":
            self._chain(self._existing(words), words).rules.clear()
        elif what == "chain":
            self._existing(words).chains.pop(words.word("a chain's name"), None)
        elif what in ("set", "map") and verb == "flush":
            self._named_set(self._existing(words), words).elements.clear()
        elif what in ("set", "map"):
            self._existing(words).sets.pop(words.word("a set's name"), None)
        else:
            raise words.error(f"{quoted(f'{verb} {what}')} is not carried out", GIVE_A_LISTING)
        words.finish()

    def _table(self, words: Cursor, outer: Scope) -> None:
        key = _table_name(words)
        table = self.tables.setdefault(key, Table(*key, words.place))
        table.is_dormant = False
        for own, scope in self.statements(words.braces() or (), outer):
            with self._problems.noting():
                what = own.word("a chain or a set")
                if what == "flags":
                    table.is_dormant = any(token.text == "dormant" for token in own.rest())
                elif what in _IN_A_TABLE:
                    self._declare(what, table, own, scope)
                elif what != "comment":
                    raise own.error(f"{quoted(what)} cannot stand in a table", "correct the line")
        words.finish()

    def _declare(self, what: str, table: Table, words: Cursor, scope: Scope) -> None:
        if what in _OBJECTS:
            return
        name = words.word("a name")
        block = words.braces()
        if what == "chain":
            chain = table.chains.setdefault(name, Chain(name, words.place))
            for own, _ in self.statements(block or (), scope):
                with self._problems.noting():
                    self._in_chain(chain, own)
        elif what == "limit":
            lines = split(words.rest() if block is None else block, "\n", ";")
            table.limits[name] = next((row for row in lines if row[0].text == "rate"), ())
        else:
            named = table.sets.setdefault(name, NamedSet(words.place, is_map=what == "map"))
            for own, _ in self.statements(block or (), scope):
                with self._problems.noting():
                    _in_set(named, own)
        words.finish()

    def _in_chain(self, chain: Chain, words: Cursor) -> None:
        if words.accept("type"):
            chain.kind = words.expect("filter", "nat", "route")
            words.expect("hook")
            chain.hook, chain.place = words.expect(*_HOOKS), words.place
            if words.accept("device", "devices"):
                chain.devices = _devices(words)
            words.expect("priority")
            chain.priority, chain.serial = _priority(words), next(self._serials)
            words.finish()
        elif words.accept("policy"):
            policy = words.word("a policy")
            if policy not in ("accept", "drop"):
                raise words.error(f"{quoted(policy)} is not a policy", "write accept or drop")
            chain.accepts, chain.place = policy == "accept", words.place
            words.finish()
        elif words.accept("devices"):
            chain.devices = _devices(words)
        elif not words.accept("comment", "flags"):
            chain.rules.append((words.rest(), words.place))

    def _rule(self, words: Cursor, is_before: bool) -> None:
        rules = self._chain(self._existing(words), words).rules
        if words.accept("position", "handle"):
            raise words.error("a handle is known only to the kernel", GIVE_A_LISTING)
        index = 0 if is_before else len(rules)
        if words.accept("index"):
            index = words.number("a rule's index", max(len(rules) - 1, 0)) + (not is_before)
        rules.insert(index, (words.rest(), words.place))


def _table_name(words: Cursor) -> tuple[str, str]:
    return words.accept(*_FAMILIES) or "ip", words.word("a table's name")


def _devices(words: Cursor) -> tuple[str, ...]:
    words.accept("=")
    inside = words.braces()
    if inside is None:
        return (words.word("a device"),)
    return tuple(
        each.text for token in inside for each in token.inside or [token] if each.kind != "sign"
    )


def _priority(words: Cursor) -> int:
    name = words.accept(*_PRIORITIES)
    sign = words.accept("+", "-")
    offset = words.number("a priority", 1 << 31) if sign or not name else 0
    return _PRIORITIES.get(name, 0) + (-offset if sign == "-" else offset)


def _in_set(named: NamedSet, words: Cursor) -> None:
    if words.accept("elements"):
        words.expect("=")
        named.elements += _elements(words)
    elif words.accept("timeout"):
        named.has_timeout = True
    elif words.peek() in ("limit", "quota", "ct"):
        named.statement = words.rest()
    elif not words.accept(*_ABOUT_A_SET, "counter", "last"):
        words.finish()


def _elements(words: Cursor) -> Row:
    if words.peek() != "{":
        words.expect("{")
    braces = words.take("elements")
    words.finish()
    return [braces, braces._replace(kind="sign", text=",", inside=())]
