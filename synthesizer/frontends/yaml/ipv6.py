"""Reads `ipv6`: for each entry port, where its IPv6 goes, past every function."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.yaml.building import Request
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.firewall import filtered_ipv6
from chainfold.synthesizer.frontends.yaml.surroundings import has_carrier
from chainfold.synthesizer.model.chain import Branch, Case, Chain, Element, Input, Send, find_port
from chainfold.synthesizer.model.expressions import TRUE, Compare

_IPV6 = Compare("frame", 12, 2, 0xFFFF, "==", 0x86DD)


def with_ipv6_policy(root: Node, chain: Chain, names: Mapping[str, str]) -> Chain:
    """Applies `ipv6`; a chain with a carrier NAT always has a policy. `names` maps renamed devices."""
    if "ipv6" not in root and not has_carrier(root):
        return chain
    stated: dict[str, tuple[str | None, Node]] = {}
    for key, node in root.pairs("ipv6"):
        port = find_port(names.get(key.text, key.text), chain.entries, "entry port", key.place)
        name = names.get(node.text, node.text)
        onward = None if name == "drop" else find_port(name, chain.exits, "exit port", node.place)
        if port in stated or onward == port:
            cause = (
                f"{port} has two policies" if port in stated else f"IPv6 would turn back at {port}"
            )
            raise ChainfoldError(node.place, cause, "name one other port for it, or 'drop'")
        stated[port] = onward, node
    elements, receivers = dict(chain.elements), dict(chain.receivers)
    for port in chain.entries:
        onward, node = stated.get(port, (None, root.members.get("ipv6", root["functions"])))
        outputs = [Input(receivers[port], 0)]
        if onward:
            name = _name(onward, "ipv6_to")
            elements[name] = Element(
                name, "ToDevice", Send(onward.partition(".")[2]), (), node.place
            )
            outputs.append(Input(name, 0))
        cases = Case(_IPV6, 1 if onward else None, node.place), Case(TRUE, 0, node.place)
        name = receivers[port] = _name(port, "ipv6_from")
        elements[name] = Element(
            name, "Classifier", Branch(cases, False), tuple(outputs), node.place
        )
    policy = tuple((port, stated.get(port, (None,))[0]) for port in chain.entries)
    return replace(chain, elements=elements, receivers=receivers, ipv6=policy)


def check_no_filter_is_bypassed(
    chain: Chain, firewalls: Iterable[Request], names: Mapping[str, str]
) -> None:
    """Refuse to carry IPv6 round a firewall whose source filters it in that direction."""
    for firewall in firewalls:
        inner, outer = _sides(chain, firewall, names)
        crossings = {
            way: (port, onward)
            for way, near, far in (("outbound", inner, outer), ("inbound", outer, inner))
            for port, onward in reversed(chain.ipv6)
            if port in near and onward in far
        }
        for way, place in filtered_ipv6(firewall) if crossings else ():
            if way in crossings:
                port, onward = crossings[way]
                cause = (
                    f"this line filters IPv6, but 'ipv6' at {firewall.root['ipv6'].place} carries "
                    f"it from {port} to {onward}, unfiltered, round firewall {firewall.name}"
                )
                remedy = f"IPv6 cannot be filtered yet, so give {port} 'drop' there"
                raise ChainfoldError(place, cause, remedy)


def _sides(chain: Chain, firewall: Request, names: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """The ports that the firewall's inside leads to, and those that its other devices lead to."""

    def beyond(own: list[str]) -> set[str]:
        devices = [names.get(f"{firewall.name}.{d}", f"{firewall.name}.{d}") for d in own]
        passed = {firewall.name}
        for device in devices:
            function = chain.links.get(device, device).partition(".")[0]
            if function not in passed:
                passed.add(function)
                devices += [d for d in (*chain.links, *chain.ports) if d.startswith(f"{function}.")]
        return set(devices) & set(chain.ports)

    exits = [node.text for node in firewall.settings.each("exits")]
    return beyond(["inside"]), beyond(["outside", *exits])


def _name(port: str, role: str) -> str:
    function, _, device = port.partition(".")
    return f"{function}/{role}@{device}"
