"""FlowSpec rules, which a routing daemon's feed replaces as a whole list.

Every rule that is taken discards, so their order does not matter. A rule that cannot be taken is refused
by itself, and never displaces one that is in force.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, counted, quoted
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.filters.flow_matches import Rule, matches_of, refusal
from chainfold.controller.rack.filters.ledger import Ledger
from chainfold.controller.rack.filters.protection import Protection
from chainfold.controller.rack.model import Tenant
from chainfold.controller.rack.prefix_room import free_entries
from chainfold.controller.store.journal import Journal
from chainfold.controller.switch.driver import Refused
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends.entries import Entries
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.rack import Allocation
from chainfold.synthesizer.model.runtime import FlowMatch

MOST_RULES = 1000  # For a chain with no live router.
MOST_RULE_ENTRIES = 2048
MOST_ENTRIES = 20_000  # Of one chain.
_MOST_EVENTS = 5  # For one list.


class Verdict(NamedTuple):
    text: str
    reason: str  # Why it is refused. Empty if it is in force.
    matches: tuple[FlowMatch, ...] = ()


class _Terms(NamedTuple):
    """All that decides whether a rule is taken, besides the room in the switch."""

    layout: Layout
    protection: Protection
    most_rules: int


class FlowSpec:
    """A rule is known by its JSON."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rack = ledger.rack
        self._lock = asyncio.Lock()
        self._terms: dict[int, _Terms] = {}  # By chain.
        self._verdicts: dict[int, dict[str, Verdict]] = {}
        # By `Allocation.base`: each version that frames may meet, and the entries of its rules.
        self._tenants: dict[int, Tenant] = {}
        self._entries: dict[int, dict[str, Entries]] = {}

    def _journal(self, chain: int) -> Journal[str, str]:
        """Each rule, with its `Verdict.reason`."""
        return self._ledger.journals.get(chain, "flowspec")

    def verdicts(self, chain: int) -> dict[str, Verdict]:
        if chain in self._verdicts:
            return self._verdicts[chain]
        stored = self._journal(chain).entries.items()
        return {rule: Verdict(json.loads(rule)["text"], reason) for rule, reason in stored}

    def entries(self, tenant: Tenant, rule: str) -> Entries:
        return self._entries.get(tenant.allocation.base, {}).get(rule, {})

    def _terms_of(self, tenant: Tenant) -> _Terms:
        limits = (router.max_flowspec for router in tenant.build.live_routers)
        layout, protection = self._rack.switch().layout, self._ledger.protection(tenant)
        return _Terms(layout, protection, max(limits, default=MOST_RULES))

    def _has_new_terms(self, tenant: Tenant) -> bool:
        return self._terms.get(tenant.program.chain) != self._terms_of(tenant)

    async def replace(self, tenant: Tenant, rules: Sequence[Rule]) -> list[Verdict]:
        """Returns once the rules are in effect. If the store fails they are stored later, since a
        withdrawal must not wait for it."""
        chain = tenant.program.chain
        offered = dict.fromkeys(json.dumps(rule, sort_keys=True) for rule in rules)
        async with self._lock:
            tables = self._rack.switch()
            written = tables.written
            await self._judge_stored()
            known = self.verdicts(chain)
            self._verdicts[chain] = {rule: known[rule] for rule in known if rule in offered}
            try:
                await self._write()  # The withdrawn ones make room, and a failed write is made up.
                if known.keys() != offered.keys():  # A feed repeats its list.
                    await self._take(tenant, offered)
            except ChainfoldError:
                if tables.driver.needs_pipeline:
                    cause = "the switch runs another P4 program, which does not take the rules"
                    raise Conflict(None, cause, "run `chainfold rebuild --disruptive`") from None
                raise
            finally:
                await self._store(tenant)
        if tables.written != written:
            await tables.driver.settle()
        return list(self.verdicts(chain).values())

    async def prepare(self) -> None:
        async with self._lock:
            await self._judge_stored()
            await self._write()

    async def tidy(self, live: Sequence[Tenant]) -> None:
        async with self._lock:
            before, self._tenants = self._tenants, {t.allocation.base: t for t in live}
            chains = {tenant.program.chain for tenant in live}
            self._entries = {b: own for b, own in self._entries.items() if b in self._tenants}
            self._verdicts = {c: own for c, own in self._verdicts.items() if c in chains}
            if before.keys() != self._tenants.keys():
                await self._write()

    async def _judge_stored(self) -> None:
        """Judges every chain whose terms are new, before a write can take its entries for strays."""
        for tenant in [*self._rack.live, *filter(None, [self._rack.staged])]:
            base, before = tenant.allocation.base, self._tenants.get(tenant.allocation.base)
            if not before or before.program.chain != tenant.program.chain:
                self._entries[base] = {}
            self._tenants[base] = tenant
        for tenant in filter(self._has_new_terms, self._rack.live):
            await self._judge(tenant, self.verdicts(tenant.program.chain))
            await self._store(tenant)

    async def _take(self, tenant: Tenant, offered: Collection[str]) -> None:
        chain = tenant.program.chain
        in_force = {rule for rule, verdict in self.verdicts(chain).items() if not verdict.reason}
        await self._judge(tenant, offered)
        try:
            await self._write()
        except Refused as error:  # The switch has less room than it said.
            for rule, verdict in self._verdicts[chain].items():
                if not verdict.reason and rule not in in_force:
                    self._verdicts[chain][rule] = Verdict(verdict.text, error.cause)
            await self._write()

    async def _judge(self, tenant: Tenant, rules: Collection[str]) -> None:
        chain, base, terms = tenant.program.chain, tenant.allocation.base, self._terms_of(tenant)
        in_force = {rule: each for rule, each in self.verdicts(chain).items() if not each.reason}
        settled = self._entries.get(base, {}) if self._terms.get(chain) == terms else {}
        judge = _Judge(terms, tenant.allocation, self._rack.switch(), free_entries(self._rack))

        def judge_all() -> dict[str, Verdict]:
            for rule in sorted(rules, key=lambda rule: rule not in in_force):
                if rule in in_force and rule in settled:
                    judge.keep(rule, in_force[rule], settled[rule])
                else:
                    judge.consider(rule)
            return judge.verdicts

        self._verdicts[chain] = await asyncio.to_thread(judge_all) if rules else {}
        self._terms[chain], self._entries[base] = terms, judge.entries

    async def _write(self) -> None:
        tables, wanted = self._rack.switch(), {}
        for base, tenant in self._tenants.items():
            made = self._entries.setdefault(base, {})
            for rule, verdict in self.verdicts(tenant.program.chain).items():
                if not verdict.reason:
                    if rule not in made:
                        made[rule] = _entries_of(verdict.matches, tables.layout, tenant.allocation)
                    wanted.update(made[rule])
        try:
            await tables.hold("flowspec", wanted)
        except Refused:  # It adds before it deletes, and withdrawn rules must go all the same.
            await tables.refresh()
            await tables.hold(
                "flowspec", {key: wanted[key] for key in wanted if key in tables.held}
            )
            raise

    async def _store(self, tenant: Tenant) -> None:
        """Stores the verdicts, and gives events for those that are new."""
        journal, verdicts = self._journal(tenant.program.chain), self.verdicts(tenant.program.chain)
        stored = journal.entries
        new = {rule: each for rule, each in verdicts.items() if stored.get(rule) != each.reason}
        gone = stored.keys() - verdicts.keys()
        refused = [verdict for verdict in new.values() if verdict.reason]
        self._ledger.refusals[tenant.program.chain, "flowspec"] += len(refused)
        for text, reason, _ in refused[:_MOST_EVENTS]:
            self._rack.note(f"{tenant.name} refuses the FlowSpec rule {quoted(text)}: {reason}")
        if new or gone:
            refusals = sum(bool(verdict.reason) for verdict in verdicts.values())
            in_force = counted(len(verdicts) - refusals, "FlowSpec rule")
            self._rack.note(f"{tenant.name} has {in_force} in force, and refuses {refusals:,}")
        edits = dict.fromkeys(gone) | {rule: verdict.reason for rule, verdict in new.items()}
        await journal.edit(edits, force=True)


class _Judge:
    """Takes one chain's rules in turn, for as long as they fit."""

    def __init__(
        self, terms: _Terms, allocation: Allocation, tables: ShadowTables, free: int | None
    ) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self.entries: dict[str, Entries] = {}  # Of the rules that are taken.
        self._terms = terms
        self._allocation = allocation
        self._tables = tables
        self._counts = tables.counts()
        self._free = MOST_ENTRIES if free is None else free
        self._total = 0

    def keep(self, rule: str, verdict: Verdict, entries: Entries) -> None:
        self.verdicts[rule], self.entries[rule] = verdict, entries
        self._total += len(entries)

    def consider(self, rule: str) -> None:
        given = json.loads(rule)
        try:
            matches = matches_of(given)
            if session := self._terms.protection.against_rule(matches):
                raise refusal(f"it would cut {session}")
            if len(self.entries) >= self._terms.most_rules:
                raise refusal(f"the limit of {counted(self._terms.most_rules, 'rule')} is reached")
            entries = _entries_of(matches, self._terms.layout, self._allocation)
            self._make_room(entries)
            self.keep(rule, Verdict(given["text"], "", matches), entries)
        except ChainfoldError as error:
            self.verdicts[rule] = Verdict(given["text"], error.cause)

    def _make_room(self, entries: Entries) -> None:
        if self._total + len(entries) > MOST_ENTRIES:
            raise refusal(f"the limit of {MOST_ENTRIES:,} switch entries for FlowSpec is reached")
        new = Counter(key.table for key in entries if key not in self._tables.held)
        for table, count in new.items():
            if count > min(self._free, self._tables.room(table, self._counts)):
                raise refusal(
                    f"the switch has no room for its {counted(count, 'entry', 'entries')}"
                )
        self._counts += new
        self._free -= new.total()


def _entries_of(matches: Iterable[FlowMatch], layout: Layout, allocation: Allocation) -> Entries:
    entries: Entries = {}
    for match in matches:
        entries |= layout.flowspec_entries(allocation, match)
        if len(entries) > MOST_RULE_ENTRIES:
            raise refusal(f"it needs over {MOST_RULE_ENTRIES:,} switch entries")
    return entries
