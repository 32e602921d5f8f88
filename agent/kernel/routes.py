"""The kernel's messages about IPv4 routes and next-hop objects."""

import errno
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from chainfold.agent.kernel.netlink import (
    GET_NEXT_HOP,
    GET_ROUTE,
    Message,
    Netlink,
    attribute,
    attributes,
    number,
    word,
)
from chainfold.common.prefixes import Prefix, address_of, length_of, prefix_of

UNICAST, BLACKHOLE, UNREACHABLE, PROHIBIT = 1, 6, 7, 8  # A route's types.
CONNECTED, ANNOUNCED = 2, 207  # Its protocols. The second is the agent's own.

_DESTINATION, _DEVICE, _GATEWAY, _METRIC, _MULTIPATH = 1, 4, 5, 6, 9
_TABLE, _OTHER_GATEWAY, _ENCAPSULATION, _OBJECT = 15, 18, 22, 30
_HEADER = struct.Struct("BBxBBBxBI")  # struct rtmsg
_PATH = struct.Struct("HBBi")  # struct rtnexthop
_IS_DEAD = 0x1

_ID, _MEMBERS, _DISCARDS, _ITS_DEVICE, _ITS_GATEWAY, _ITS_ENCAPSULATION = 1, 2, 4, 5, 6, 8
_OBJECT_HEADER = 8  # struct nhmsg
_MEMBER = struct.Struct("IHxx")  # struct nexthop_grp


class Path(NamedTuple):
    device: int
    gateway: bytes  # Empty if the destination is on the link.
    weight: int
    is_plain: bool  # Its gateway is not an IPv6 address, and it adds no label or tunnel.


class Route(NamedTuple):
    """All that matters of a route but its prefix. It has either paths or a next-hop object."""

    metric: int
    protocol: int
    kind: int
    paths: tuple[Path, ...]
    next_hop: int


class NextHopObject(NamedTuple):
    path: Path | None  # None for a blackhole or a group.
    members: tuple[tuple[int, int], ...]  # A group's ids and weights.


def prefix_in(body: bytes) -> Prefix:
    return prefix_of(int.from_bytes(attributes(body, _HEADER.size).get(_DESTINATION, b"")), body[1])


def route_in(body: bytes, table: int) -> Route | None:
    """None unless it is an IPv4 route of that table, for any type of service."""
    family, _, service, _, protocol, kind, flags = _HEADER.unpack_from(body)
    found = attributes(body, _HEADER.size)
    if family != socket.AF_INET or service or number(found.get(_TABLE)) != table:
        return None
    metric = number(found.get(_METRIC))
    if _OBJECT in found:
        # The kernel reports the object's present type and paths, which can change under the route.
        kind = UNICAST if kind == BLACKHOLE else kind
        return Route(metric, protocol, kind, (), number(found[_OBJECT]))
    if _MULTIPATH in found:
        return Route(metric, protocol, kind, tuple(_paths(found[_MULTIPATH])), 0)
    paths = () if flags & _IS_DEAD else (_path(number(found.get(_DEVICE)), 1, found),)
    return Route(metric, protocol, kind, paths, 0)


def _path(device: int, weight: int, found: dict[int, bytes]) -> Path:
    is_plain = _OTHER_GATEWAY not in found and _ENCAPSULATION not in found
    return Path(device, found.get(_GATEWAY, b""), weight, is_plain)


def _paths(data: bytes) -> Iterator[Path]:
    while data:
        length, flags, extra_weight, device = _PATH.unpack_from(data)
        if not flags & _IS_DEAD:
            yield _path(device, extra_weight + 1, attributes(data[:length], _PATH.size))
        data = data[length:]


def next_hop_in(body: bytes) -> tuple[int, NextHopObject]:
    found = attributes(body, _OBJECT_HEADER)
    members = tuple(
        (member, extra_weight + 1)
        for member, extra_weight in _MEMBER.iter_unpack(found.get(_MEMBERS, b""))
    )
    if members or _DISCARDS in found:
        return number(found[_ID]), NextHopObject(None, members)
    gateway = found.get(_ITS_GATEWAY, b"")
    is_plain = len(gateway) <= 4 and _ITS_ENCAPSULATION not in found
    path = Path(number(found.get(_ITS_DEVICE)), gateway, 1, is_plain)
    return number(found[_ID]), NextHopObject(path, ())


def read_next_hops(kernel: Netlink) -> dict[int, NextHopObject]:
    dump = kernel.dump(GET_NEXT_HOP, bytes(_OBJECT_HEADER))
    return dict(next_hop_in(body) for _, _, body in dump)


def dump_routes(kernel: Netlink, table: int, protocol: int = 0) -> Iterator[Message]:
    header = _HEADER.pack(socket.AF_INET, 0, 0, 0, protocol, 0, 0)
    try:
        yield from kernel.dump(GET_ROUTE, header + attribute(_TABLE, word(table)))
    except OSError as error:
        if error.errno != errno.ENOENT:  # A table exists only once it has had a route.
            raise


def announcement(prefix: Prefix, table: int, metric: int) -> bytes:
    """The message that adds or deletes a blackhole route of the agent's own."""
    return (
        _HEADER.pack(socket.AF_INET, length_of(prefix), 0, 0, ANNOUNCED, BLACKHOLE, 0)
        + attribute(_TABLE, word(table))
        + attribute(_DESTINATION, address_of(prefix).to_bytes(4))
        + attribute(_METRIC, word(metric))
    )
