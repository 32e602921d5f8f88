"""What a change does to a chain's live flows: counts those that it would end, and hands on the rest."""

import asyncio
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, counted
from chainfold.controller.build.heritage import Heritage
from chainfold.controller.rack.attachments import renamed_ports
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter import cluster
from chainfold.controller.rewriter.client import NewPort, Ports
from chainfold.controller.rewriter.server import Server
from chainfold.controller.store.state import Deployment

# How long a carrier NAT notes its peers before it filters by them: more than a round trip by satellite.
LEARNING_S = 1.0


class Losses(NamedTuple):
    """Counts of a chain's flows and carrier NAT mappings, and then of its firewalls' connections."""

    live: int
    ended: int
    needless: int  # Of the ended: their public address and port would still be valid.
    uncounted: list[str]  # Owners that are dead or of an earlier release, and so are left out.
    has_nat: bool
    connections: dict[str, int] | None  # `live` and `ended`. None without a stateful firewall.

    def harm(self, old_heritage: str, new_heritage: str) -> str | None:
        """Why the change is disruptive, if it is."""
        if self.needless:
            mappings = counted(self.needless, "mapping")
            return f"the change would end {mappings} whose address and port stay valid"
        old_nats, new_nats = (Heritage.of(text).nats for text in (old_heritage, new_heritage))
        if self.uncounted and old_nats and new_nats != old_nats:
            who = ", ".join(self.uncounted)
            return f"a carrier NAT changes, and {who} cannot say how many mappings that would end"
        return None


def as_json(losses: Losses | None) -> dict[str, Any]:
    """The keys of the answer to a change."""
    if not losses:
        return {"mappings": None, "connections": None}
    uncounted = {"uncounted": losses.uncounted}
    mappings = {"live": losses.live, "ended": losses.ended, "needless": losses.needless}
    return {
        "mappings": mappings | uncounted if losses.has_nat else None,
        "connections": losses.connections | uncounted if losses.connections else None,
    }


async def count_losses(rack: Rack, name: str, new: Deployment | None) -> Losses | None:
    """What replacing a chain with `new`, or with nothing, would end. None if it keeps no state."""
    if not (chain := rack.state.chains.get(name)):
        return None
    live = rack.build_at(chain.live)
    has_nat = bool(live.state_tables or not live.program)  # A lost build may have had one.
    if not (has_nat or live.connection_tables):
        return None
    tenant = rack.tenant(name, chain.id, new) if new else None
    program = tenant.program if tenant else None
    ports = _port_changes(rack, tenant) if tenant else {}

    async def ask(server: Server) -> dict[str, int] | None:
        if not (link := server.link):
            return None
        try:
            return await link.assess(chain.id, program, ports)
        except ChainfoldError:
            return None

    owners = rack.owners
    answers = await asyncio.gather(*map(ask, owners))
    counts = [answer for answer in answers if answer]
    connections = {
        "live": sum(count.get("connections", 0) for count in counts),
        "ended": sum(count.get("ended_connections", 0) for count in counts),
    }
    return Losses(
        live=sum(count["mappings"] for count in counts),
        ended=sum(count["ended"] for count in counts),
        needless=sum(count["needless"] for count in counts),
        uncounted=[s.name for s, answer in zip(owners, answers, strict=True) if not answer],
        has_nat=has_nat,
        connections=connections if live.connection_tables else None,
    )


async def hand_over(rack: Rack, new: Tenant) -> None:
    """Has each owner copy the chain's flows to `new`, which is staged and has met no packet yet.

    Unloading `new` undoes this.
    """
    if new.name not in rack.state.chains:
        return
    ports = _port_changes(rack, new)
    links = [link for server in rack.owners if (link := server.link)]
    staged = (cluster.find(link, new.program) for link in links)
    if any(program and program.get("awaits_peers") for program in staged):
        await asyncio.sleep(LEARNING_S)
    leaving = await asyncio.gather(*(link.migrate_flows(new.program, ports) for link in links))
    for source, flows in zip(links, leaving, strict=True):
        if flows:  # These have changed shard. Each rewriter picks out those that are now its own.
            await asyncio.gather(*(link.adopt(flows) for link in links if link is not source))


def _port_changes(rack: Rack, new: Tenant) -> Ports:
    """A flow follows the wire that it came in by, or its port if that is put on a new wire."""
    before, after = rack.tenant_named(new.name).bindings, new.bindings
    names = renamed_ports(list(before), list(after))
    on_wire = {(b.ports, b.vlan): name for name, b in after.items() if b.ports}
    old_wires = {(b.ports, b.vlan) for b in before.values() if b.ports}
    changes = {}
    for name, binding in before.items():
        if now := on_wire.get((binding.ports, binding.vlan)):
            changes[binding.slot] = NewPort(after[now].slot, rewired=names.get(name, now) != now)
        elif name in names and ((moved := after[names[name]]).ports, moved.vlan) not in old_wires:
            changes[binding.slot] = NewPort(moved.slot)
    return changes
