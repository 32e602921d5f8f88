"""Runs LACP and the learning of stations on the agent's link, and tells the controller the results.

One thread handles frames, and another talks to the controller. So neither LACP nor a new subscriber
ever waits for the controller, and both go on without it.
"""

import base64
import logging
import select
import socket
import threading
import time
import zlib
from typing import Any

from chainfold.agent.link import Link
from chainfold.agent.ports import lacp
from chainfold.agent.ports.stations import Stations
from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import pack_edits, unpack_edits
from chainfold.controller.api.client import Client
from chainfold.synthesizer.backends.runtime import LACP_VLANS, STATION_VLANS, UNKNOWN_VLANS

_TICK_S = 0.05
_REPORT_S, _LEAST_GAP_S = 0.25, 0.02
# After a report of stations, the next waits so many times as long as that took. Otherwise one subscriber
# that keeps changing its MAC address could keep the controller busy.
_REST, _LONGEST_REST_S = 4, 1
_SETTLING_S = 1.5  # A partner has answered by now, if it is going to.

log = logging.getLogger("chainfold.agent")


class PortService:
    def __init__(self, link: Link, system: bytes) -> None:
        self._link = link
        self._system = system
        self._members: dict[tuple[int, int], lacp.Member] = {}  # By VLAN id and switch port.
        self._down: set[int] = set()  # Switch ports.
        self._stations: dict[int, Stations] = {}  # By slot.
        self._packed: dict[int, bytes] = {}  # What the switch should have of each slot's.
        self._unsent: set[int] = set()  # Slots, until the controller has answered.
        self._in_use: list[int] | None = None
        self._is_configured = False
        self.lock = threading.Lock()
        self.news = threading.Event()

    def take_frames(self, now: float) -> None:
        for vlan, frame in self._link.waiting():
            if vlan >= UNKNOWN_VLANS and (stations := self._stations.get(vlan - UNKNOWN_VLANS)):
                self._send_all(vlan - UNKNOWN_VLANS + STATION_VLANS, stations.leaving(frame, now))
            elif stations := self._stations.get(vlan - STATION_VLANS):
                self._send_all(vlan, stations.arrived(frame, now))
            for member in (each for (own, _), each in self._members.items() if own == vlan):
                if answer := member.receive(frame, now):
                    self._link.send(vlan, answer)

    def _send_all(self, vlan: int, frames: list[bytes]) -> None:
        for frame in frames:
            self._link.send(vlan, frame)

    def tick(self, now: float) -> None:
        members = self._members
        for member in members.values():
            member.expire(now)
        lacp.select(members.values())
        for (vlan, _), member in members.items():
            if frame := member.frame_due(now):
                self._link.send(vlan, frame)
        # An agent that has just started says nothing of a member that may only be slow to answer.
        is_settled = all(m.is_in_use or now - m.began > _SETTLING_S for m in members.values())
        in_use = [port for (_, port), member in members.items() if member.is_in_use]
        if members and in_use != self._in_use and (is_settled or self._in_use is not None):
            log.info("LACP has agreed on the ports: %s", ", ".join(map(str, in_use)) or "none")
            self._in_use = in_use
            self.news.set()
        if any(stations.has_changed for stations in self._stations.values()):
            self.news.set()

    def report(self, with_stations: bool) -> dict[str, Any]:
        for slot, stations in self._stations.items():
            if with_stations and stations.has_changed:
                self._packed[slot] = pack_edits(stations.for_switch())
                self._unsent.add(slot)
        unsent = {str(slot): base64.b64encode(self._packed[slot]).decode() for slot in self._unsent}
        body = {"stations": unsent, "wants_stations": not self._is_configured}
        return body if self._in_use is None else body | {"lacp": self._in_use}

    def configure(self, answer: dict[str, Any], now: float) -> None:
        self._configure_members(answer["lacp"], now)
        before, self._stations, self._unsent = self._stations, {}, set()
        for each in answer["ranges"]:
            slot, vlans = each["slot"], range(each["first"], each["last"] + 1)
            stations = before.get(slot)
            if not stations or stations.vlans != vlans:
                known = self._packed.get(slot, b"") if stations else b""
                stations = Stations(vlans, self._system)
                stations.adopt(unpack_edits(base64.b64decode(each.get("stations", "")) or known))
            elif each["digest"] != zlib.crc32(self._packed.get(slot, b"")):
                stations.has_changed = True
            self._stations[slot] = stations
        self._is_configured = True

    def _configure_members(self, given: list[dict[str, Any]], now: float) -> None:
        before, self._members = self._members, {}
        for each in given:
            member = before.get((each["vlan"], each["port"]))
            if not member or member.key != each["key"]:
                member = lacp.Member(self._system, each["key"], each["number"], now)
            elif not each["up"] and each["port"] not in self._down:
                member.forget_partner()  # Once the link is back, it must be agreed on afresh.
            self._members[each["vlan"], each["port"]] = member
        self._down = {each["port"] for each in given if not each["up"]}


def _keep_reporting(service: PortService, client: Client) -> None:
    problem, stations_due = "", 0.0
    while True:
        service.news.clear()
        began = time.monotonic()
        with service.lock:
            body = service.report(with_stations=began >= stations_due)
        try:
            answer = client.ask("POST", "agent", "ports", body=body)
        except ChainfoldError as error:
            if str(error) != problem:
                log.warning("%s", problem := str(error))
            time.sleep(_REPORT_S)
            continue
        now = time.monotonic()
        if body["stations"]:
            stations_due = now + min(_REST * (now - began), _LONGEST_REST_S)
        with service.lock:
            service.configure(answer, now)
        problem = ""
        time.sleep(_LEAST_GAP_S)
        service.news.wait(_REPORT_S)


def run(interface: str, client: Client) -> None:
    link = Link(interface, range(LACP_VLANS, 0xFFF))
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as asking:
        asking.bind((interface, 0))
        system = asking.getsockname()[4]  # The interface's MAC address names the rack to partners.
    service = PortService(link, system)
    reporter = threading.Thread(target=_keep_reporting, args=(service, client), daemon=True)
    reporter.start()
    while reporter.is_alive():
        select.select([link], [], [], _TICK_S)
        with service.lock:
            service.take_frames(time.monotonic())
            service.tick(time.monotonic())
