"""Learns which VLAN of a range each station is on, and sends on the frames that the switch could not.

A *station* is a subscriber's device, known by its MAC address. The switch shows the agent only frames
from stations that it does not know, so the agent cannot see which known ones are still there. A station
is therefore never aged out. It gives way to newer ones on its own VLAN, and is learned again by its
next frame. It does no I/O, and is given the time.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

MOST_STATIONS = 16_384
MOST_ON_A_VLAN = 64
PROBATION_S = 3  # A station must be silent on its old VLAN for this long before it moves.
UNASKED_PROBATION_S = 300  # The same, if it cannot be asked. A bridge would forget it by then.
_TRUSTED_S = 60  # After it has answered there, claims from other VLANs are ignored for this long.
_LEARNED_A_SECOND = 16  # On each VLAN, so that no subscriber keeps the switch busy.
_COPIES_A_SECOND = 20_000  # Of flooded frames.

_IPV4, _ARP = b"\x08\x00", b"\x08\x06"
_ARP_REQUEST = _ARP + bytes.fromhex("0001 0800 06 04 0001")
_NOBODY = bytes(4)


@dataclass
class Station:
    vlan: int
    address: bytes = _NOBODY  # The IPv4 address that it was last seen with.
    claimed_at: float = math.inf  # Since when its MAC address has been seen on another VLAN.
    trusted_until: float = -math.inf

    def may_move(self, now: float) -> bool:
        wait_s = UNASKED_PROBATION_S if self.address == _NOBODY else PROBATION_S
        return now - self.claimed_at >= wait_s


def _tagged(frame: bytes, vlan: int) -> bytes:
    return frame[:12] + b"\x81\x00" + vlan.to_bytes(2) + frame[12:]


def _sender(frame: bytes) -> bytes:
    """The IPv4 address that an untagged frame comes from."""
    at = {_IPV4: 26, _ARP: 28}.get(frame[12:14])
    return frame[at : at + 4] if at and len(frame) >= at + 4 else _NOBODY


class Stations:
    """Those of one port. Each method returns the tagged frames to send out of it."""

    def __init__(self, vlans: range, own_mac: bytes) -> None:
        self.vlans = vlans
        self.has_changed = True  # Since `for_switch` was last called.
        self._own_mac = own_mac
        self._stations: dict[bytes, Station] = {}
        self._on_vlan: dict[int, dict[bytes, None]] = defaultdict(dict)  # The oldest first.
        self._by_address: dict[bytes, bytes] = {}
        self._second = 0
        self._learned: dict[int, int] = defaultdict(int)  # In this second, by VLAN.
        self._copies = 0
        self._sought: set[bytes] = set()

    def for_switch(self) -> dict[int, int]:
        """Each MAC address's VLAN. One on probation is left out, so that its frames come here."""
        self.has_changed = False
        settled = (item for item in self._stations.items() if item[1].claimed_at == math.inf)
        return {int.from_bytes(mac): station.vlan for mac, station in settled}

    def adopt(self, known: dict[int, int]) -> None:
        """Takes up what the controller has from an earlier agent."""
        for number, vlan in known.items():
            if vlan in self.vlans and number.to_bytes(6) not in self._stations:
                self._add(number.to_bytes(6), vlan)

    def arrived(self, tagged: bytes, now: float) -> list[bytes]:
        """For a copy of a frame from a station that the switch does not know."""
        self._begin_second(now)
        mac, vlan = tagged[6:12], int.from_bytes(tagged[14:16]) & 0xFFF
        if len(tagged) < 18 or vlan not in self.vlans or mac[0] & 1:
            return []
        station = self._stations.get(mac)
        if station and station.vlan != vlan and not station.may_move(now):
            return self._question(mac, station, now)
        if not station or station.vlan != vlan:
            if self._learned[vlan] >= _LEARNED_A_SECOND:
                return []
            self._learned[vlan] += 1
            station = self._add(mac, vlan)
        elif station.claimed_at != math.inf:
            station.claimed_at, station.trusted_until = math.inf, now + _TRUSTED_S
            self.has_changed = True
        self._note_address(mac, station, _sender(tagged[:12] + tagged[16:]))
        return []

    def _question(self, mac: bytes, station: Station, now: float) -> list[bytes]:
        """Another VLAN claims a station's MAC address, so the station is asked whether it is still there."""
        if now < station.trusted_until:
            return []
        if station.claimed_at == math.inf:
            station.claimed_at, self.has_changed = now, True
        if station.address == _NOBODY:
            return []
        return [_tagged(self._probe(mac, station.address), station.vlan)]

    def leaving(self, frame: bytes, now: float) -> list[bytes]:
        """For a frame whose VLAN the switch does not know. Unicast is never flooded."""
        self._begin_second(now)
        mac, kind = frame[:6], frame[12:14]
        if station := self._stations.get(mac):
            return [_tagged(frame, station.vlan)]
        if frame[12:22] == _ARP_REQUEST:
            # The last station to use an address may have lost it, so a repeated request goes to all.
            target = frame[38:42]
            station = self._stations.get(self._by_address.pop(target, b""))
            return [_tagged(frame, station.vlan)] if station else self._flood(frame)
        if mac[0] & 1:
            return self._flood(frame)
        if kind == _IPV4 and len(frame) >= 34 and mac not in self._sought:
            self._sought.add(mac)
            return self._flood(self._probe(mac, frame[30:34]))  # Its answer shows where it is.
        return []

    def _probe(self, mac: bytes, address: bytes) -> bytes:
        """An ARP probe (RFC 5227), which a host answers without learning anything."""
        sender = self._own_mac + _NOBODY
        return (mac + self._own_mac + _ARP_REQUEST + sender + bytes(6) + address).ljust(60, b"\0")

    def _flood(self, frame: bytes) -> list[bytes]:
        self._copies += len(self.vlans)
        if self._copies > _COPIES_A_SECOND:
            return []
        return [_tagged(frame, vlan) for vlan in self.vlans]

    def _begin_second(self, now: float) -> None:
        if int(now) != self._second:
            self._second, self._copies = int(now), 0
            self._learned.clear()
            self._sought.clear()

    def _note_address(self, mac: bytes, station: Station, address: bytes) -> None:
        if address not in (_NOBODY, station.address):
            self._forget_address(mac, station)
            station.address = address
            self._by_address.setdefault(address, mac)

    def _forget_address(self, mac: bytes, station: Station) -> None:
        if self._by_address.get(station.address) == mac:
            del self._by_address[station.address]

    def _add(self, mac: bytes, vlan: int) -> Station:
        if mac in self._stations:
            self._remove(mac)
        if len(self._on_vlan[vlan]) >= MOST_ON_A_VLAN:
            self._remove(next(iter(self._on_vlan[vlan])))
        elif len(self._stations) >= MOST_STATIONS:
            fullest = max(self._on_vlan.values(), key=len)
            self._remove(next(iter(fullest)))
        station = self._stations[mac] = Station(vlan)
        self._on_vlan[vlan][mac], self.has_changed = None, True
        return station

    def _remove(self, mac: bytes) -> None:
        station = self._stations.pop(mac)
        del self._on_vlan[station.vlan][mac]
        self._forget_address(mac, station)
