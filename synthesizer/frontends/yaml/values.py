"""Addresses and ranges in a YAML chain. Only what these return may go into generated Click."""

import re
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, summarize_address_range
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.yaml.document import Node

ICMP_RATE = 100  # Errors of one kind that an address gets in a second.
_MAC = re.compile(
    r"[0-9a-f]{2}([:-])[0-9a-f]{2}(?:\1[0-9a-f]{2}){4}|[0-9a-f]{4}(?:\.[0-9a-f]{4}){2}"
)
_PREFIX = re.compile(r"[0-9.]+(?:/[0-9]{1,2})?")
_PORT = "([1-9][0-9]{0,4})"


class Endpoint(NamedTuple):
    address: IPv4Address
    port: int | None


def _refuse(node: Node, what: str, example: str) -> ChainfoldError:
    cause = f"{quoted(node.text)} is not {what}"
    return ChainfoldError(node.place, cause, f"write it like {example}")


def address(node: Node) -> IPv4Address:
    try:
        found = IPv4Address(node.text)
    except ValueError:
        raise _refuse(node, "an IPv4 address", "192.0.2.1") from None
    if not 0 < found.packed[0] < 224:
        raise _refuse(node, "the address of one host", "192.0.2.1")
    return found


def interface(node: Node) -> IPv4Interface:
    own, _, length = node.text.partition("/")
    if not re.fullmatch("[1-9]|[12][0-9]|3[0-2]", length):
        raise _refuse(node, "an address with its prefix length", "10.0.0.1/24")
    return IPv4Interface((address(Node(own, node.place)), int(length)))


def network(node: Node) -> IPv4Network:
    try:
        return IPv4Network(node.text if _PREFIX.fullmatch(node.text) else "")
    except ValueError:
        raise _refuse(node, "a prefix with no host bits set", "192.0.2.0/24") from None


def span(node: Node) -> list[IPv4Network]:
    """Reads a prefix, an address, or a range of addresses."""
    first, dash, last = node.text.partition("-")
    if not dash:
        return [network(node)]
    ends = [address(Node(text.strip(), node.place)) for text in (first, last)]
    if ends[0] > ends[1]:
        raise _refuse(node, "a rising range of addresses", "192.0.2.1-192.0.2.14")
    return list(summarize_address_range(*ends))


def number(settings: Node, key: str, default: int) -> int:
    """Reads a number that the schema has checked."""
    return int(settings[key].text) if key in settings else default


def endpoint(node: Node) -> Endpoint:
    host, colon, port = node.text.partition(":")
    if colon and not (re.fullmatch(_PORT, port) and int(port) <= 65535):
        raise _refuse(node, "an address with a port from 1 to 65535", "10.0.0.5:8080")
    return Endpoint(address(Node(host, node.place)), int(port) if colon else None)


def port_range(node: Node) -> tuple[int, int]:
    found = re.fullmatch(f"{_PORT} ?- ?{_PORT}", node.text)
    if not found or not int(found[1]) < int(found[2]) <= 65535:
        raise _refuse(node, "a rising range of ports from 1 to 65535", "1024-65535")
    return int(found[1]), int(found[2])


def mac(node: Node) -> bytes:
    if not _MAC.fullmatch(node.text.lower()):
        raise _refuse(node, "a MAC address", "02:00:00:00:00:01")
    found = bytes.fromhex(re.sub("[:.-]", "", node.text))
    if found[0] & 1:
        raise _refuse(node, "the MAC address of one host", "02:00:00:00:00:01")
    return found
