"""LACP (IEEE 802.1AX, clause 6), as an active system that asks its partner for the fast rate.

It does no I/O, and is given the time. Collecting and distributing start together, as in the standard's
coupled control. The switch takes frames from every member, so it is always ready to collect.
"""

import math
import struct
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

ACTIVE, SHORT_TIMEOUT, AGGREGATES, IN_SYNC, COLLECTING, DISTRIBUTING, DEFAULTED, EXPIRED = (
    1 << bit for bit in range(8)
)
PERIOD_S, TIMEOUT_S = 1, 3
_LEAST_GAP_S = 1 / 3  # At most three frames a second.
_PRIORITY = 32768

_GROUP = bytes.fromhex("0180c2000002")
_LACP, _MARKER = b"\x88\x09\x01", b"\x88\x09\x02"  # The EtherType of slow protocols, and a subtype.
_MARKER_REQUEST, _MARKER_RESPONSE = 1, 2
_PARTY = struct.Struct("!BBH6sHHHB3x")  # Its type and length, then the fields of a `Party`.
_ACTOR_AT, _PARTNER_AT, _FRAME = 16, 36, 124
_COLLECTOR = b"\x03\x10"


class Party(NamedTuple):
    """One end of a link."""

    system_priority: int = 0
    system: bytes = bytes(6)
    key: int = 0
    port_priority: int = 0
    port: int = 0
    state: int = 0

    @property
    def bundle(self) -> tuple[int, bytes, int, int]:
        """Links can be aggregated if their far ends have this in common."""
        alone = 0 if self.state & AGGREGATES else self.port
        return self.system_priority, self.system, self.key, alone


class Member:
    def __init__(self, system: bytes, key: int, number: int, now: float) -> None:
        self.key = key
        self.partner: Party | None = None
        self.is_selected = False  # It leads to the same partner as the rest of the bundle.
        self.began = now
        self._own = Party(_PRIORITY, system, key, _PRIORITY, number)
        self._echo = Party()  # This end, as the partner last described it.
        self._heard = self._sent = -math.inf
        self._said = b""

    @property
    def is_in_use(self) -> bool:
        """Whether frames may be sent on it."""
        ready = IN_SYNC | COLLECTING
        return self._is_agreed and self.partner is not None and self.partner.state & ready == ready

    @property
    def _is_agreed(self) -> bool:
        knows_us = self._echo[:-1] == self._own[:-1]
        return bool(self.is_selected and knows_us and self.partner and self.partner.state & IN_SYNC)

    @property
    def _actor(self) -> Party:
        state = ACTIVE | SHORT_TIMEOUT | AGGREGATES
        if not self.partner:
            state |= DEFAULTED
        if self.is_selected:
            state |= IN_SYNC
        if self._is_agreed:
            state |= COLLECTING | DISTRIBUTING
        return self._own._replace(state=state)

    def receive(self, frame: bytes, now: float) -> bytes | None:
        """Returns the answer, if the frame is a marker that needs one."""
        if len(frame) < _FRAME:
            return None
        if frame[12:15] == _MARKER and frame[16] == _MARKER_REQUEST:
            return _GROUP + self._own.system + frame[12:16] + bytes([_MARKER_RESPONSE]) + frame[17:]
        if frame[12:15] == _LACP:
            kind, _, *actor = _PARTY.unpack_from(frame, _ACTOR_AT)
            # A cable between two of the rack's own ports would otherwise make a loop.
            if kind == 1 and Party(*actor).system != self._own.system:
                if self.partner and self.partner.bundle != Party(*actor).bundle:
                    self.is_selected = False
                self.partner, self._heard = Party(*actor), now
                self._echo = Party(*_PARTY.unpack_from(frame, _PARTNER_AT)[2:])
                if self._echo != self._actor:
                    self._said = b""
        return None

    def forget_partner(self) -> None:
        self.partner, self._echo, self.is_selected = None, Party(), False

    def expire(self, now: float) -> None:
        if now - self._heard > TIMEOUT_S:
            self.forget_partner()

    def frame_due(self, now: float) -> bytes | None:
        """The frame to send, once a second and whenever there is news."""
        # Until it has heard the partner it asks for a quick answer, as an expired port does.
        partner = self.partner or Party(state=SHORT_TIMEOUT)
        parties = _PARTY.pack(1, _PARTY.size, *self._actor) + _PARTY.pack(2, _PARTY.size, *partner)
        frame = (_GROUP + self._own.system + _LACP + b"\x01" + parties + _COLLECTOR).ljust(
            _FRAME, b"\0"
        )
        if now - self._sent < (PERIOD_S if frame == self._said else _LEAST_GAP_S):
            return None
        self._said, self._sent = frame, now
        return frame


def select(members: Iterable[Member]) -> None:
    """In each bundle, selects the members that lead to one partner: the present one while any member
    still reaches it, or else the one that most of them reach. So a wrong cable carries no traffic."""
    bundles: dict[int, list[Member]] = {}
    for member in members:
        bundles.setdefault(member.key, []).append(member)
    for own in bundles.values():
        reached = {member: member.partner.bundle for member in own if member.partner}
        present = [bundle for member, bundle in reached.items() if member.is_in_use]
        chosen = Counter(present or reached.values()).most_common(1)
        for member in own:
            member.is_selected = member in reached and reached[member] == chosen[0][0]
