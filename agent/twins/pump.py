"""Carries frames between each twin and its VLAN on the agent's link.

It takes the twins from the kernel and never asks the controller, so nothing can hold it up.
"""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
import time
from contextlib import suppress
from typing import NamedTuple

from chainfold.agent.kernel import netlink
from chainfold.agent.kernel.devices import Device, Role, device_in, read_devices
from chainfold.agent.link import Link
from chainfold.agent.notes import Complaint, Notes
from chainfold.agent.twins.bfd import BfdWatch, Neighbour
from chainfold.agent.twins.frames import bfd_state, is_arp, is_routing, packet_in
from chainfold.agent.twins.tap import open_tap
from chainfold.synthesizer.backends.runtime import LACP_VLANS

_BURST = 64
_REPEAT_S = 1
_ETHTOOL, _SET_GRO = 0x8946, 0x2C


class _Tap(NamedTuple):
    descriptor: int
    role: Role


def _stop_merging(interface: str) -> None:
    """Turns GRO off. A merged TCP segment has no valid checksum, so a twin would drop it."""
    request = ctypes.create_string_buffer(struct.pack("II", _SET_GRO, 0))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket, suppress(OSError):
        where = struct.pack("16sP16x", interface.encode(), ctypes.addressof(request))
        fcntl.ioctl(any_socket, _ETHTOOL, where)


class _Pump:
    def __init__(self, interface: str, notes: Notes) -> None:
        self._link = Link(interface, range(1, LACP_VLANS))
        self._notes = notes
        self._changes = netlink.Netlink(netlink.LINKS)
        self._devices: dict[int, Device] = {}
        self._taps: dict[int, _Tap] = {}  # By the device's number.
        self._by_vlan: dict[int, _Tap] = {}
        self._bfd = BfdWatch()
        self._complaint = Complaint()

    def run(self) -> None:
        self._read_devices()
        told: list[Neighbour] = []
        due = 0.0
        while True:
            link, changes = self._link.fileno(), self._changes.fileno()
            watched = [link, changes, *(tap.descriptor for tap in self._taps.values())]
            ready, _, _ = select.select(watched, [], [], max(0, due - time.monotonic()))
            if link in ready:
                self._to_twins()
            for tap in self._taps.values():
                if tap.descriptor in ready:
                    self._to_wire(tap)
            if changes in ready:
                self._follow_devices()
            now = time.monotonic()
            if (failed := self._bfd.failed(now)) != told or now >= due:
                down = [{"interface": i, "gateway": socket.inet_ntoa(g)} for i, g in failed]
                self._notes.tell(down=down)
                self._attach()
                told, due = failed, now + _REPEAT_S

    def _to_twins(self) -> None:
        for vlan, frame in self._link.waiting():
            if not (tap := self._by_vlan.get(vlan)):
                continue
            if (packet := packet_in(frame)) and is_routing(packet, is_inbound=True):
                if (state := bfd_state(packet)) is not None:
                    self._bfd.received((tap.role.interface, packet.source), state)
            elif not is_arp(frame):
                continue
            with suppress(OSError):  # The device is down, or has just gone.
                os.write(tap.descriptor, frame)

    def _to_wire(self, tap: _Tap) -> None:
        for _ in range(_BURST):
            try:
                frame = os.read(tap.descriptor, 1 << 16)
            except OSError:
                return
            if (packet := packet_in(frame)) and is_routing(packet, is_inbound=False):
                if (state := bfd_state(packet)) is not None:
                    neighbour = tap.role.interface, packet.destination
                    self._bfd.sent(neighbour, state, time.monotonic())
            elif not is_arp(frame):
                continue
            self._link.send(tap.role.vlan, frame)

    def _read_devices(self) -> None:
        with netlink.Netlink() as kernel:
            self._devices = read_devices(kernel)

    def _follow_devices(self) -> None:
        try:
            for kind, _, body in self._changes.notifications(_BURST):
                if device := device_in(body):
                    self._devices[device.number] = device
                    if kind == netlink.DELETE_LINK:
                        del self._devices[device.number]
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            self._changes.close()
            self._changes = netlink.Netlink(netlink.LINKS)
            self._read_devices()
        self._attach()

    def _attach(self) -> None:
        """Opens the twins that are new, and closes those that have gone."""
        taps = {}
        for number, device in self._devices.items():
            if device.role and number in self._taps:
                taps[number] = _Tap(self._taps.pop(number).descriptor, device.role)
            elif device.role:
                try:
                    taps[number] = _Tap(open_tap(device.name), device.role)
                except OSError as error:
                    if device.is_up:  # Until then, its maker may still have it open.
                        self._complaint.set(f"cannot open the twin {device.name}: {error.strerror}")
        for gone in self._taps.values():
            os.close(gone.descriptor)
        self._taps, self._by_vlan = taps, {tap.role.vlan: tap for tap in taps.values()}


def run(interface: str, notes: Notes) -> None:
    with suppress(PermissionError):
        os.nice(-10)  # BFD must be on time while the daemons and the feed are busy.
    _stop_merging(interface)
    _Pump(interface, notes).run()
