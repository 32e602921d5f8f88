"""A rack that runs one live router, with raw frames on its ports. It shows where each packet is routed."""

import base64
import json
import select
import struct
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from ipaddress import IPv4Address
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.traffic import UDP, Header, frame_of
from chainfold.common.prefixes import Prefix, pack_edits
from chainfold.synthesizer.driver import Options
from chainfold.topologies.lab.lab import MTU
from chainfold.topologies.lab.rack import RackLab
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.testbed import switch_end

PORTS = {"inside": 1, "up1": 2, "up2": 3}
ADDRESSES = {"inside": "10.0.0.1/24", "up1": "192.0.2.2/29", "up2": "198.51.100.2/29"}
GATEWAYS = {"192.0.2.1": "up1", "192.0.2.3": "up1", "198.51.100.1": "up2", "10.0.0.9": "inside"}
BLACKHOLE = ("(blackhole)",)
_SENDER = 0x0A000002
_GATEWAY_MAC = b"\x02\xaa"  # Followed by the gateway's address.
_ARP_REQUEST = bytes.fromhex("0806 0001 0800 06 04 0001")
_NUMBER = struct.Struct("!Q")  # The payload, which tells a packet from all others.
_WINDOW, _QUIET_S, _AT_ONCE = 32, 0.3, 10_000

Gateways = tuple[str, ...]  # A route's. It has none if it is withdrawn.


class Seen(NamedTuple):
    gateway: str
    at: float


class RoutedRack:
    def __init__(self, rack: RackLab, taps: Mapping[str, links.Tap]) -> None:
        self.rack = rack
        self.seen: dict[int, Seen] = {}  # By a packet's number.
        self.is_running = True
        self._taps = taps
        self._numbers = count()
        self._feed = ""

    def apply(self, **settings: object) -> Any:
        """`settings` are the router's, besides its interfaces."""
        interfaces = {name: {"address": address} for name, address in ADDRESSES.items()}
        router = {"interfaces": interfaces, "live": {}} | settings
        path = self.rack.folder / "chain.yaml"
        path.write_text(json.dumps({"functions": {"rt": {"router": router}}}))
        answer = self.rack.apply(path)
        # An ARP request from before the ports were open is repeated after a second.
        time.sleep(1.2)
        return answer

    def watch(self) -> None:
        """Answers ARP for every gateway, and notes which one each packet is sent to."""
        while self.is_running:
            select.select(list(self._taps.values()), [], [], 0.1)
            for port, tap in self._taps.items():
                try:
                    frames = list(tap.waiting())
                except OSError:  # Its link is down.
                    continue
                for frame in frames:
                    self._take(port, frame)

    def _take(self, port: str, frame: bytes) -> None:
        if frame[12:22] == _ARP_REQUEST and GATEWAYS.get(str(IPv4Address(frame[38:42]))) == port:
            own = _GATEWAY_MAC + frame[38:42]
            answer = frame[6:12] + own + frame[12:21] + b"\2" + own + frame[38:42] + frame[22:32]
            self._taps[port].send(answer)
        elif frame[:2] == _GATEWAY_MAC and frame[12:14] == b"\x08\x00" and frame[23] == UDP:
            gateway = str(IPv4Address(frame[2:6]))
            where = gateway if GATEWAYS[gateway] == port else f"{gateway} by {port}"
            self.seen[_NUMBER.unpack_from(frame, 42)[0]] = Seen(where, time.monotonic())

    def send(self, address: int, port: int = 5000) -> int:
        """Returns the packet's number."""
        frame, number = frame_of(Header(_SENDER, address, port, 9, UDP)), next(self._numbers)
        self._taps["inside"].send(frame[:40] + bytes(2) + _NUMBER.pack(number) + frame[50:])
        return number

    def fates(self, flows: Sequence[tuple[int, int]]) -> list[str | None]:
        """The gateway of each flow, given its address and source port. None if its packet is dropped."""
        numbers: list[int] = []
        for start in range(0, len(flows), _WINDOW):
            numbers += [self.send(*flow) for flow in flows[start : start + _WINDOW]]
            self._await(numbers[start:], _QUIET_S / 10)
        self._await(numbers, _QUIET_S)
        return [self.seen[n].gateway if n in self.seen else None for n in numbers]

    def _await(self, numbers: Sequence[int], quiet_s: float) -> None:
        arrived, deadline = -1, 0.0
        while arrived < len(numbers):
            if (now := sum(number in self.seen for number in numbers)) > arrived:
                arrived, deadline = now, time.monotonic() + quiet_s
            elif time.monotonic() > deadline:
                return
            time.sleep(0.001)

    def post(self, routes: Mapping[Prefix, Gateways], step: str = "edit", **more: object) -> Any:
        values = {each: n for n, each in enumerate({(): None} | dict.fromkeys(routes.values()))}
        next_hops = [[next_hop(gateway) for gateway in each] for each in values if each]
        edits = base64.b64encode(pack_edits({p: values[each] for p, each in routes.items()}))
        body = {"feed": self._feed, "step": step, "next_hops": next_hops, "edits": edits.decode()}
        return self.rack.client.ask("POST", "chains", "default", "routes", "rt", body=body | more)

    def load(self, routes: Mapping[Prefix, Gateways]) -> Any:
        """Sends a whole table, as a new feed."""
        self._feed, waiting = f"feed {next(self._numbers)}", iter(routes.items())
        self.post({}, "begin")
        while some := dict(islice(waiting, _AT_ONCE)):
            self.post(some, "more")
        return self.post({}, "end")

    def routes(self, **query: str) -> Any:
        return self.rack.client.ask("GET", "chains", "default", "routes", "rt", query=query)

    def rewriter_packets(self) -> int:
        """How many packets the rewriters have sent on, as of the controller's last look."""
        return sum(self.rack.status()["chains"][0]["sent"].values())


def next_hop(gateway: str) -> dict[str, str]:
    if gateway in GATEWAYS:
        return {"interface": GATEWAYS[gateway], "gateway": gateway}
    return {"interface": gateway}


@contextmanager
def routed_rack(
    folder: Path, target: str, rewriters: int = 1, **switch: object
) -> Iterator[RoutedRack]:
    """Call it inside `run_isolated`. `switch` has more keys for the rack file's."""
    links.add_links([(switch_end(number), name) for name, number in PORTS.items()], MTU)
    with ExitStack() as stack:
        taps = {name: stack.enter_context(closing(links.Tap(name))) for name in PORTS}
        rack = stack.enter_context(RackLab(folder, Options(target, rewriters=rewriters), PORTS))
        rack.file["switch"] |= switch
        rack.start()
        bed = RoutedRack(rack, taps)
        watcher = threading.Thread(target=bed.watch, daemon=True)
        watcher.start()
        try:
            yield bed
        finally:
            bed.is_running = False
            watcher.join()
