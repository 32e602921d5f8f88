"""Numbers, times and addresses as Click writes them. A reader returns None for anything else.

Names resolve through AddressInfo, never through the host's interfaces or databases, so a file
means the same on every machine. A device's name stands for a MAC address that is made from it.
"""

import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.click import arguments
from chainfold.synthesizer.frontends.click.flatten import Instance

ALL_ONES = 0xFFFFFFFF
_INTEGER = re.compile(
    r"\+?(?:0[xX]([0-9a-fA-F]{1,16})|0[bB]([01]{1,64})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))"
)
_DIGIT_GAP = re.compile(r"(?<=[0-9a-fA-F])_(?=[0-9a-fA-F])")
_OCTETS = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){0,3}")
_MAC = re.compile(r"[0-9a-fA-F]{1,2}([:-])[0-9a-fA-F]{1,2}(?:\1[0-9a-fA-F]{1,2}){4}")
_TIME = re.compile(r"((?:[0-9]{1,12}\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9])?)\s*([a-z]*)")
_UNITS = {
    "": 1,
    "s": 1,
    "sec": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "hr": 3600,
    "d": 86400,
    "day": 86400,
}
_UNITS_PER_SECOND = {"ms": 1e3, "msec": 1e3, "us": 1e6, "usec": 1e6, "ns": 1e9, "nsec": 1e9}
_SUFFIXES = {"ip4": "ip", "ipnet": "net", "ip4net": "net", "ether": "eth", "ethernet": "eth"}


class Prefix(NamedTuple):
    address: int  # Host bits may be set.
    mask: int


def integer(text: str) -> int | None:
    found = _INTEGER.fullmatch(_DIGIT_GAP.sub("", text))
    if not found or not found.lastindex:
        return None
    return int(found[found.lastindex], (16, 2, 8, 10)[found.lastindex - 1])


def integer_in(low: int, high: int) -> Callable[[str], int | None]:
    def read(text: str) -> int | None:
        value = integer(text)
        return value if value is not None and low <= value <= high else None

    return read


def seconds(text: str) -> int | None:
    """A time in whole seconds, rounded up."""
    found = _TIME.fullmatch(text)
    if not found or (found[2] not in _UNITS and found[2] not in _UNITS_PER_SECOND):
        return None
    return math.ceil(float(found[1]) * _UNITS.get(found[2], 1) / _UNITS_PER_SECOND.get(found[2], 1))


def _octets(text: str) -> tuple[int, int] | None:
    """The leading octets of an address, and how many bits they give."""
    if not _OCTETS.fullmatch(text):
        return None
    value, octets = 0, text.split(".")
    for octet in map(int, octets):
        if octet > 255:
            return None
        value = value << 8 | octet
    return value << (32 - 8 * len(octets)), 8 * len(octets)


@dataclass(frozen=True)
class Addresses:
    """Reads addresses for an element whose name starts with `scope`."""

    names: dict[tuple[str, str], Prefix]  # By full name and kind: ip, net, eth, gw or device.
    scope: str = ""

    def ip(self, text: str) -> int | None:
        if octets := _octets(text):
            return octets[0] if octets[1] == 32 else None
        name, _, suffix = text.rpartition(":")
        if suffix in ("bcast", "gw") and not self._named(text, "gw"):
            net = self._named(name, "net")
            host = ALL_ONES if suffix == "bcast" else 1
            return None if net is None else net.address & net.mask | host & ~net.mask
        known = self._named(text, "gw" if suffix == "gw" else "ip")
        return None if known is None else known.address

    def prefix(self, text: str) -> Prefix | None:
        base, slash, length = text.rpartition("/")
        if not slash:
            return self._named(text, "net")
        if length.isascii() and length.isdigit() and len(length) < 3:
            mask = ALL_ONES << (32 - int(length)) & ALL_ONES if int(length) <= 32 else None
        else:
            mask = self.ip(length)
        address, bits = _octets(base) or (self.ip(base), 32)
        if mask is None or address is None or mask & (ALL_ONES >> bits):
            return None
        return Prefix(address, mask)

    def prefix_or_host(self, text: str) -> Prefix | None:
        if prefix := self.prefix(text):
            return prefix
        address = self.ip(text)
        return None if address is None else Prefix(address, ALL_ONES)

    def mac(self, text: str) -> int | None:
        if found := _MAC.fullmatch(text):
            return int.from_bytes(bytes(int(part, 16) for part in text.split(found[1])))
        known = self._named(text, "eth")
        return None if known is None else known.address

    def own_mac(self, text: str) -> int | None:
        """A MAC address of the function itself, for which one of its devices' names may stand."""
        mac = self.mac(text)
        name, _, suffix = text.rpartition(":")
        device = self.names.get(
            (name if _SUFFIXES.get(suffix, suffix) == "eth" else text, "device")
        )
        return device.address if mac is None and device else mac

    def _named(self, text: str, kind: str) -> Prefix | None:
        name, colon, suffix = text.rpartition(":")
        if colon and _SUFFIXES.get(suffix, suffix) != kind:
            return None
        for scope in scopes_of(self.scope):
            if known := self.names.get((scope + (name if colon else text), kind)):
                return known
        return None


def scope_of(element: str) -> str:
    return element[: element.rfind("/") + 1]


def scopes_of(scope: str) -> list[str]:
    """A scope and those around it, innermost first."""
    return [scope[: i + 1] for i in reversed(range(len(scope))) if scope[i] == "/"] + [""]


def _device_macs(function: str, instances: list[Instance]) -> dict[tuple[str, str], Prefix]:
    """A locally administered address for each device, which is the same in every compile."""
    macs = {}
    for instance in instances:
        if instance.kind in ("FromDevice", "PollDevice", "ToDevice") and instance.arguments:
            rest, named = arguments.take_keywords(instance.arguments, ["DEVNAME"])
            name = arguments.unquote((named.get("DEVNAME") or rest[0]).text)
            digest = hashlib.sha256(f"{function}.{name}".encode(errors="replace")).digest()
            macs[name, "device"] = Prefix(int.from_bytes(b"\x02" + digest[:5]), 0)
    return macs


def address_names(function: str, instances: list[Instance]) -> dict[tuple[str, str], Prefix]:
    """Collect what the AddressInfo elements and the devices among `instances` define."""
    names = _device_macs(function, instances)
    for instance in instances:
        if instance.kind != "AddressInfo":
            continue
        reader = Addresses(names, scope_of(instance.name))
        for text, place in instance.arguments:
            name, *addresses = arguments.words(text) or [""]
            if name and not addresses:
                raise ChainfoldError(
                    place, f"{quoted(name)} has no address", "write NAME ADDRESS..."
                )
            full = reader.scope + name.removesuffix(":gw")
            # A later line redefines a name. Within a line, ADDRESS/LENGTH gives both an address and
            # a network, but yields to one that the line has already given.
            given: set[str] = set()
            for word in addresses:
                if (address := reader.ip(word)) is not None:
                    given.add("ip")
                    names[full, "gw" if name.endswith(":gw") else "ip"] = Prefix(address, ALL_ONES)
                elif prefix := reader.prefix(word):
                    is_host = prefix.address & ~prefix.mask or prefix.mask == ALL_ONES
                    if is_host and "ip" not in given:
                        names[full, "ip"] = Prefix(prefix.address, ALL_ONES)
                    if not is_host or "net" not in given:
                        names[full, "net"] = prefix
                    given |= {"ip", "net"} if is_host else {"net"}
                elif (mac := reader.own_mac(word)) is not None:
                    names[full, "eth"] = Prefix(mac, 0)
                elif "::" not in word and word.count(":") != 7:  # No element here reads IPv6.
                    remedy = "give an IPv4 address, a prefix or a MAC address; the host is not asked for any"
                    raise ChainfoldError(place, f"{quoted(word)} is not an address", remedy)
    return names
