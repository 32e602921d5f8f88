"""Parses the rules of the chains that a base chain reaches.

rule      = { statement }, [ "comment", string ]
statement = match | keys, "vmap", map | key, "set", value | verdict | reject | limit | meter
          | nat | counter | log | "notrack"
verdict   = "accept" | "drop" | "continue" | "return" | ( "jump" | "goto" ), ( name | "{", rules, "}" )
"""

from collections import Counter
from collections.abc import Sequence

from chainfold.common.errors import MOST_PROBLEMS, ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.netfilter.nat import Translating
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    ACCEPT,
    DROP,
    MARK,
    RETURN,
    Jump,
    NoTrack,
    Part,
    Rule,
    Test,
    Verdict,
)
from chainfold.synthesizer.frontends.acl.nftables import actions, matches, names, nat
from chainfold.synthesizer.frontends.acl.nftables.keys import Key
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Row, Setting
from chainfold.synthesizer.frontends.acl.nftables.selectors import read_keys
from chainfold.synthesizer.frontends.acl.nftables.tokens import Cursor, spelling, split
from chainfold.synthesizer.frontends.acl.regions import Region
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.filter_steps import Reject
from chainfold.synthesizer.model.match import equal

_VERDICTS: dict[str, Verdict | None] = {
    "accept": ACCEPT, "drop": DROP, "return": RETURN, "continue": None,
}  # fmt: skip


class Chains:
    """The parsed rules of one base chain's table."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self._parsed: dict[str, list[Rule]] = {}

    def rules_of(self, name: str) -> list[Rule]:
        if name not in self._parsed:
            self._parsed[name] = self.parse(name, self.setting.table.chains[name].rules)
        return self._parsed[name]

    def parse(self, name: str, rows: Sequence[tuple[Row, Place]]) -> list[Rule]:
        table, found = self.setting.table, []
        seen: Counter[str] = Counter()
        unread = 0
        for row, place in rows:
            # A limit keeps its bucket as lines come and go around it, and as its counters change.
            text = spelling(
                [t for n, t in enumerate(row) if row[n - 1].text not in ("packets", "bytes")]
            )
            seen[text] += 1
            identity = (
                f"{self.setting.host.origin} {table.family} {table.name} {name} {text} {seen[text]}"
            )
            found += _RuleParser(self, Cursor(row, place), identity).rules()
            # No packet gets past a rule of which nothing is understood, so junk need not be read on.
            last = found[-1]
            unread += bool(last.doubt and not last.parts and last.verdict == DROP)
            if unread >= MOST_PROBLEMS:
                break
        return found

    def unnamed(self, rules: list[Rule], place: Place) -> str:
        """Adds a chain that only one rule jumps to."""
        name = f"{len(self._parsed)} of line {place.line}"
        self._parsed[name] = rules
        return name


class _RuleParser:
    def __init__(self, chains: Chains, words: Cursor, identity: str) -> None:
        self._chains, self._setting = chains, chains.setting
        self._words, self._identity = words, identity
        self._parts: list[Part] = []
        self._doubt: ChainfoldError | None = None

    def rules(self) -> list[Rule]:
        """There are several for a map, and none for a rule that no packet here can match."""
        words = self._words
        try:
            while words:
                if (ways := self._statement()) is not None:
                    self._finish()
                    return self._ending_in(ways)
                is_dead = self._parts and _never_holds(self._parts[-1])
                if is_dead and not self._setting.only_interfaces:
                    break
        except ChainfoldError as error:
            return [Rule(tuple(self._parts), DROP, words.place, self._with(error))]
        return self._ending_in([(Test([]), None)])

    def _with(self, error: ChainfoldError) -> ChainfoldError:
        """All of the rule's problems so far, and `error`."""
        if not (old := self._doubt):
            return error
        return ChainfoldError(old.place, old.cause, old.remedy, (*old.others, error, *error.others))

    def _finish(self) -> None:
        if self._words.accept("counter"):
            actions.skip_counter(self._words)
        if self._words.accept("comment"):
            self._words.word("a comment")
        self._words.finish()

    def _ending_in(self, ways: list[tuple[Test, Verdict | None]]) -> list[Rule]:
        place, parts, doubt = self._words.place, tuple(self._parts), self._doubt
        ways = [(test, verdict) for test, verdict in ways if not _never_holds(test)]
        has_effects = not all(isinstance(part, Test) for part in parts)
        if not ways:
            return [Rule(parts, None, place, doubt)]
        if len(ways) == 1 or not (has_effects or any(_reads_mark(test) for test, _ in ways)):
            return [Rule((*parts, test), verdict, place, doubt) for test, verdict in ways]
        # The parts must be met only once, and a chain that changes the mark must not meet the map again.
        if any(v == RETURN or (isinstance(v, Jump) and not v.returns) for _, v in ways):
            if has_effects or any(isinstance(v, Jump) and v.returns for _, v in ways):
                cause = "this map has 'goto' or 'return', and the rule has a limit or uses the mark"
                error = self._words.error(cause, "give each verdict a rule of its own")
                return [Rule(parts, DROP, place, self._with(error))]
            return [Rule((*parts, test), verdict, place, doubt) for test, verdict in ways]
        inner = [
            Rule((test,), Jump(v.chain, returns=False) if isinstance(v, Jump) else v, place)
            for test, v in ways
        ]
        return [Rule(parts, Jump(self._chains.unnamed(inner, place)), place, doubt)]

    def _statement(self) -> list[tuple[Test, Verdict | None]] | None:
        """Adds a statement's parts. If it ends the rule, returns each verdict with its test."""
        words, setting = self._words, self._setting
        if words.peek() in (*_VERDICTS, "jump", "goto"):
            return [(Test([]), self._verdict(words))]
        if words.accept("reject"):
            return self._reject()
        if verb := words.accept(*nat.VERBS):
            return self._translate(verb)
        if words.accept("counter"):
            actions.skip_counter(words)
        elif words.accept("log"):
            actions.skip_log(words)
        elif words.accept("comment"):
            words.word("a comment")
        elif words.accept("notrack"):
            self._parts.append(NoTrack())
        elif words.accept("flow"):  # Offloading changes no verdict that the rules would give.
            words.expect("add", "offload")
            words.word("a flowtable")
        elif words.accept("limit"):
            self._parts.append(
                actions.limit(words, f"{self._identity} {len(self._parts)}", setting)
            )
        elif verb := words.accept("meter", "add", "update", "delete"):
            self._parts += actions.meter(verb, words, setting)
        elif words.accept("xt"):
            cause = "this rule has a part of iptables that nft cannot show"
            raise words.error(cause, "give the output of iptables-save")
        else:
            return self._about(read_keys(words, setting))
        return None

    def _about(self, keys: list[Key]) -> list[tuple[Test, Verdict | None]] | None:
        words, setting = self._words, self._setting
        if words.accept("vmap"):
            found = []
            for test, row in matches.by_data(keys, words, setting):
                data = Cursor(row, words.place)
                found.append((test, self._verdict(data)))
                data.finish()
            return found
        if len(keys) == 1 and words.accept("set"):
            self._parts += actions.assignment(keys[0], words, setting)
            return None
        if words.peek() == "map":
            raise words.error("a match on the result of a map is not supported", "use a set")
        comparison = matches.take_comparison(words)
        if setting.only_interfaces and all(key.kind != "interface" for key in keys):
            return None
        try:
            self._parts.append(matches.compared(keys, comparison, words.place, setting))
        except ChainfoldError as error:
            self._doubt = self._with(error)
            if len(self._doubt.others) >= MOST_PROBLEMS:
                raise
        return None

    def _verdict(self, words: Cursor) -> Verdict | None:
        verb = words.expect(*_VERDICTS, "jump", "goto")
        if verb in _VERDICTS:
            return _VERDICTS[verb]
        if (inside := words.braces()) is not None:
            rows = [
                (row, words.place._replace(line=row[0].line)) for row in split(inside, "\n", ";")
            ]
            name = self._chains.unnamed(self._chains.parse(self._identity, rows), words.place)
            return Jump(name, verb == "jump")
        name = words.word("a chain's name")
        chain = self._setting.table.chains.get(name)
        if chain is None or chain.hook:
            cause = f"the table has no regular chain {quoted(name)}"
            raise words.error(cause, "add it, or give the whole ruleset")
        return Jump(name, verb == "jump")

    def _reject(self) -> list[tuple[Test, Verdict | None]]:
        words, code = self._words, names.ICMP_CODES["port-unreachable"]
        kind = words.expect("icmp", "icmpx", "icmpv6", "tcp") if words.accept("with") else ""
        if kind == "tcp":  # nft tests the protocol before anything else in the rule.
            words.expect("reset")
            self._parts.insert(0, Test([[(equal(fields.PROTO, fields.TCP),)]]))
            return [(Test([]), Reject(None))]
        words.accept("type")
        if kind == "icmpx":
            code = names.ICMPX_CODES[words.expect(*names.ICMPX_CODES)]
        elif kind == "icmp":
            known = words.accept(*names.ICMP_CODES)
            code = names.ICMP_CODES[known] if known else words.number("an ICMP code", 15)
        elif kind:
            words.word("an ICMPv6 code")
        if kind == ("icmp" if self._setting.is_ipv6 else "icmpv6"):
            self._parts.insert(0, matches.NEVER)
        return [(Test([]), Reject(code))]

    def _translate(self, verb: str) -> list[tuple[Test, Verdict | None]]:
        words = self._words
        if self._setting.base.kind != "nat":
            raise words.error(f"'{verb}' stands in a chain that is not of type nat", "move it")
        try:
            found = nat.translations(verb, words, self._setting)
        except ChainfoldError as error:  # It matters only to a firewall that makes the translation.
            words.rest()
            return [(Test([]), Translating(to=error))]
        return [(test, Translating(to=to)) for test, to in found]


def _never_holds(part: Part) -> bool:
    return isinstance(part, Test) and ([] in part.choices or Region() in part.unless)


def _reads_mark(test: Test) -> bool:
    own = [*(match for choice in test.choices for match in choice), *(r.match for r in test.unless)]
    return any(condition.field is MARK for match in own for condition in match)
