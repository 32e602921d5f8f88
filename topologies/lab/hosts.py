"""Chooses the name and addresses of the lab's host on each port."""

import re
from dataclasses import replace
from typing import NamedTuple

from chainfold.synthesizer.model.chain import Chain, Element, Encapsulate, Routes, Send, device_name
from chainfold.synthesizer.model.fields import GROUP_BIT
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.synthesizer.model.operations import AnswerARP
from chainfold.synthesizer.reference.interpreter import Interpreter

# Every host's MAC address and its gateway's, so that a frame that the chain leaves alone arrives.
_SHARED_MAC = 0x020000000001
_TEST_NETWORK = 0xC6120002  # 198.18.n.2, for a port that no route leads to.
_ARP_REQUEST = bytes.fromhex("ffffffffffff 020000000001 0806 0001 0800 0604 0001 020000000001")
_PROMPT_WORDS = (
    "s1 net exit quit help link links nodes dump sh py px time source switch ports counters agent"
)


class Host(NamedTuple):
    name: str
    port: str
    addresses: tuple[int, ...]
    mac: int
    gateway_mac: int
    gateway: int | None  # An address that the chain answers ARP for, on this port.


def plan_hosts(chain: Chain) -> list[Host]:
    """A host takes the MAC address that the chain sends to, and an address that it routes there."""
    chain = replace(chain, links=chain.links_through_opaque, ports=chain.ends(chain.ports))
    devices = [port.partition(".")[2] for port in chain.ports]
    hosts = []
    for index, (port, device) in enumerate(zip(chain.ports, devices, strict=True)):
        usable = re.fullmatch("[a-z][a-z0-9]{2,9}", device) and devices.count(device) == 1
        name = device if usable and device not in _PROMPT_WORDS.split() else f"h{index + 1}"
        addresses = chain.hosts.get(port) or (_routed(chain, port) or _TEST_NETWORK + (index << 8),)
        answering = _answering(chain, port, addresses[0])
        mac = gateway = _SHARED_MAC
        for element in chain.elements.values():
            if (
                isinstance(header := element.behaviour, Encapsulate)
                and _leads_to(chain, element) == port
            ):
                # A router puts its own address where ARP is to fill in the next hop's.
                awaits_arp = answering is not None and header.destination == header.source
                if not awaits_arp and not header.destination & GROUP_BIT:
                    mac = header.destination
                gateway = gateway if header.source & GROUP_BIT else header.source
        hosts.append(Host(name, port, addresses, mac, gateway, answering))
    return hosts


def function_host(function: Opaque, number: int, hosts: list[Host]) -> str:
    """The name of the host that is an opaque function on switch ports."""
    taken = [*_PROMPT_WORDS.split(), *(host.name for host in hosts)]
    usable = re.fullmatch("[a-z][a-z0-9]{2,9}", function.name) and function.name not in taken
    return function.name if usable else f"f{number}"


def _answering(chain: Chain, port: str, host: int) -> int | None:
    """The nearest address for which `host` gets an answer when it asks."""
    answers = (e.behaviour for e in chain.elements.values() if isinstance(e.behaviour, AnswerARP))
    owned = {entry.address for does in answers for entry in does.entries if entry.mask & 1}
    for address in sorted(owned - {host}, key=lambda a: a ^ host) if port in chain.entries else ():
        question = _ARP_REQUEST + host.to_bytes(4) + bytes(6) + address.to_bytes(4)
        outputs = Interpreter(chain).send(port, question)
        if any(out.port == port and out.frame[20:22] == b"\0\2" for out in outputs):
            return address
    return None


def _leads_to(chain: Chain, element: Element) -> str | None:
    """The port at the end of a run of first outputs, unless a later function readdresses the frame."""
    crossed = False
    for _ in chain.elements:
        if isinstance(element.behaviour, Send):
            device = device_name(element.name, element.behaviour.device)
            if chain.links.get(device) not in chain.receivers:
                return device
            element, crossed = chain.elements[chain.receivers[chain.links[device]]], True
        elif element.outputs and not (crossed and isinstance(element.behaviour, Encapsulate)):
            onward = [chain.elements[output.element] for output in element.outputs]
            # A NAT's first outputs lead back, to hairpins and answers. What it lets by goes across.
            across = [e for e in onward if crossed and isinstance(e.behaviour, Send)]
            element = (across or onward)[0]
        else:
            break
    return None


def _routed(chain: Chain, port: str) -> int | None:
    for element in chain.elements.values():
        if isinstance(element.behaviour, Routes):
            routes = element.behaviour.routes
            ends = [_leads_to(chain, chain.elements[output.element]) for output in element.outputs]
            taken = {route.address for route in routes}
            for route in routes:
                if ends[route.output] == port and 0 < route.mask <= 0xFFFFFFF8:
                    return next(
                        (a for a in range(route.address + 2, route.address + 7) if a not in taken),
                        None,
                    )
    return None
