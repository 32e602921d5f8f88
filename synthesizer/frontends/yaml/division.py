"""Chooses how a carrier NAT's pool is shared out among shards and subscribers."""

from math import ceil, gcd

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.carrier_nat import Division, Prefixes, size_of

_PORTS = 1024, 65535
_POWERS = (1, 2, 4, 8, 16, 32, 64)
# Unless `shards` says otherwise, an address has at most 8 lanes, each of at least 256 ports.
# A narrower lane would fill while its neighbours stand idle.
_USUAL_LANES, _USUAL_PORTS = 8, 256
_OVERFLOW_BLOCK = 128
_LEAST_RANGE = 16


def divide(settings: Node, subscribers: Prefixes, pool: Prefixes) -> Division:
    low, high = values.port_range(settings["ports"]) if "ports" in settings else _PORTS
    block = values.number(settings, "block", 0)
    if block > high - low + 1:
        cause = f"a block of {block:,} ports does not fit in {low}-{high}"
        raise ChainfoldError(settings["block"].place, cause, "make it smaller")
    whole = Division(1, 1, low, high, block, 0, 0, 0, 0, (low, high + 1))
    if "deterministic" in settings:
        return _deterministic(settings, whole, subscribers, size_of(pool))
    return _dynamic(settings, whole, size_of(pool))


def _cuts(start: int, end: int, lanes: int) -> tuple[int, ...]:
    """Where lanes start: at powers of two if that is nearly even, so that a switch needs one mask a
    lane."""
    unit = (1 << (end - 1).bit_length()) // lanes
    aligned = (start, *(unit * n for n in range(1, lanes)), end)
    if min(aligned[1] - start, end - aligned[-2]) * 2 * lanes >= end - start:
        return aligned
    return tuple(start + (end - start) * n // lanes for n in range(lanes + 1))


def _dynamic(settings: Node, whole: Division, addresses: int) -> Division:
    """Divides a pool into as many shards as can be, with the fewest lanes on each address."""
    given = values.number(settings, "shards", 0)
    least = max(1, whole.block) if given else max(_USUAL_PORTS, 4 * whole.block)
    for shards in [given] if given else reversed(_POWERS):
        for lanes in (n for n in _POWERS if n <= (shards if given else min(shards, _USUAL_LANES))):
            groups = shards // lanes
            way = whole._replace(
                groups=groups, lanes=lanes, cuts=_cuts(whole.low, whole.high + 1, lanes)
            )
            even = 8 * (addresses % groups) <= addresses
            if even and (lanes == 1 or way.narrowest >= least):
                return way
    cause = f"the pool's ports cannot be shared out among {given} shards"
    raise ChainfoldError(settings["shards"].place, cause, "have fewer, or smaller blocks")


def _deterministic(
    settings: Node, whole: Division, subscribers: Prefixes, addresses: int
) -> Division:
    """Divides a pool as in RFC 7422, section 2. The first and last subscriber addresses are no hosts."""
    node = settings["deterministic"]
    factor = values.number(node, "dynamic_factor", 0)
    skipped, last = (1 if subscribers[n].num_addresses > 2 else 0 for n in (0, -1))
    hosts = size_of(subscribers) - skipped - last
    ranges = ceil(hosts / addresses)
    size = (whole.high - whole.low + 1) // (ranges + factor)
    if size < _LEAST_RANGE:
        cause = f"{hosts:,} subscribers on {addresses:,} addresses would get {size} ports each"
        remedy = "list only the prefixes that are in use, enlarge the pool, or use 'block' instead"
        raise ChainfoldError(node.place, cause, remedy)
    most = min(prefix.num_addresses for prefix in subscribers)
    shards = values.number(settings, "shards", min(most, max(_USUAL_LANES, gcd(64, addresses))))
    if shards > most:
        cause = f"a prefix of {most} subscribers cannot be dealt to {shards} shards"
        raise ChainfoldError(settings["shards"].place, cause, f"have {most} at most")
    groups, start = gcd(shards, addresses), whole.low + size * ranges
    cuts = _cuts(start, whole.high + 1 if factor else start, shards // groups)
    way = Division(groups, shards // groups, *whole[2:5], size, ranges, skipped, hosts, cuts)
    if factor and way.narrowest < max(1, way.block):
        cause = f"each shard has {way.narrowest} dynamic ports on an address, which is no block"
        raise ChainfoldError(
            node.place, cause, "raise 'dynamic_factor', or lower 'block' or 'shards'"
        )
    return way._replace(block=way.block or min(_OVERFLOW_BLOCK, way.narrowest))
