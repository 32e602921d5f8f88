"""Sends real traffic through the ISP edge example in the lab, and says what happened."""

import json
import os
import subprocess
import sys
import time
from ipaddress import IPv4Address
from pathlib import Path

from chainfold.topologies import processes
from chainfold.topologies.lab import Lab

PUBLIC = "203.0.113.1"
_FILE_BYTES = 1 << 20


def show_traffic(lab: Lab, folder: Path) -> bool:
    """Return whether everything went as the example's rules say."""
    curl, iperf = processes.find("curl"), processes.find("iperf3")
    inside, outside = (lab.network[host.name] for host in lab.hosts)
    subscriber, camera = (str(IPv4Address(address)) for address in lab.hosts[0].addresses)
    server, other_server = (str(IPv4Address(address)) for address in lab.hosts[1].addresses)
    (folder / "www").mkdir()
    (folder / "www" / "file").write_bytes(content := os.urandom(_FILE_BYTES))
    # http.server would wait for a name server, which the lab does not have.
    serve = (
        "import http.server, socketserver\n"
        "socketserver.TCPServer(('', 80), http.server.SimpleHTTPRequestHandler).serve_forever()"
    )
    with (folder / "web.log").open("wb") as log:
        outside.popen(
            [sys.executable, "-u", "-c", serve], cwd=folder / "www", stdout=log, stderr=log
        )
    outside.popen([iperf, "--server"], stdout=subprocess.DEVNULL)
    for _ in range(200):
        if outside.cmd("ss -Htln").count("LISTEN") == 2:
            break
        time.sleep(0.05)

    def fetch(source: str, url: str, patience: int) -> bytes:
        command = [
            curl,
            "--silent",
            "--noproxy",
            "*",
            "--max-time",
            str(patience),
            "--interface",
            source,
            url,
        ]
        return bytes(inside.popen(command).communicate()[0])

    def received() -> int:
        return sum(counters["received"] for counters in lab.counters())

    checks = []

    def report(holds: bool, text: str) -> None:
        checks.append(holds)
        print(f"  {'ok    ' if holds else 'FAILED'} {text}", flush=True)

    for address in (server, other_server):
        report(
            fetch(subscriber, f"http://{address}/file", 30) == content,
            f"curl fetched 1 MiB from {address}, unchanged",
        )
    clients = {
        line.split()[0] for line in (folder / "web.log").read_text().splitlines() if "GET" in line
    }
    report(
        clients == {PUBLIC},
        f"the web server saw {', '.join(clients) or 'nobody'}, not {subscriber}",
    )

    test = [iperf, "--client", server, "--time", "2", "--connect-timeout", "5000", "--json"]
    result = json.loads(inside.popen(test).communicate()[0])
    rate = result.get("end", {}).get("sum_received", {}).get("bits_per_second", 0)
    segment = result.get("start", {}).get("tcp_mss_default", 0)
    report(rate > 0, f"iperf3 moved {rate / 1e6:.0f} Mbit/s in segments of {segment} bytes")

    time.sleep(1)  # The last connection's closing packets.
    before = received()
    blocked = not fetch(subscriber, f"http://{server}:25/", 1)
    report(
        blocked and received() == before,
        "outbound mail was dropped in the switch: no rewriter saw it",
    )
    blocked = not fetch(camera, f"http://{server}/file", 1)
    denied = sum(counters["drops"]["chain"] for counters in lab.counters())
    report(
        blocked and denied > 0,
        f"replies to {camera} were dropped by the inbound rule, after the lookup",
    )
    return all(checks)
