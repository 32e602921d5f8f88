"""What blocks, sets and FlowSpec rules share: their journals, their protection and their refusals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from chainfold.common.errors import ChainfoldError
from chainfold.controller.errors import BadRequest, Conflict
from chainfold.controller.rack.filters.protection import Protection, protection_of
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.store.journal import Journal, Journals

KINDS = ("block", "set", "flowspec")


class Ledger:
    def __init__(self, rack: Rack) -> None:
        self.rack = rack
        self.journals = Journals(rack.store, rack.clock)
        self.refusals = Counter[tuple[int, str]]()  # By a chain's id and one of `KINDS`.

    def versions(self, chain: int) -> list[Tenant]:
        """The live one, and one that is being installed."""
        rack, staged = self.rack, self.rack.staged
        live = [
            rack.tenant_named(name) for name, own in rack.state.chains.items() if own.id == chain
        ]
        return [*live, staged] if staged and staged.program.chain == chain else live

    def _peers(self, tenant: Tenant) -> Journal[int, bool]:
        return self.journals.get(tenant.program.chain, "peers")

    def protection(self, tenant: Tenant) -> Protection:
        versions = [tenant, *self.versions(tenant.program.chain)]
        routers = dict.fromkeys(r for each in versions for r in each.build.live_routers)
        # A controller that has just started has yet to hear from the feed of routes.
        peers = self.rack.bgp_peers.get(tenant.name, self._peers(tenant).entries)
        return protection_of(routers, sorted(peers) if routers else (), self.rack.file.protected)

    async def follow_peers(self, tenants: Sequence[Tenant]) -> None:
        """Stores the BGP peers. A change asks for a repair, which suspends or resumes blocks."""
        for tenant in tenants:
            if (peers := self.rack.bgp_peers.get(tenant.name)) is not None:
                journal = self._peers(tenant)
                if changed := journal.entries.keys() ^ peers:
                    self.rack.dirty.set()
                await journal.edit({peer: peer in peers or None for peer in changed}, force=True)

    @contextmanager
    def refusing(self, tenant: Tenant, kind: str, what: str) -> Iterator[None]:
        """Gives an error an event and a count. One of the store or of a device becomes a `Conflict`."""
        try:
            yield
        except ChainfoldError as error:
            self.refusals[tenant.program.chain, kind] += 1
            self.rack.note(f"{tenant.name} refuses {what}: {error.cause}")
            if isinstance(error, BadRequest | Conflict):
                raise
            raise Conflict(error.place, error.cause, error.remedy) from None
