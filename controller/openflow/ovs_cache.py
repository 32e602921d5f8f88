"""Keeps Open vSwitch's flow cache true to its tables, with megaflows on.

After a change, revalidators look at each cached flow. They delete it if the tables now read a bit
that it ignores, and otherwise give it the new actions. Some releases find the flow to modify by
looking up its first packet, so where two cached flows overlap the wrong one may be modified. The
other then keeps its old actions for as long as it has traffic. Deleting is done by id, and is sound.

On those releases, table 0 holds an eviction entry. It matches no frame, but it makes every cached
flow depend on some bits of `pkt_mark`. Each change picks other bits in the same atomic bundle, so
every older flow is deleted and none is modified. Frames from a wire all have the same `pkt_mark`,
so the cache needs no more flows than before.
"""

import asyncio
import math
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow import ovs_releases
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.ovs_settings import Bridge
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.switch.driver import Reading, Superseded
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.flows import DROP, ENTRY, MAX_PRIORITY, Oxm

# Open vSwitch shrinks its cache until a round of revalidation takes under 2 s. A change may have to
# wait for one round to end, and then for a whole one.
LONGEST_LAG_S = 4
_NUDGE_S = 0.005
_COLLECTING_S = 0.02  # A block must not wait long for the sake of its count.

_NO_REAL_FRAME = Oxm("metadata", 1 << 63)  # In table 0, a real frame has 0.
_TCP = Oxm("eth_type", 0x0800), Oxm("ip_proto", 6)

# With CVE-2023-5366, a segment that misses an entry for a port and TCP flags is cached without its
# flags, and segments that the entry would match then follow it. This entry names no port, so it makes
# every cached TCP flow depend on all flags. It drops only what has all twelve set, reserved ones too.
_READ_FLAGS = Key(ENTRY, MAX_PRIORITY - 2, (*_TCP, Oxm("tcp_flags", 0xFFF)))
# A trace of `_SYN` through these shows whether the switch has that flaw.
_FLAGS_TEST = (
    Key(ENTRY, MAX_PRIORITY, (_NO_REAL_FRAME, *_TCP, Oxm("tcp_dst", 9), Oxm("tcp_flags", 8, 8))),
    Key(ENTRY, MAX_PRIORITY - 1, (_NO_REAL_FRAME,)),
)
_SYN = f"in_port=LOCAL,metadata={_NO_REAL_FRAME.value:#x},tcp,tcp_dst=9,tcp_flags=syn"


def _eviction_key() -> Key:
    """An entry with a random mask of 16 bits.

    Two such masks are the same, or each has a bit that the other lacks. There are 600 million to
    draw from, so no controller need know which were used before it.
    """
    mask = sum(1 << bit for bit in random.SystemRandom().sample(range(32), 16))
    return Key(ENTRY, MAX_PRIORITY, (_NO_REAL_FRAME, Oxm("pkt_mark", 0, mask)))


class FlowCache:
    def __init__(
        self, link: OpenFlowLink, version: str, bridge: Bridge | None, sockets: Sockets | None
    ) -> None:
        self._link = link
        self.bridge = bridge  # Until it is found, nothing shows that the sockets are this switch's.
        self._sockets = sockets
        in_kernel = bridge is not None and bridge.in_kernel
        self._evicts = ovs_releases.may_modify_wrong_flow(version, in_kernel)
        self._standing = [_READ_FLAGS] if ovs_releases.may_ignore_tcp_flags(version) else []
        self._eviction: list[Key] = []
        self._changed_at = self._followed_to = 0.0

    async def start(self) -> None:
        """Call it on a fresh connection, when nothing is known of what the switch has cached."""
        if self._standing:
            self._standing = [_READ_FLAGS, *_FLAGS_TEST]
            await self.renew()
            self._standing = [] if await self._caches_tcp_flags() else [_READ_FLAGS]
        await self.renew()

    async def _caches_tcp_flags(self) -> bool:
        if not (self._sockets and self.bridge):
            return False
        trace = await self._sockets.appctl("ofproto/trace", self.bridge.name, _SYN) or ""
        lines = trace.splitlines()
        return any(line.startswith("Megaflow:") and "tcp_flags" in line for line in lines)

    async def write(self, messages: Sequence[Any], bulk: bytes = b"") -> dict[int, wire.Message]:
        """Send flow-mods that may change what happens to a frame. Returns the errors, by message.

        Those in `bulk` are already encoded as parts of a bundle.
        """
        eviction = [_eviction_key()] if self._evicts else []
        own = [wire.add_flow(key, DROP, wire.SAFEGUARD) for key in (*self._standing, *eviction)]
        request, before = wire.bundle([*messages, wire.delete_safeguards(ENTRY), *own])
        _, errors = await self._link.ask(request, before, bulk)
        self._changed_at = time.monotonic()
        if not errors:
            self._eviction = eviction
        # The first message of `before` opens the bundle.
        return {max(0, place - 1): error for place, error in errors.items()}

    async def renew(self) -> None:
        """Evict the cached flows, after a change that did not come through `write`."""
        for error in (await self.write([])).values():
            if wire.is_superseded(error):
                raise Superseded(self._link.name)
            cause = (
                f"{self._link.name} refused an entry that keeps its flow cache right, "
                f"with {wire.error_text(error)}"
            )
            raise ChainfoldError(None, cause, f"leave room in table {ENTRY}")

    async def settle(self) -> None:
        """Returns once no cached flow is older than the last write.

        Three rounds of revalidation must end: the one under way, a whole one, and one for any flow
        that was being cached at the instant of the write. OpenFlow does not show the rounds, so
        where ovs-vswitchd's own socket is out of reach, this waits for as long as they can take.
        """
        changed_at = self._changed_at
        if changed_at <= self._followed_to:
            return
        for _ in range(3):
            if not await self._await_end_of_round():
                await asyncio.sleep(changed_at + LONGEST_LAG_S - time.monotonic())
                break
        await self._link.ask(wire.barrier())  # It fails if the switch has gone meanwhile.
        self._followed_to = max(self._followed_to, changed_at)

    async def collect_counts(self) -> None:
        """A round credits each cached flow's latest packets to the entries that it matches then."""
        await self._await_end_of_round(time.monotonic() + _COLLECTING_S)

    async def _await_end_of_round(self, deadline: float = math.inf) -> bool:
        if not (self._sockets and self.bridge):
            return False
        waiting = asyncio.create_task(self._sockets.appctl("revalidator/wait"))
        try:
            while not waiting.done():
                if time.monotonic() >= deadline:
                    return False
                # Rounds are half a second apart, but any flow-mod starts one. This deletes nothing.
                nudge = wire.delete_flow(Key(ENTRY, 0, (_NO_REAL_FRAME,)))
                await self._link.ask(wire.barrier(), [nudge])
                await asyncio.wait([waiting], timeout=_NUDGE_S)
            return waiting.result() is not None
        finally:
            waiting.cancel()

    async def set_apart(self, found: Mapping[Key, Reading]) -> dict[Key, Reading]:
        """Takes the cache's own entries out of a reading, and restores any that someone has changed."""
        own = *self._standing, *self._eviction
        if any(key not in found or found[key].instructions != DROP for key in own):
            await self.renew()
        return {
            key: reading
            for key, reading in found.items()
            if key not in own and not (key.table == ENTRY and _NO_REAL_FRAME in key.match)
        }
