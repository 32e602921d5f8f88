"""Warns of a function outside a NAT that keeps replies or forwarded connections from it."""

from collections.abc import Iterator, Sequence

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.regions import Interval, Region, assuming
from chainfold.synthesizer.frontends.acl.translations import Translate
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Request
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.nat_choice import NatRule
from chainfold.synthesizer.frontends.yaml.surroundings import napt_outside, router_behind
from chainfold.synthesizer.model.fields import DPORT, DST, PROTO, TCP, UDP

_PROTOCOLS = {None: (TCP, UDP), "tcp": (TCP,), "udp": (UDP,)}


def lost_replies(request: Request, public: Interval, place: Place) -> Iterator[tuple[Place, str]]:
    """`public` has the addresses that the line at `place` gives to outbound connections."""
    if not (router := router_behind(request.root, f"{request.name}.outside", "inside")):
        return
    name = router.device.partition(".")[0]
    for address in router.addresses:
        if public[0] <= int(address) <= public[1]:
            text = (
                f"replies to {address} can never come back to {request.name}, because the"
                f" router {name} outside it has that address; put {name} on the inside of {request.name}"
            )
            yield place, text


def dead_forwards(request: Request, inbound: Sequence[NatRule]) -> Iterator[tuple[Place, str]]:
    """`inbound` has a firewall's translations of destinations."""
    if not (name := napt_outside(request.root, request.name)):
        return
    forwards = request.root["functions"][name]["napt"].each("forwards")
    translating = [rule for rule in inbound if isinstance(rule.to, Translate)]
    fed = {r.place for r in translating if any(_feeds(each, r.region) for each in forwards)}
    text = (
        f"no connection from outside reaches this rule, because the napt {name} drops it first;"
        " list the port under that napt's 'forwards'"
    )
    yield from ((rule.place, text) for rule in translating if rule.place not in fed)


def _feeds(forward: Node, region: Region) -> bool:
    address, port = values.endpoint(forward["to"])
    known = {DST: int(address), DPORT: port or int(forward["port"].text)}
    protocols = _PROTOCOLS[forward.text_of("protocol")]
    return any(assuming(region, known | {PROTO: number}) is not None for number in protocols)
