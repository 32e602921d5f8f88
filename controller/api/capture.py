"""Gathers one subscriber's frames from every rewriter into a pcapng file."""

import asyncio
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.model import Rack
from chainfold.synthesizer.backends import tags

_POLL_S = 0.2
_SECTION, _INTERFACE, _PACKET, _COMMENT = 0x0A0D0D0A, 1, 6, 1
_ONWARD = {"shard": "handed to its shard's owner", "service": "held, cut or answered"}


async def capture_frames(
    rack: Rack,
    lock: asyncio.Lock,
    address: IPv4Address,
    seconds: float,
    most: int,
    chain: str | None,
) -> bytes:
    """Captures until the time is up, or `most` packets have been seen."""
    if lock.locked():
        raise Conflict(None, "another capture is under way", "wait for it to end")
    ports = {
        binding.slot: (tenant.name, port)
        for tenant in rack.live
        for port, binding in tenant.bindings.items()
    }
    seen: list[dict[str, Any]] = []
    links, deadline = rack.links, time.monotonic() + seconds
    async with lock:
        try:
            for link in links.values():
                await link.capture(int(address), most)
            rack.note(f"capturing {address}")
            while (left := deadline - time.monotonic()) > 0 and len(seen) < most:
                await asyncio.sleep(min(_POLL_S, left))
                for name, link in links.items():
                    for item in await link.capture(int(address), most):
                        if chain in (None, ports.get(item["entry"], ("",))[0]):
                            seen.append(item | {"rewriter": name})
        finally:
            for link in links.values():
                with suppress(ChainfoldError):
                    await link.capture(0, 0)
    items = sorted(seen, key=lambda item: item["microseconds"])[:most]
    section = _block(_SECTION, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    ethernet = _block(_INTERFACE, struct.pack("<HHI", 1, 0, 0))
    return section + ethernet + b"".join(block for item in items for block in _blocks(item, ports))


def _untagged(frame: bytes) -> bytes:
    if frame[12:14] != b"\x81\x00":
        return frame
    labelled = int.from_bytes(frame[14:16]) & tags.KIND_MASK == tags.SHARD
    return frame[:12] + (b"\x08\x00" + frame[22:] if labelled else frame[16:])


def _blocks(item: dict[str, Any], ports: dict[int, tuple[str, str]]) -> Iterator[bytes]:
    """The frame as it came, unless an action made it or held it back, and as it ended."""

    def port(key: str) -> str:
        return "/".join(ports.get(item[key], ("an old version's port",)))

    if "exit" in item:
        fate = f"out of {port('exit')}"
    else:
        fate = f"dropped: {item['drop']}" if "drop" in item else _ONWARD[item["onward"]]
    for side, comment in ("before", f"before: into {port('entry')}"), ("after", f"after: {fate}"):
        whole = bytes.fromhex(item[side]["frame"])
        if frame := _untagged(whole) if side == "before" else whole:
            text = f"{comment}, on {item['rewriter']}".encode()
            length = item[side]["length"] - len(whole) + len(frame)
            head = struct.pack("<5I", 0, *divmod(item["microseconds"], 1 << 32), len(frame), length)
            options = struct.pack("<HH", _COMMENT, len(text)) + _padded(text) + bytes(4)
            yield _block(_PACKET, head + _padded(frame) + options)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _block(kind: int, body: bytes) -> bytes:
    """A pcapng block. dpkt's writer cannot record that a frame was longer than its snapshot."""
    size = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + size + body + size
