"""Puts a chain's ports on the rack's, and checks that each has its port or VLANs to itself."""

from collections.abc import Mapping, Sequence
from itertools import count

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.controller.build.build import Build
from chainfold.controller.config.rackfile import AGENT, RackFile
from chainfold.controller.errors import BadRequest, Conflict
from chainfold.controller.rack.model import Rack
from chainfold.controller.store.state import RING, Attachment, Version
from chainfold.synthesizer.model.chain import find_port, find_renames


def _by_full_name(given: Mapping[str, Attachment], wired: tuple[str, ...]) -> dict[str, Attachment]:
    """A port may be given by a short name, as `inside` is for `fw.inside`."""
    found: dict[str, Attachment] = {}
    for name, at in given.items():
        try:
            port = find_port(name, wired, "port")
        except ChainfoldError as error:
            raise BadRequest(error.place, error.cause, error.remedy) from None
        if found.setdefault(port, at) != at:
            both = f"{quoted(str(found[port]))} and {quoted(str(at))}"
            cause = f"the chain's {port} is put on both {both}"
            raise BadRequest(None, cause, "give it one --port")
    return found


def renamed_ports(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    """The new name of each old port that the chain still has.

    A port is "FUNCTION.device". If another function now has it, the device's name tells which it is.
    """
    before, after = ({port: port.partition(".")[2] for port in ports} for ports in (old, new))
    return {port: port for port in old if port in new} | find_renames(before, after)


def attach(
    rack: Rack, build: Build, before: Version | None, given: Mapping[str, Attachment]
) -> tuple[Attachment, ...]:
    """A port that is not `given` stays where it was `before`, or else takes the rack's port of the same name."""
    found = _twins(rack, build, before) | {p: Attachment(RING + p) for p in build.ring_ports}
    wired = tuple(port for port in build.ports if port not in found)
    found |= _by_full_name(given, wired)
    if before:
        kept = {
            p: at for p, at in before.attachments.items() if not at.on_ring and at.port != AGENT
        }
        found = {new: kept[old] for old, new in renamed_ports(list(kept), wired).items()} | found
    for port in wired:
        at = found.setdefault(
            port, Attachment(port if port in rack.file.ports else port.partition(".")[2])
        )
        if at.port not in (names := [name for name in rack.file.ports if name != AGENT]):
            cause = f"the rack has no port {quoted(at.port)} for the chain's {port}"
            raise BadRequest(
                None, cause, f"give --port {port}=NAME, with one of {', '.join(names)}"
            )
    return tuple(found[port] for port in build.ports)


def _twins(rack: Rack, build: Build, before: Version | None) -> dict[str, Attachment]:
    """Each twin's port takes a VLAN of the agent's link, and keeps it from version to version."""
    routers = build.live_routers
    ports = [own.twin_port for router in routers for own in router.interfaces if own.twin]
    if ports and AGENT not in rack.file.ports:
        cause = "the chain has twins, and the rack has no link to `chainfold agent`"
        raise BadRequest(None, cause, "add 'agent' to the rack file")
    old = {p: at for p, at in before.attachments.items() if at.port == AGENT} if before else {}
    kept = {new: old[port] for port, new in renamed_ports(list(old), ports).items()}
    free = (Attachment(AGENT, vlan) for vlan in count(1))
    free = (at for at in free if at not in old.values())
    return {port: kept.get(port) or next(free) for port in ports}


def _why_not_by_vlan(file: RackFile, at: Attachment) -> str | None:
    if at.vlan and len(file.ports[at.port]) > 1 and at.port not in file.bundles:
        return f"{at.port} is a list of ports, and no bundle"
    if at.vlan and file.switch.target == "onos":
        return "the switch is behind ONOS"
    if at.last_vlan and AGENT not in file.ports:
        return "the rack file has no 'agent', which learns each subscriber's VLAN"
    return None


def _collide(one: Attachment, other: Attachment) -> bool:
    if one.port != other.port:
        return False
    if not (one.vlan and other.vlan):
        return True
    return max(one.vlan, other.vlan) <= min(at.last_vlan or at.vlan for at in (one, other))


def check_ports(rack: Rack, name: str, build: Build, ports: Sequence[Attachment]) -> None:
    layout, others = rack.switch().layout, [t for t in rack.live if t.name != name]
    if len(others) >= layout.most_chains:
        cause = f"this rack already has {len(others)}, the most chains that it can"
        raise Conflict(None, cause, "delete one")
    pinned = name if build.pinned else next((t.name for t in others if t.build.pinned), None)
    if others and pinned:
        cause = f"{pinned} must run on one core, which would hold back every chain"
        raise Conflict(None, cause, "give it a rack of its own")
    twinned = [
        router.name for router in build.live_routers if any(i.twin for i in router.interfaces)
    ]
    if twinned:
        twinned += [
            f"chain {t.name}" for t in others if any(a.port == AGENT for a in t.version.ports)
        ]
    if len(twinned) > 1:
        cause = (
            f"{twinned[0]} and {twinned[1]} both have twins, and the agent has one routing table"
        )
        raise Conflict(None, cause, "give twins to one router of the rack")
    taken = [(at, f"chain {t.name}") for t in others for at in t.version.ports]
    for port, at in zip(build.ports, ports, strict=True):
        if at.on_ring:
            continue
        if at.port not in rack.file.ports:
            cause = f"the rack no longer has the port {at.port}"
            raise Conflict(None, cause, "apply the chain with --port")
        if why := _why_not_by_vlan(rack.file, at):
            cause = f"{at.port} cannot be shared out by VLAN, since {why}"
            raise Conflict(None, cause, "give the chain a whole port, or change the rack file")
        for other, whose in taken:
            if _collide(at, other):
                cause = f"{port} cannot have {at}, since {whose} has {other}"
                raise Conflict(None, cause, "give it a port or VLAN of its own")
        taken.append((at, port))


def check_fits(rack: Rack, file: RackFile) -> None:
    """Checks that the rack file can carry the chains that are live."""
    place = Place(str(file.path))
    for name, chain in rack.state.chains.items():
        shared = len(rack.state.chains) > 1 or any(at.vlan for at in chain.live.version.ports)
        if file.switch.target == "onos" and shared:
            cause = f"ONOS takes one chain, on whole ports, and {name} is not such a chain"
            raise Conflict(place, cause, "put the 'target' back")
        wired = (at.port for at in chain.live.version.ports if not at.on_ring)
        if gone := [port for port in wired if port not in file.ports]:
            cause = f"the chain {name} is on the port {gone[0]}, which is not here"
            raise Conflict(place, cause, "put it back")
        for at in chain.live.version.ports:
            if why := _why_not_by_vlan(file, at):
                raise Conflict(
                    place, f"the chain {name} is on {at}, and now {why}", "put that back"
                )
