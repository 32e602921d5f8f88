"""Address sets. Each holds the members that the chain's files list, and those added on the rack.

Additions are stored by the set's name. They stay when a version no longer declares the set, so that a
rollback finds them. A *derived* set is filled by the controller itself, and is neither stored nor shown.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from chainfold.common.errors import ChainfoldError, counted, quoted
from chainfold.common.prefixes import Prefix, prefix_text
from chainfold.controller.errors import Conflict, NotFound
from chainfold.controller.rack.filters import searching
from chainfold.controller.rack.filters.ledger import Ledger
from chainfold.controller.rack.filters.set_copies import SetCopies, switch_tables
from chainfold.controller.rack.model import Tenant
from chainfold.controller.rack.prefix_room import require_room
from chainfold.controller.store.journal import Journal
from chainfold.controller.switch.driver import Refused
from chainfold.synthesizer.backends.runtime import PrefixKind
from chainfold.synthesizer.model.runtime import AddressSet

How = Literal["add", "remove", "replace"]
KINDS: tuple[PrefixKind, ...] = ("source_sets", "destination_sets")
_JOURNAL = "sets/"
_EVERYTHING = frozenset({0})  # A derived set may hold too much, so this is always right.


class Edited(NamedTuple):
    added: int
    removed: int


class Sets:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rack = ledger.rack
        self._chains: dict[int, SetCopies] = {}
        self._derived: dict[tuple[int, str], frozenset[Prefix]] = {}

    def _copies(self, chain: int) -> SetCopies:
        if chain not in self._chains:
            self._chains[chain] = SetCopies(self._rack, chain, partial(self.added, chain))
        return self._chains[chain]

    def _journal(self, chain: int, name: str) -> Journal[Prefix, bool]:
        return self._ledger.journals.get(chain, _JOURNAL + name)

    def added(self, chain: int, name: str) -> Collection[Prefix]:
        """A set's members other than those that the chain's files list."""
        if "/" in name:  # Only a derived set's name has one.
            return self._derived.get((chain, name), _EVERYTHING)
        return self._journal(chain, name).entries

    def of(self, tenant: Tenant) -> dict[str, AddressSet | None]:
        """By name. None stands for a set that has additions, and that the version does not declare."""
        stored = self._ledger.journals.names(tenant.program.chain)
        names = [name.removeprefix(_JOURNAL) for name in stored if name.startswith(_JOURNAL)]
        return dict.fromkeys(names) | {each.name: each for each in tenant.build.address_sets}

    def named(self, tenant: Tenant, name: str) -> AddressSet | None:
        if name not in (known := self.of(tenant)):
            remedy = f"it has {', '.join(known)}" if known else "declare it under 'sets', and apply"
            raise NotFound(None, f"{tenant.name} has no set {quoted(name)}", remedy)
        return known[name]

    def size(self, chain: int, declared: AddressSet) -> int:
        added = self.added(chain, declared.name)
        if not added:
            return len(declared.members)
        return len(added) + sum(prefix not in added for prefix in declared.members)

    async def edit(self, tenant: Tenant, name: str, how: How, prefixes: set[Prefix]) -> Edited:
        """Changes the additions, whole or not at all. Returns once that is stored and in effect."""
        chain, copies = tenant.program.chain, self._copies(tenant.program.chain)
        self.named(tenant, name)
        with self._ledger.refusing(tenant, "set", f"an edit of the set {name}"):
            async with copies.lock:
                self._rack.switch()  # It raises while the switch is away.
                await self._learn(chain)
                held = self._journal(chain, name).entries.keys()
                joining = set() if how == "remove" else prefixes - held
                leaving = held - prefixes if how == "replace" else set()
                if how == "remove":
                    leaving = prefixes & held
                    _check_not_listed(self.named(tenant, name), prefixes - held)
                if joining:
                    await self._check_fits(tenant, name, joining, leaving)
                edits = dict.fromkeys(joining, True) | dict.fromkeys(leaving)
                await self._enforce(chain, name, edits)
        if edits:
            both = ("gains", joining), ("loses", leaving)
            change = " and ".join(f"{verb} {searching.named(own)}" for verb, own in both if own)
            self._rack.note(f"the set {name} of {tenant.name} {change}")
        return Edited(len(joining), len(leaving))

    async def _learn(self, chain: int) -> None:
        for version in self._ledger.versions(chain):
            await self._copies(chain).learn(version)

    async def _check_fits(
        self, tenant: Tenant, name: str, joining: set[Prefix], leaving: set[Prefix]
    ) -> None:
        chain = tenant.program.chain
        versions = self._ledger.versions(chain)
        declared = [
            each for own in versions for each in own.build.address_sets if each.name == name
        ]
        if not declared:
            cause = f"the live version does not declare the set {name}"
            raise Conflict(None, cause, "apply or roll back to one that does")
        added = joining.union(self.added(chain, name)) - leaving
        for each in declared:
            _check_limit(each, added)
        await self._check_room(chain, name, joining)

    async def _check_room(self, chain: int, name: str, joining: Collection[Prefix]) -> None:
        """Prefixes are added before any is removed, so the room is needed for both."""
        spare = sum(len(tenant.build.live_routers) for tenant in self._rack.live)  # For `derive`.
        others = 0  # The two kinds may share the switch's total.
        for kind, needed in (await self._copies(chain).room_needed(name, joining)).items():
            await require_room(self._rack, kind, needed, spare, others)
            others += needed

    async def _enforce(self, chain: int, name: str, edits: Mapping[Prefix, bool | None]) -> None:
        """Stores the edits and puts them into effect, or else takes them back."""
        copies, journal = self._copies(chain), self._journal(chain, name)
        await copies.equip()
        copies.require_on_owners(name)
        await journal.edit(edits)
        try:
            await copies.follow(name, edits)
            copies.require_on_owners(name)
        except ChainfoldError as error:
            await journal.edit({p: None if joins else True for p, joins in edits.items()}, True)
            await copies.recover(name, edits)
            raise Conflict(None, error.cause, "the set keeps its old contents") from None

    async def derive(self, chain: int, name: str, members: Collection[Prefix]) -> None:
        """Replaces the contents of a router's `specifics`, and returns once they are in effect.

        Where the switch has no room for them, the set holds every address. That is slower, but right.
        """
        copies, members = self._copies(chain), frozenset(members)
        if self._derived.get((chain, name)) == members and not copies.lock.locked():
            return
        async with copies.lock:
            before = self._derived.get((chain, name))
            try:
                self._derived[chain, name] = members
                await self._learn(chain)
                if self._rack.tables:
                    await self._check_room(chain, name, members)
                await copies.follow(name, members ^ (_EVERYTHING if before is None else before))
            except ChainfoldError as error:
                if self._rack.tables and isinstance(error, Conflict | Refused):
                    self._derived[chain, name] = _EVERYTHING
                    if before != _EVERYTHING:
                        self._rack.note(f"{name} does not fit the switch: {error.cause}")
                await copies.recover(name, members | _EVERYTHING | (before or frozenset()))

    async def check(self, tenant: Tenant) -> list[str]:
        """Raises unless a new version's sets fit their limits and the switch. Returns warnings."""
        chain, listed = tenant.program.chain, tenant.build.listed
        for declared in tenant.build.address_sets:
            _check_limit(declared, set(self.added(chain, declared.name)))
        others = 0
        for table, names in switch_tables(tenant).items():
            if table not in self._copies(chain).in_switch:
                members = {p for name in names for p in (*listed[name], *self.added(chain, name))}
                held = await self._rack.switch().prefixes.held(table)
                await require_room(self._rack, table.kind, len(members) - len(held), 0, others)
                others += len(members)
        await self._equip_for_assessing(tenant)
        running = (
            each.name for own in self._ledger.versions(chain) for each in own.build.address_sets
        )
        return [
            f"the set {name} is gone, and keeps its {counted(count, 'addition')} for a rollback; "
            f"`chainfold set {name} clear` removes them"
            for name in dict.fromkeys(running)
            if name not in listed and (count := len(self.added(chain, name)))
        ]

    async def _equip_for_assessing(self, tenant: Tenant) -> None:
        """The rewriters are asked next which flows the version would end, and that depends on its sets."""
        copies, running = (
            self._copies(tenant.program.chain),
            self._ledger.versions(tenant.program.chain),
        )
        # Any other copy may still be in use, by a version that a repair has yet to remove.
        if running and not copies.has_others(running[0]) and not copies.knows(tenant):
            await self.equip(tenant)
            self._rack.dirty.set()  # If the change is not made, the repair takes them away.

    async def equip(self, tenant: Tenant) -> None:
        copies = self._copies(tenant.program.chain)
        if not copies.knows(tenant):
            async with copies.lock:
                await copies.learn(tenant)
        await copies.equip()

    async def equip_all(self) -> None:
        """For a rewriter that has missed an edit."""
        for copies in list(self._chains.values()):
            await copies.equip()

    async def prepare(self, tenant: Tenant) -> None:
        copies = self._copies(tenant.program.chain)
        for table in switch_tables(tenant):
            if not await copies.is_filled(table):
                async with copies.lock:
                    await copies.learn(tenant)
                    if not await copies.is_filled(table):
                        await copies.fill(table)

    async def tidy(self, live: Sequence[Tenant]) -> None:
        by_chain = {tenant.program.chain: tenant for tenant in live}
        for chain in self._chains.keys() - by_chain.keys():
            # An edit that is under way must end before another chain can take these tables.
            async with self._chains.pop(chain).lock:
                pass
        self._derived = {key: own for key, own in self._derived.items() if key[0] in by_chain}
        for chain, tenant in by_chain.items():
            if (copies := self._copies(chain)).has_others(tenant):
                async with copies.lock:
                    copies.keep_only(tenant)
        kept = [table for tenant in live for table in switch_tables(tenant)]
        for tenant in live:
            if tenant.build.is_outline:  # It may not say which sets its rules test.
                kept += tenant.allocation.set_tables
        for kind in KINDS:
            await self._rack.switch().prefixes.keep_only(kind, kept)


def _check_limit(declared: AddressSet, added: set[Prefix]) -> None:
    if (size := len(added.union(declared.members))) > declared.limit:
        cause = f"the set {declared.name} would have {size:,} members, and its limit is {declared.limit:,}"
        raise Conflict(None, cause, "nothing was changed; raise its 'limit', or remove some")


def _check_not_listed(declared: AddressSet | None, prefixes: set[Prefix]) -> None:
    if declared and (listed := prefixes.intersection(declared.members)):
        cause = f"the chain's own files list {prefix_text(min(listed))} in {declared.name}"
        raise Conflict(None, cause, "nothing was changed; remove it there, and apply")
