"""Says how a carrier NAT's settings change, and which of its mappings that ends on a rack."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, collapse_addresses
from itertools import product

from chainfold.common.errors import counted
from chainfold.synthesizer.model import nat_history
from chainfold.synthesizer.model.carrier_nat import CarrierNat, Prefixes, StaticMapping
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.pool_changes import PoolHistory, why_divided_afresh

_SHOWN = 6  # Items of a list that a line names.
_PROTOCOLS = {6: "tcp", 17: "udp"}


def nat_changes(old: Chain, new: Chain, earlier: nat_history.NatHistory = ()) -> list[str]:
    """`earlier` is the old chain's NAT history, if it runs on a rack."""
    old, earlier = nat_history.apply_history(old, earlier)
    predecessors = nat_history.predecessors(nat_history.carrier_nats(new), earlier)
    before = {nat.name: nat for nat in nat_history.carrier_nats(old)}
    placed, _ = nat_history.apply_history(new, earlier)
    after = {nat.name: nat for nat in nat_history.carrier_nats(placed)}
    lines = []
    for described, history in predecessors.items():
        was, now = before.pop(history.name), after[described.name]
        said = list(_differences(was, now))
        if said:
            said += list(_endings(was, now, history)) or ["no mapping ends"]
        if said and now.division.shards < (afresh := described.division.shards):
            said.append(
                f"it keeps to {counted(now.division.shards, 'shard')}, so that its mappings can stay; "
                f"`shards: {afresh}` would end them, and spread the pool over more cores"
            )
        lines += [f"{now.name}: {text}" for text in said]
    return lines + [f"{name}: every mapping ends, since it is removed" for name in before]


def with_settings_of(new: Chain, old: Chain) -> Chain:
    """The old chain with the new one's settings, for each NAT that translates the same addresses.

    `nat_changes` says those settings better than a list of every packet that they touch.
    """

    def reach(nat: CarrierNat) -> object:
        prefixes = (_collapsed(own, order_matters=False) for own in (nat.subscribers, nat.pool))
        return nat.name, *prefixes, set(nat.statics), nat.answers_syn

    pairs = product(nat_history.carrier_nats(old), nat_history.carrier_nats(new))
    alike = {was: now for was, now in pairs if reach(was) == reach(now)}
    return nat_history.with_carrier_nats(old, alike)


def _settings(nat: CarrierNat) -> dict[str, object]:
    cut = nat.division
    return {
        "subscribers": _collapsed(nat.subscribers, bool(cut.range)),
        "pool": _collapsed(nat.pool, bool(cut.range)),
        "source of ICMP errors": nat.pool[0][0],
        "ports": f"{cut.low}-{cut.high}",
        "block": cut.block or "none",
        "deterministic range": cut.range or "none",
        "shards": cut.shards,
        "filtering": "address_dependent" if nat.by_address else "endpoint_independent",
        "static mappings": sorted(map(_static, nat.statics)),
        "unsolicited_syn": "unreachable" if nat.answers_syn else "silence",
        "mss": nat.mss or "none",
        "icmp_rate": nat.icmp_rate,
        **{f"timeouts.{key}": value for key, value in nat.timeouts._asdict().items()},
        **{f"quotas.{key}": value for key, value in nat.quotas._asdict().items()},
        **{f"rest.{key}": value for key, value in nat.rest._asdict().items()},
    }


def _differences(was: CarrierNat, now: CarrierNat) -> Iterator[str]:
    before, after = _settings(was), _settings(now)
    for key, value in after.items():
        if value != before[key]:
            old, new = (_listed(v) if isinstance(v, list) else v for v in (before[key], value))
            yield f"{key} goes from {old} to {new}"


def _endings(was: CarrierNat, now: CarrierNat, history: PoolHistory) -> Iterator[str]:
    ranges = [(nat.subscribers, nat.pool, nat.division) for nat in (was, now)]
    same_ranges = now.division.range and ranges[0] == ranges[1]
    if not same_ranges and (why := why_divided_afresh(now, history)):
        yield f"every mapping ends, since {why}"
        return
    if gone := _without(was.pool, now.pool):
        yield f"the mappings on {_listed(gone)} end"
    if gone := _without(was.subscribers, now.subscribers):
        yield f"the mappings of {_listed(gone)} end"
    if ports := list(_lost_ports(was, now)):
        yield f"the mappings on ports {_listed(ports)} end"
    if statics := sorted(map(_static, set(was.statics) ^ set(now.statics))):
        yield f"the mappings that use either end of {_listed(statics)} end"


def _lost_ports(was: CarrierNat, now: CarrierNat) -> Iterator[str]:
    """The ranges of ports that are no longer handed out, or by other shards than before."""
    before, after = _rows_by_port(was), _rows_by_port(now)
    lost = {port for port, row in before.items() if after.get(port) != row}
    firsts = sorted(port for port in lost if port - 1 not in lost)
    lasts = sorted(port for port in lost if port + 1 not in lost)
    return (f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True))


def _rows_by_port(nat: CarrierNat) -> dict[int, int]:
    cut = nat.division
    found: dict[int, int] = {}
    for row, start, end in zip(nat.layout.deal.lanes, cut.cuts, cut.cuts[1:], strict=False):
        found |= dict.fromkeys(range(start, end - (end - start) % max(1, cut.block)), row)
    return found


def _collapsed(prefixes: Prefixes, order_matters: bool) -> list[IPv4Network]:
    return list(prefixes if order_matters else collapse_addresses(prefixes))


def _without(prefixes: Prefixes, others: Prefixes) -> list[IPv4Network]:
    left = list(prefixes)
    for other in others:
        parts = (p.address_exclude(other) if other.subnet_of(p) else [p] for p in left)
        left = [p for part in parts for p in part if not p.subnet_of(other)]
    return list(collapse_addresses(left))


def _static(static: StaticMapping) -> str:
    (inside, inside_port), (public, port) = static.inside, static.public
    if not static.protocol:
        return f"{IPv4Address(public)} = {IPv4Address(inside)}"
    ends = f"{IPv4Address(public)}:{port} = {IPv4Address(inside)}:{inside_port}"
    return f"{_PROTOCOLS[static.protocol]} {ends}"


def _listed(items: list[IPv4Network] | list[str]) -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return ", ".join(map(str, items[:_SHOWN])) + more or "none"
