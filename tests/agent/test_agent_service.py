"""The whole agent, between a stand-in for the controller and frames on its link."""

import base64
import json
import socket
import socketserver
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from dpkt import arp, ethernet, ip, tcp

from chainfold.agent.link import Link
from chainfold.agent.twins.bfd import HOLD_S, BfdWatch
from chainfold.agent.twins.frames import ADMIN_DOWN, DOWN, INIT, UP
from chainfold.common.prefixes import prefix_text, unpack_edits
from chainfold.topologies.runtime import links, processes
from chainfold.topologies.runtime.processes import CHAINFOLD, Daemon
from support.isolating import isolated

OWN_MAC, PEER_MAC = bytes.fromhex("0200c0000202"), bytes.fromhex("0200c0000201")
OWN, PEER = socket.inet_aton("192.0.2.2"), socket.inet_aton("192.0.2.1")
TWIN = {
    "chain": "default",
    "router": "border",
    "interface": "uplink",
    "device": "up1",
    "vlan": 5,
    "mac": OWN_MAC.hex(":"),
    "address": "192.0.2.2/30",
    "mtu": 1400,
    "up": True,
}


class Controller(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), Handler)
        self.twins = {"twins": [dict(TWIN)], "announce": ["203.0.113.0/30"]}
        self.routes, self.last, self.is_away = {}, {"feed": None, "down": []}, False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, path, body):
        if self.is_away or path == "/v1/agent/ports":
            return 503, {}
        if path == "/v1/twins":
            return 200, self.twins
        assert path == "/v1/chains/default/routes/border"
        if body["step"] != "begin" and body["feed"] != self.last["feed"]:
            return 409, {}
        for prefix, value in unpack_edits(base64.b64decode(body["edits"])).items():
            self.routes.pop(prefix_text(prefix), None)
            if value:
                self.routes[prefix_text(prefix)] = body["next_hops"][value - 1]
        self.last = body
        return 200, {"routes": len(self.routes)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, answer = self.server.answer(self.path, json.loads(body or "null"))
        self.wfile.write(f"HTTP/1.0 {status} -\r\n\r\n{json.dumps(answer)}".encode())

    do_POST = do_GET


def until(holds):
    deadline = time.monotonic() + 30
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def shown(*words):
    return subprocess.run(["ip", *words], capture_output=True, text=True).stdout


def syn(source_port, port):
    segment = tcp.TCP(sport=source_port, dport=port, flags=tcp.TH_SYN)
    packet = ip.IP(src=PEER, dst=OWN, p=6, data=segment)
    return bytes(ethernet.Ethernet(src=PEER_MAC, dst=OWN_MAC, data=packet))


def who_has(address):
    question = arp.ARP(sha=PEER_MAC, spa=PEER, tpa=address)
    return bytes(ethernet.Ethernet(src=PEER_MAC, dst=b"\xff" * 6, type=0x806, data=question))


def answers(wire, *frames):
    """What the twin sends before it answers a last question by ARP."""
    found, last = [], OWN_MAC + OWN + PEER_MAC + PEER
    for frame in *frames, who_has(OWN):
        wire.send(TWIN["vlan"], frame)
    until(lambda: found.extend(frame for _, frame in wire.waiting()) or last in b"".join(found))
    return [ethernet.Ethernet(frame).data for frame in found if last not in frame]


@isolated
def test_the_agent_keeps_twins_routes_and_announcements(folder):
    links.add_links([("near", "wire")], 1512)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    controller, wire = Controller(folder / "api"), Link("wire", range(5, 6))
    command = [*CHAINFOLD, "agent", "near", "--api", f"unix:{folder / 'api'}"]
    agent = Daemon("agent", command, folder, {})
    until(lambda: "192.0.2.0/30" in shown("route") and "203.0.113.0/30" in shown("route"))
    assert all(
        s in shown("address", "show", "up1") for s in ("mtu 1400", TWIN["mac"], "192.0.2.2/30")
    )
    assert Path("/proc/sys/net/ipv4/conf/up1/forwarding").read_text() == "0\n"

    # Only BGP, BFD and ARP for the twin's own address cross, whatever the server has and sends.
    listeners = [socket.create_server(("", port)) for port in (22, 179)]
    processes.run("ip", "address", "add", "10.9.9.9/32", "dev", "lo")
    assert answers(wire) == []
    sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sender.sendto(bytes(40), ("192.0.2.1", 53))
    [answer] = answers(
        wire, who_has(socket.inet_aton("10.9.9.9")), syn(179, 22), syn(999, 22), syn(999, 179)
    )
    assert (answer.data.sport, answer.data.flags) == (179, tcp.TH_SYN | tcp.TH_ACK)
    del listeners

    route = {"10.0.0.0/8": [{"interface": "uplink", "gateway": "192.0.2.1", "weight": 1}]}
    processes.run("ip", "route", "add", "10.0.0.0/8", "via", "192.0.2.1")
    until(lambda: controller.routes == route)
    for state in UP, DOWN:
        sender.sendto(bytes([0x20, state << 6]) + bytes(22), ("192.0.2.1", 3784))
    until(lambda: controller.last["down"] == [{"interface": "uplink", "gateway": "192.0.2.1"}])
    connection = socket.socket()
    connection.setblocking(False)
    connection.connect_ex(("192.0.2.1", 179))
    until(lambda: controller.last["peers"] == ["192.0.2.1"])
    connection.close()

    # A new agent takes over the twin and the announcement without the controller.
    controller.is_away = True
    agent.stop_cleanly()
    until(lambda: "NO-CARRIER" in shown("link", "show", "up1"))
    agent = Daemon("agent", command, folder, {})
    until(lambda: "state UP" in shown("link", "show", "up1"))
    answers(wire)
    assert "203.0.113.0/30" in shown("route")

    controller.routes, controller.twins["announce"] = {}, []
    controller.twins["twins"][0]["up"] = False
    controller.is_away = False
    until(lambda: controller.routes == route and "203.0.113" not in shown("route"))
    until(lambda: "NO-CARRIER" in shown("link", "show", "up1"))

    # A twin that is no longer wanted goes, and one with the name of another device is refused.
    controller.twins["twins"] = [TWIN, TWIN | {"device": "wire", "vlan": 6}]
    until(lambda: "already has a device wire" in controller.last["problem"])
    controller.twins["twins"] = []
    until(lambda: not shown("link", "show", "up1"))
    assert "192.0.2.2" not in shown("address")
    agent.stop_cleanly()
    assert "Traceback" not in (folder / "agent.log").read_text()


def test_only_a_session_that_was_up_and_was_not_turned_off_counts_as_failed():
    watch, neighbour = BfdWatch(), ("up1", PEER)

    def after(*states):
        for state in states:
            watch.sent(neighbour, state, 0)
        return watch.failed(1)

    assert after(DOWN, INIT, DOWN) == []
    assert after(UP, DOWN, INIT) == [neighbour]
    assert after(UP, ADMIN_DOWN, DOWN) == after(UP) == []
    watch.received(neighbour, ADMIN_DOWN)
    assert after(DOWN, DOWN) == []
    assert after(UP, DOWN) == [neighbour]
    assert watch.failed(HOLD_S) == []
