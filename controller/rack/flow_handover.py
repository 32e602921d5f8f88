"""Has the rewriters hand a chain's flows to its next version, before any packet meets that."""

import asyncio

from chainfold.controller.rack.admission import renamed_ports
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter import flow_migration
from chainfold.controller.rewriter.flow_migration import NewPort, Ports


def port_changes(rack: Rack, new: Tenant) -> Ports:
    """A flow follows the wire that it came in by, or its port if that is put on a new wire."""
    chain = rack.state.chains[new.name]
    old = rack.tenant(new.name, chain.id, chain.live)
    names = renamed_ports(old.build.ports, new.build.ports)
    sockets = dict(zip(new.build.ports, new.allocation.sockets, strict=True))
    on_wire = {(s.ports, s.vlan): name for name, s in sockets.items() if s.ports}
    old_wires = {(s.ports, s.vlan) for s in old.allocation.sockets if s.ports}
    changes = {}
    for name, socket in zip(old.build.ports, old.allocation.sockets, strict=True):
        if now := on_wire.get((socket.ports, socket.vlan)):
            changes[socket.slot] = NewPort(sockets[now].slot, rewired=names.get(name, now) != now)
        elif name in names and ((moved := sockets[names[name]]).ports, moved.vlan) not in old_wires:
            changes[socket.slot] = NewPort(moved.slot)
    return changes


async def hand_over(rack: Rack, new: Tenant) -> None:
    """Every owner has `new` staged beside the live version. Unloading it undoes all of this."""
    if new.name not in rack.state.chains:
        return
    ports = port_changes(rack, new)
    links = [link for server in rack.owners if (link := server.link)]
    leaving = await asyncio.gather(
        *(flow_migration.bequeath(link, new.program, ports) for link in links)
    )
    for source, flows in zip(links, leaving, strict=True):
        if flows:  # Their shard has changed. Each rewriter picks out those that are now its own.
            await asyncio.gather(*(link.adopt(flows) for link in links if link is not source))
