"""Sends real traffic through the carrier-edge example in the lab, and says what happened."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from chainfold.common import programs
from chainfold.topologies.lab.lab import Lab
from chainfold.topologies.runtime.processes import CHAINFOLD

# As examples/carrier-edge/chain.yaml has them.
SUBSCRIBER, NEIGHBOUR, GATEWAY = "100.64.0.2", "100.64.0.3", "100.64.0.1"
SERVER, FORWARD, FORWARDED_PORT = "198.51.100.7", "203.0.113.1:443", 8443
_FILE_BYTES = 1 << 20
# http.server's own would wait for a name server, which the lab does not have.
_WEB_SERVER = """
import http.server, socketserver, sys
class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        print(*self.client_address, sep=":", flush=True)
socketserver.TCPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""


class Demo:
    def __init__(self, lab: Lab, folder: Path) -> None:
        self._lab, self._folder = lab, folder
        self._inside, self._outside = (lab.network[host.name] for host in lab.hosts)
        self._content = os.urandom(_FILE_BYTES)
        self._passed = True
        for program in "curl", "iperf3", "ping", "traceroute":
            programs.find(program)

    def show(self) -> bool:
        """Return whether everything went as the example's rules say."""
        self._start_servers()
        self._reach()
        self._transfer()
        self._block()
        return self._passed

    def _report(self, holds: bool, text: str) -> None:
        self._passed &= holds
        print(f"  {'ok    ' if holds else 'FAILED'} {text}", flush=True)

    def _run(self, *command: str) -> bytes:
        return bytes(self._inside.popen(list(command)).communicate()[0])

    def _fetch(self, url: str, patience: int = 30) -> bytes:
        return self._run(
            "curl", "-s", "--noproxy", "*", "-m", str(patience), "--interface", SUBSCRIBER, url
        )

    def _client_of(self, server: str) -> str:
        return "".join((self._folder / server).read_text().split()[:1])

    def _start_servers(self) -> None:
        (self._folder / "www").mkdir()
        (self._folder / "www" / "file").write_bytes(self._content)
        for host, address, port in (
            (self._outside, SERVER, 80),
            (self._inside, NEIGHBOUR, FORWARDED_PORT),
        ):
            with (self._folder / address).open("wb") as log:
                command = [sys.executable, "-c", _WEB_SERVER, address, str(port)]
                host.popen(command, cwd=self._folder / "www", stdout=log)
        self._outside.popen(["iperf3", "--server"], stdout=subprocess.DEVNULL)
        for _ in range(200):
            if (self._inside.cmd("ss -Htln") + self._outside.cmd("ss -Htln")).count("LISTEN") == 3:
                break
            time.sleep(0.05)

    def _reach(self) -> None:
        said = self._run("ping", "-c", "1", "-w", "10", "-s", "4000", SERVER)
        self._report(
            b" 1 received" in said, f"ping reached {SERVER} with 4,000 bytes, in fragments"
        )
        said = self._run("traceroute", "-n", "-q", "1", "-m", "4", SERVER)
        hops = re.findall(r"^ *\d+ +(\S+)", said.decode(), re.MULTILINE)
        self._report(hops == [GATEWAY, SERVER], f"traceroute found {', then '.join(hops)}")
        for number, host in enumerate((self._inside, self._outside), 1):
            host.cmd(f"ip address add 2001:db8::{number}/64 dev {host.defaultIntf()} nodad")
        said = self._run("ping", "-c", "1", "-w", "10", "2001:db8::2")
        self._report(b" 1 received" in said, "IPv6 passed, with its neighbour discovery")

    def _transfer(self) -> None:
        self._report(
            self._fetch(f"http://{SERVER}/file") == self._content, "curl fetched 1 MiB, unchanged"
        )
        client = self._client_of(SERVER)
        self._report(
            client.startswith("203.0.113."), f"the web server saw {client}, not {SUBSCRIBER}"
        )
        said = self._run(*CHAINFOLD, "whois", client, "--at", "now", "--slack", "0")
        answer = "".join(said.decode().splitlines()[:1])
        self._report(answer == SUBSCRIBER, f"whois says {answer}")
        whole = self._fetch(f"http://{FORWARD}/file") == self._content
        self._report(
            whole,
            f"a hairpin reached {NEIGHBOUR} at {FORWARD}, and it saw {self._client_of(NEIGHBOUR)}",
        )
        result = json.loads(
            self._run("iperf3", "-c", SERVER, "-t", "2", "--connect-timeout", "5000", "--json")
        )
        rate = result.get("end", {}).get("sum_received", {}).get("bits_per_second", 0)
        segment = result.get("start", {}).get("tcp_mss_default", 0)
        self._report(
            rate > 0, f"iperf3 moved {rate / 1e6:.0f} Mbit/s in segments of {segment} bytes"
        )

    def _block(self) -> None:
        def seen() -> int:
            return sum(c["created"] + c["drops"]["chain"] for c in self._lab.counters())

        before = seen()
        blocked = not self._fetch(f"http://{SERVER}:25/", 1)
        self._report(
            blocked and seen() == before,
            "outbound mail was dropped in the switch, and took no port",
        )
