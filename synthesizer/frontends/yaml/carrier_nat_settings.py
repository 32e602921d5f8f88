"""Reads and checks the settings of a `carrier_nat`."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network
from itertools import pairwise
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.division import divide
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.carrier_nat import (
    CarrierNat,
    CarrierTimeouts,
    HoldDown,
    Prefixes,
    StaticMapping,
    place_of,
    size_of,
)

MOST_PREFIXES = 256
MOST_ADDRESSES = 1 << 16  # In a pool.
_PROTOCOLS = {"tcp": 6, "udp": 17}
_RESERVED = [IPv4Network(text) for text in ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3")]


class _Claim(NamedTuple):
    prefix: IPv4Network
    role: str
    node: Node


def by_device(settings: Node, key: str) -> dict[str, Prefixes]:
    """The prefixes under `key`, for each inside device."""
    return {device: _prefixes(claims) for device, claims in _claims(settings, key).items()}


def read_carrier(name: str, settings: Node) -> CarrierNat:
    inside = [claim for claims in _claims(settings, "subscribers").values() for claim in claims]
    public = _listed(settings["pool"], "pool")
    bypass = [claim for claims in _claims(settings, "bypass").values() for claim in claims]
    whole = [(values.address(key), node) for key, node in settings.pairs("one_to_one")]
    mapped = [_Claim(IPv4Network(values.address(n)), "one_to_one", n) for _, n in whole]
    _check_apart([*inside, *public, *bypass, *mapped])
    subscribers, pool = _prefixes(inside), _prefixes(public)
    if size_of(pool) > MOST_ADDRESSES:
        cause = f"the pool has {size_of(pool):,} addresses"
        raise ChainfoldError(settings["pool"].place, cause, f"the most is {MOST_ADDRESSES:,}")
    statics = {StaticMapping(0, (int(a), 0), (int(values.address(n)), 0)): n for a, n in whole}
    for static, node in statics.items():
        _require_among(static.inside[0], subscribers, "subscribers", node)
    return CarrierNat(
        name,
        name,
        subscribers,
        pool,
        divide(settings, subscribers, pool),
        values.number(settings, "shards", 0),
        tuple(_numbers(settings, "quotas").items()),
        CarrierTimeouts(**_numbers(settings, "timeouts")),
        HoldDown(**_numbers(settings, "rest")),
        (*statics, *_forwards(settings, subscribers, pool, {s.inside[0] for s in statics})),
        by_address=settings.text_of("filtering") == "address_dependent",
        answers_syn=settings.text_of("unsolicited_syn") == "unreachable",
        mss=values.number(settings, "mss", 0),
        icmp_rate=values.number(settings, "icmp_rate", values.ICMP_RATE),
    )


def _numbers(settings: Node, key: str) -> dict[str, int]:
    return {name.text: int(value.text) for name, value in settings.pairs(key)}


def _listed(node: Node, role: str) -> list[_Claim]:
    claims = [_Claim(prefix, role, item) for item in node.items() for prefix in values.span(item)]
    if len(claims) > MOST_PREFIXES:
        cause = f"'{role}' comes to {len(claims)} prefixes"
        raise ChainfoldError(node.place, cause, f"join them into {MOST_PREFIXES} at most")
    return claims


def _claims(settings: Node, key: str) -> dict[str, list[_Claim]]:
    if key not in settings:
        return {}
    devices = settings[key].members or {"inside": settings[key]}
    known = settings["subscribers"].members or ["inside"]
    for device, node in devices.items():
        if device == "outside" or device not in known:
            remedy = (
                "name it otherwise" if key == "subscribers" else f"name one of {', '.join(known)}"
            )
            raise ChainfoldError(
                node.place, f"{quoted(device)} cannot be an inside port here", remedy
            )
    return {device: _listed(node, key) for device, node in devices.items()}


def _prefixes(claims: Iterable[_Claim]) -> Prefixes:
    return tuple(claim.prefix for claim in claims)


def _check_apart(claims: list[_Claim]) -> None:
    for claim in claims:
        if special := next((p for p in _RESERVED if p.overlaps(claim.prefix)), None):
            cause = f"{claim.prefix} has addresses in {special}, which no host can have"
            raise ChainfoldError(claim.node.place, cause, "leave them out")
    for one, other in pairwise(sorted(claims, key=lambda claim: claim.prefix)):
        if one.prefix.overlaps(other.prefix):
            first, second = sorted((one, other), key=lambda claim: claim.node.place)
            where = f"under '{first.role}' on line {first.node.place.line}"
            cause = f"{second.prefix} overlaps {first.prefix}, which is {where}"
            raise ChainfoldError(second.node.place, cause, "give each address one role")


def _require_among(address: int, prefixes: Prefixes, key: str, node: Node) -> None:
    if place_of(prefixes, address) is None:
        cause = f"{IPv4Address(address)} is not under '{key}'"
        raise ChainfoldError(node.place, cause, "correct it, or add it there")


def _forwards(
    settings: Node, subscribers: Prefixes, pool: Prefixes, whole: set[int]
) -> list[StaticMapping]:
    found: list[StaticMapping] = []
    taken: dict[tuple[str, values.Endpoint], Node] = {}
    for node in settings.each("forwards"):
        public, inside = values.endpoint(node["public"]), values.endpoint(node["to"])
        if not public.port:
            cause = "a forward needs a public port"
            raise ChainfoldError(
                node["public"].place, cause, f"write it like {public.address}:8080"
            )
        inside = inside._replace(port=inside.port or public.port)
        _require_among(int(public.address), pool, "pool", node["public"])
        _require_among(int(inside.address), subscribers, "subscribers", node["to"])
        if int(inside.address) in whole:
            cause = f"{inside.address} already has every port, by a one-to-one mapping"
            raise ChainfoldError(node.place, cause, "remove this forward")
        for protocol in [node["protocol"].text] if "protocol" in node else _PROTOCOLS:
            for end in public, inside:
                if (first := taken.setdefault((protocol, end), node)) is not node:
                    cause = f"{protocol} {end.address}:{end.port} is already in the forward on line {first.place.line}"
                    raise ChainfoldError(node.place, cause, "keep one of them")
            ends = ((int(end.address), end.port or 0) for end in (inside, public))
            found.append(StaticMapping(_PROTOCOLS[protocol], *ends))
    return found
