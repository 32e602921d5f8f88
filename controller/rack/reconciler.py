"""Makes the switch and the rewriters follow the state. Every change and every repair goes this way.

`converge` is the whole routine, and its caller holds `Rack.change_lock`. The other functions are parts
of it. A failover calls only `steer`, which has a lock of its own, and so never waits for a change.
"""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import replace

from chainfold.controller.rack import ownership
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter import cluster, shard_assignment
from chainfold.controller.rewriter.server import Server, preferring_loggers
from chainfold.controller.rewriter.tables import drop_others, refusals
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.controller.switch.updates import differences
from chainfold.synthesizer.backends.entries import Changes, Key

SETTLE_S = 0.1  # For a switch's queues to empty.


async def converge(rack: Rack) -> None:
    """Writes only what differs from the state, and is safe to repeat after a failure at any point."""
    if rack.switch().driver.needs_pipeline:
        await _converge_on_other_program(rack)
    else:
        await prepare(rack)
        await _switch_over(rack)
        await _tidy_runtime(rack)
        rack.drop_unused_builds()
    rack.step = ""


async def prepare(rack: Rack) -> None:
    """Writes all that the live and the staged versions need before frames can be let in to them."""
    tables = rack.switch()
    await _equip_rewriters(rack)
    await refresh_gateways(rack)
    rack.step = "writing the switch's tables"
    for part in rack.runtime:
        await part.prepare([*rack.live, *filter(None, [rack.staged])])
    steering = _steering_entries(rack)
    for tenant in _tenants_with_banks(rack):
        ingress = rack.ingress_entries(tenant)
        running = any(tables.held.get(key) == wanted for key, wanted in ingress.items())
        await tables.bring(rack.rules(tenant), tenant.allocation, running, steering)


async def _switch_over(rack: Rack) -> None:
    """Lets frames in to the live versions, and removes all others once their frames have left."""
    tables, live, servers = rack.switch(), rack.live, rack.servers.values()
    programs = [tenant.program for tenant in live]
    rack.step = "switching over"
    ingress = {}
    for tenant in live:
        if not tenant.build.is_outline:
            ingress.update(rack.ingress_entries(tenant))
    await tables.write(differences(tables.held, ingress))
    await cluster.activate(servers, programs)

    rack.step = "removing the old chain"
    unwanted = tables.held.keys() - ingress.keys() - _steering_entries(rack).keys()
    for tenant in live:
        unwanted.difference_update(rack.rules(tenant))
        if tenant.build.is_outline:
            unwanted -= rack.held_for(tenant) | rack.ingress_entries(tenant).keys()
    unwanted = {key for key in unwanted if tables.layout.owner(key) == "chains"}
    await _delete(tables, (key for key in unwanted if tables.layout.lets_in(key, tables.held[key])))
    await tables.driver.settle()
    had_others = cluster.has_others(servers, programs)
    if unwanted or had_others:
        await cluster.drain(servers, programs, SETTLE_S)
        await _delete(tables, unwanted & tables.held.keys())
        await tables.driver.settle()
    await cluster.unload(servers, programs)
    if had_others:
        await cluster.share_displaced(servers)


async def _tidy_runtime(rack: Rack) -> None:
    for part in (*rack.runtime, *rack.groundwork):
        await part.tidy()
    live = rack.live
    names = {(tenant.program.chain, name) for tenant in live for name in tenant.table_names}
    if not rack.lost:  # A chain whose build is lost may use any table.
        await drop_others(rack.servers.values(), names)


async def _converge_on_other_program(rack: Rack) -> None:
    """The switch runs a P4 program that takes none of our rules.

    Shards still follow their owners, and a deleted chain's ports still close.
    """
    tables = rack.switch()
    await _equip_rewriters(rack)
    if tables.can_steer:
        wanted = {key for tenant in rack.live for key in rack.ingress_entries(tenant)}
        held = {key for key in tables.held if key.table == tables.layout.entry_table}
        await _delete(tables, held - wanted)


async def _equip_rewriters(rack: Rack) -> None:
    """Gives out the shards that have no owner, and gives each rewriter its shards and programs."""
    await rack.switch().refresh()
    for part in () if rack.switch().driver.needs_pipeline else rack.groundwork:
        await part.prepare([*rack.live, *filter(None, [rack.staged])])
    ownership.recover_failover(rack)
    out = (*rack.state.fenced, *rack.state.drained)
    ready = preferring_loggers(rack.servers[name] for name in rack.links if name not in out)
    rack.state_manager.commit_later(
        lambda state: replace(state, owners=tuple(shard_assignment.filled(state.owners, ready)))
    )
    await steer(rack)
    await load_rewriters(rack)


async def load_rewriters(rack: Rack, *more: Tenant) -> None:
    rack.step = "loading the rewriters"
    tenants = [*rack.live, *filter(None, [rack.staged]), *more]
    for server in rack.servers.values():
        for work in refusals(server):  # The table may no longer be wanted.
            del server.refusals[work]
    links = rack.links
    for part in rack.runtime:
        await part.equip(tenants)
    # One that has connected meanwhile may lack a table. It has asked for another repair.
    equipped = [server for name, server in rack.servers.items() if server.link is links.get(name)]
    has_pools = any(tenant.build.pools for tenant in tenants)
    await cluster.load(equipped, [tenant.program for tenant in tenants], has_pools)
    if rack.staged or more:
        await cluster.share_displaced(rack.servers.values())


async def steer(rack: Rack, fencing: bool = False, release: bool = True) -> None:
    """Points each shard at its owner. The owner gets the shard before the switch sends it packets.

    With `fencing`, the switch shuts out fenced rewriters first of all. With `release`, the former
    owners give their shards up at the end.
    """
    async with rack.steer_lock:
        ownership.recover_failover(rack)
        tables, state = rack.switch(), rack.state
        changes = differences(tables.held, _steering_entries(rack))
        if fencing:
            await tables.write({key: None for key, wanted in changes.items() if not wanted})
        gaining, losing = cluster.reassignments(rack.servers.values(), state, rack.move)
        await cluster.together(gaining)
        await tables.write(differences(tables.held, changes))
        if release:
            if changes and losing:
                await asyncio.sleep(SETTLE_S)
            await cluster.together(losing)


async def cancel_move(rack: Rack, ends: Collection[Server]) -> None:
    """Thaws the shards of a failed move. It needs no switch, which has not been told of the move."""
    rack.move = None
    gaining, losing = cluster.reassignments(ends, rack.state, None)
    await cluster.together(gaining + losing)


def _steering_entries(rack: Rack) -> Changes:
    """The entries that lead to the rewriters and back from them."""
    tables, wiring, tenants = rack.switch(), rack.wiring, _tenants_with_banks(rack)
    if not tables.can_steer:
        return {}
    bindings = (binding for tenant in tenants for binding in tenant.allocation.bindings)
    entries = tables.layout.returns(wiring, bindings)
    # Where no build says which entries pick a rewriter, those in the switch are redirected.
    if tables.driver.needs_pipeline:
        return entries | tables.layout.redirected(tables.held, wiring)
    for tenant in tenants:
        if tenant.build.is_outline:
            choices = tables.layout.redirected(tables.held, wiring)
            entries |= {key: choices[key] for key in rack.keys_in_bank(tenant, choices)}
        else:
            entries |= rack.layout(tenant.build).shard_entries(
                tenant.build, tenant.allocation, wiring
            )
    return entries


def _tenants_with_banks(rack: Rack) -> list[Tenant]:
    """A staged version that shares its bank with the live one has no entries of its own."""
    live, staged = rack.live, rack.staged
    banks = [(tenant.name, tenant.allocation.bank) for tenant in live]
    if staged and (staged.name, staged.allocation.bank) not in banks:
        return [*live, staged]
    return live


async def refresh_gateways(rack: Rack) -> bool:
    """Asks the rewriters for the gateways' MAC addresses, and returns whether any has changed."""
    before = rack.gateways
    rack.gateways = {
        tenant.program.mark: await cluster.gateways(rack.servers.values(), tenant.program)
        for tenant in rack.live
        if tenant.build.offloads
    }
    return rack.gateways != before


async def evict(rack: Rack, tenant: Tenant) -> None:
    """Takes a tenant out of the switch, to make room. Its ports drop all from the first write on."""
    tables = rack.switch()
    await tables.refresh()
    await _delete(tables, rack.ingress_entries(tenant).keys() & tables.held.keys())
    await asyncio.sleep(SETTLE_S)
    await _delete(tables, rack.held_for(tenant))


async def push_pipeline(rack: Rack) -> None:
    """Replaces the switch's P4 program, which empties its tables. No failover writes meanwhile."""
    async with rack.steer_lock:
        tables = rack.switch()
        await tables.driver.push_pipeline()
        tables.prefixes.forget()
        await tables.read()


async def inspect_switch(rack: Rack, tables: ShadowTables) -> None:
    """Repairs the switch's unsafe settings, and reports those that cannot be repaired."""
    for repair in await tables.inspect():
        rack.note(repair)
        rack.dirty.set()
    rack.report("safety", "; and ".join(map(str, tables.hazards)) or None)


async def _delete(tables: ShadowTables, keys: Iterable[Key]) -> None:
    """Lowest priority first, so that no deletion uncovers an entry that was shadowed."""
    await tables.write(dict.fromkeys(sorted(keys, key=lambda key: key.priority)))
