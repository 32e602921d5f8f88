"""Writes Open vSwitch's groups so that they hash a flow's whole five-tuple.

Its own choice of hash leaves out UDP's ports, and only OpenFlow 1.5 can ask for another. So groups
are written over a connection of their own, to the socket that each bridge has for `ovs-ofctl`.
"""

import asyncio
import struct
from collections.abc import Container, Mapping
from contextlib import closing
from pathlib import Path

from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow.connection import TIMEOUT_S
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.flows import Bucket, Group

_VERSION = 6
_GROUP_MOD, _BARRIER = 15, 20
_ADD, _MODIFY, _SELECT, _ALL_BUCKETS = 0, 1, 1, 0xFFFFFFFF
_WEIGHT_OF_ONE = struct.pack("!HHH2x", 0, 8, 1)
_WATCHES = {"output": 1, "group": 2}  # The types of a bucket's properties.
# Netronome's property of a group. With the parameter 0, the datapath hashes the five-tuple.
_BY_FIVE_TUPLE = struct.pack("!HHII4x16sQ", 0xFFFF, 40, 0x154D, 1, b"dp_hash", 0)


async def write_groups(
    socket: Path, groups: Mapping[Key, Group], held: Container[Key]
) -> dict[int, wire.Message] | None:
    """Returns the errors, by group. None if the bridge cannot be reached there in OpenFlow 1.5."""
    messages = [
        _message(_GROUP_MOD, place, _group_mod(key.match[0].value, group, key in held))
        for place, (key, group) in enumerate(groups.items())
    ]
    errors = {}
    try:
        reader, writer = await asyncio.open_unix_connection(socket)
        with closing(writer):
            async with asyncio.timeout(TIMEOUT_S):
                if (await wire.receive(reader)).version < _VERSION:
                    return None
                hello, barrier = _message(wire.HELLO, 0), _message(_BARRIER, len(messages))
                writer.write(b"".join((hello, *messages, barrier)))
                while (reply := await wire.receive(reader)).kind != _BARRIER + 1:
                    if reply.kind == wire.ERROR:
                        errors[reply.xid] = reply
    except (OSError, ValueError, asyncio.IncompleteReadError):
        return None
    return errors


def _message(kind: int, xid: int, body: bytes = b"") -> bytes:
    return wire.HEADER.pack(_VERSION, kind, wire.HEADER.size + len(body), xid) + body


def _group_mod(number: int, group: Group, exists: bool) -> bytes:
    buckets = b"".join(_bucket(*pair) for pair in enumerate(group.buckets))
    command = _MODIFY if exists else _ADD
    head = struct.pack("!HBxIH2xI", command, _SELECT, number, len(buckets), _ALL_BUCKETS)
    return head + buckets + _BY_FIVE_TUPLE


def _bucket(number: int, bucket: Bucket) -> bytes:
    actions, properties = wire.action_bytes(bucket.actions), _WEIGHT_OF_ONE
    if bucket.watched:
        properties += struct.pack("!HHI", _WATCHES[bucket.watched.name], 8, bucket.watched.value)
    head = struct.pack("!HHI", 8 + len(actions) + len(properties), len(actions), number)
    return head + actions + properties
