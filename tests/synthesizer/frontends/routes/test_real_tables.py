"""The tables that real programs print, each in a network namespace with no way out."""

import json
import random
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from chainfold.topologies.lab.routers import frr_program
from chainfold.topologies.runtime.processes import Daemon
from support.route_files import fates
from support.running import need

pytestmark = pytest.mark.slow
LINKS = """\
ip link set lo up
for n in 0 1; do ip link add eth$n type veth peer name p$n; ip link set eth$n up; ip link set p$n up; done
ip address add 10.0.0.1/24 dev eth0; ip address add 192.0.2.1/24 dev eth1"""


class Host:
    def __init__(self, folder, cleanup):
        self.folder, self._cleanup, self._entering = folder, cleanup, []
        holder = self.start("unshare --net sh -c", "touch ready; exec sleep 300")
        self.until((folder / "ready").exists)
        self._entering = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.run(LINKS)

    def start(self, command, *more):
        daemon = Daemon("daemon", [*self._entering, *command.split(), *more], self.folder, {})
        self._cleanup.callback(daemon.stop)
        return daemon

    def run(self, script):
        command = [*self._entering, "sh", "-c", script]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        return done.stdout or done.stderr

    def until(self, holds, seconds=40):
        deadline = time.monotonic() + seconds
        while not holds():
            assert time.monotonic() < deadline, (self.folder / "daemon.log").read_text()
            time.sleep(0.2)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def frr(self, name, text, more=""):
        here = self.folder
        options = f"--vty_socket {here} -z {here}/zserv -P 0 -i {here}/{name}.pid {more}"
        self.start(f"{frr_program(name)} {options} -f {self.write(name + '.conf', text)}")
        self.until((here / f"{name}.vty").exists)

    def bird(self, name, text):
        self.start(f"bird -f -s {name}.ctl -c {self.write(name + '.conf', text)}")

    def linux_fate(self, address):
        """What Linux itself does, over many sources."""
        script = f"for n in $(seq 2 41); do ip -j route get {address} from 10.0.0.$n iif eth0; done"
        said = self.run("sysctl -qw net.ipv4.ip_forward=1; " + script)
        for words, verdict in (
            ("Invalid", "blackhole"),
            ("No route", "unreachable"),
            ("denied", "prohibit"),
        ):
            if words in said:
                return verdict
        routes = [json.loads(line)[0] for line in said.splitlines()]
        return " ".join(sorted({r.get("gateway") or {"eth0": "lan"}[r["dev"]] for r in routes}))

    def check(self, commands):
        addresses = [f"{n}.1.1.1" for n in range(11, 18)]
        self.until(lambda: "16.0.0.0/8" in self.run("ip route"))
        expected = {address: self.linux_fate(address) for address in addresses}
        assert len(set(expected.values())) >= 5
        for command in commands:
            assert fates(self.write("shown", self.run(command)), addresses) == expected, command


@pytest.fixture
def host():
    # FRR's daemons run as a user of their own, who may not enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        Path(folder).chmod(0o777)
        yield Host(Path(folder), cleanup)


def test_iproute2s_listings_mean_what_linux_does(host):
    host.run(
        """ip route add default nexthop via 192.0.2.2 nexthop via 192.0.2.3
        ip route add blackhole 11.0.0.0/8; ip route add unreachable 12.0.0.0/8 metric 4278198272
        ip route add prohibit 13.0.0.0/8; ip route add 14.0.0.0/8 via 10.0.0.9 advmss 1000 realm 5
        ip route append 14.0.0.0/8 via 192.0.2.2
        ip nexthop add id 1 via 192.0.2.4 dev eth1; ip nexthop add id 2 via 192.0.2.5 dev eth1
        ip nexthop add id 3 group 1/2; ip route add 15.0.0.0/8 nhid 3; ip route add 16.0.0.0/8 dev eth0"""
    )
    options = ["", "-j", "-j -p", "-d", "-d -j", "-o", "-c=always"]
    host.check([f"ip -4 {option} route show table all" for option in options])


def test_net_tools_listings_mean_what_linux_does(host):
    need("route", "netstat")
    host.run(
        """ip route add default via 192.0.2.2 metric 9; ip route add default via 192.0.2.3 metric 10
        ip route add blackhole 11.0.0.0/8; ip route add unreachable 12.0.0.0/8 metric 4278198272
        ip route add 14.0.0.0/8 via 10.0.0.9; ip route add 16.0.0.0/8 dev eth0"""
    )
    host.check(["route -n", "route -n -e", "route -n -ee", "netstat -rn", "netstat -rne"])


def test_frrs_listings_and_static_routes_mean_what_linux_does(host):
    need("vtysh")
    routes = [
        "0.0.0.0/0 192.0.2.2", "0.0.0.0/0 192.0.2.3 eth1", "11.0.0.0/8 blackhole", "12.0.0.0/8 reject",
        "13.0.0.0/8 14.0.0.1", "14.0.0.0/8 10.0.0.9", "14.0.0.0/8 192.0.2.2 20",
        "15.0.0.0/8 99.0.0.1 eth0 onlink", "16.0.0.0/8 eth0",
    ]  # fmt: skip
    host.frr("zebra", "")
    host.frr("staticd", "".join(f"ip route {route}\n" for route in routes))
    host.until(lambda: "13.0.0.0/8" in host.run("ip route"))
    asked = ["ip route", "ip route json", "ip route vrf all", "ip route vrf all json", "run"]
    host.check([f"vtysh --vty_socket {host.folder} -c 'show {what}'" for what in asked])


def test_birds_listings_and_static_routes_mean_what_linux_does(host):
    need("bird")
    host.bird(
        "bird",
        """router id 10.0.0.1; protocol device {} protocol direct { ipv4; }
        protocol kernel { ipv4 { export where source = RTS_STATIC; }; }
        protocol static { ipv4;
          route 0.0.0.0/0 via 192.0.2.2 via 192.0.2.3; route 11.0.0.0/8 blackhole;
          route 12.0.0.0/8 unreachable; route 13.0.0.0/8 recursive 14.0.0.1;
          route 14.0.0.0/8 via 10.0.0.9 { bgp_community.add((1, 2)); };
          route 15.0.0.0/8 prohibit; route 16.0.0.0/8 via "eth0"; }
        protocol static spare { ipv4 { preference 10; }; route 14.0.0.0/8 via 192.0.2.2; }
        protocol static six { ipv6; route ::/0 unreachable; }""",
    )
    host.until(lambda: "13.0.0.0/8 via" in host.run("ip route"))
    asked = ["", "all", "primary", "stats"]
    host.check([*(f"birdc -s bird.ctl show route {what}" for what in asked), "cat bird.conf"])


PEERS = {2: 64501, 3: 64501, 4: 64502}  # Each peer's AS, by the last byte of its addresses.
PREFIXES = [f"8.{n}.0.0/16" for n in range(60)]


def announce(host):
    """Three peers send every prefix to 10.0.0.1, with random attributes. Peer n has 192.0.2.n as next hop."""
    rng = random.Random(1)
    for n, asn in PEERS.items():
        host.run(f"ip address add 10.0.0.{n}/24 dev eth0")
        routes = "".join(
            f"route {prefix} blackhole {{ {'bgp_path.prepend(7);' * rng.randrange(2)} "
            f"bgp_origin = ORIGIN_{rng.choice(['IGP', 'IGP', 'EGP'])}; }};\n"
            for prefix in PREFIXES
        )
        text = f"""router id 10.0.0.{n}; protocol device {{}} protocol static {{ ipv4; {routes} }}
        protocol bgp {{ local 10.0.0.{n} port 179{n} as {asn}; neighbor 10.0.0.1 as 64500; multihop;
          connect delay time 1; connect retry time 1; error wait time 1, 2;
          ipv4 {{ import none; next hop address 192.0.2.{n};
            export filter {{ bgp_med = {5 - n}; accept; }}; }}; }}"""
        host.bird(f"peer{n}", text)


def assert_best_paths(path, best):
    assert len(best) == len(PREFIXES) and len(set(best.values())) == len(PEERS)
    expected = {prefix.removesuffix("/16"): hop for prefix, hop in best.items()}
    assert fates(path, expected) == expected


def test_an_mrt_dump_of_frr_gives_the_paths_that_frr_chose(host):
    need("vtysh", "bird")
    settings = "bgp router-id 10.0.0.1\nno bgp ebgp-requires-policy\nbgp deterministic-med\n"
    settings += "bgp bestpath compare-routerid\n"
    for n, asn in PEERS.items():
        settings += f"neighbor 10.0.0.{n} remote-as {asn}\nneighbor 10.0.0.{n} passive\n"
        settings += f"neighbor 10.0.0.{n} ebgp-multihop\n"
    host.frr("bgpd", f"router bgp 64500\n{settings}", "--no_zebra")
    announce(host)
    vtysh = f"vtysh --vty_socket {host.folder} -c"

    def paths():
        routes = json.loads(host.run(f"{vtysh} 'show ip bgp json'")).get("routes", {})
        return [(prefix, path) for prefix, each in routes.items() for path in each]

    host.until(lambda: len(paths()) == len(PEERS) * len(PREFIXES))
    host.run(f"{vtysh} configure -c 'dump bgp routes-mrt {host.folder}/rib'; sleep 2")
    best = {prefix: path["nexthops"][0]["ip"] for prefix, path in paths() if path.get("bestpath")}
    assert_best_paths(host.folder / "rib", best)


def test_an_mrt_dump_of_bird_gives_the_paths_that_bird_chose(host):
    need("bird")
    text = "router id 10.0.0.1; protocol device {} ipv4 table inner;"
    text += "protocol direct { ipv4 { table inner; }; }"
    for n, asn in PEERS.items():
        text += f"""protocol bgp {{ local 10.0.0.1 as 64500; neighbor 10.0.0.{n} as {asn}; multihop;
          passive; deterministic med; ipv4 {{ import all; export none; igp table inner; }}; }}"""
    host.bird("bird", text)
    announce(host)
    birdc = "birdc -s bird.ctl"
    host.until(
        lambda: host.run(f"{birdc} show route").count("via 192") == len(PEERS) * len(PREFIXES)
    )
    host.run(f"""{birdc} 'mrt dump table master4 to "rib"'""")
    shown = host.write("shown", host.run(f"{birdc} show route all"))
    assert_best_paths(host.folder / "rib", fates(shown, [p.removesuffix("/16") for p in PREFIXES]))


def test_an_mrt_dump_of_gobgp_has_its_routes(host):
    """GoBGP dumps once a minute at most."""
    need("gobgpd")
    settings = """[global.config]\nas = 64500\nrouter-id = "10.0.0.1"
    [[mrt-dump]]\n[mrt-dump.config]\ndump-type = "table"\nfile-name = "rib"\ndump-interval = 60\n"""
    for n, asn in PEERS.items():
        settings += f"""[[neighbors]]\n[neighbors.config]\nneighbor-address = "10.0.0.{n}"
        peer-as = {asn}\n[neighbors.transport.config]\npassive-mode = true
        [neighbors.ebgp-multihop.config]\nenabled = true\nmultihop-ttl = 64\n"""
    settings += "[global.route-selection-options.config]\nexternal-compare-router-id = true\n"
    options = "--api-hosts 127.0.0.1:50051 --pprof-disable"
    host.start(f"gobgpd {options} -f {host.write('gobgp.toml', settings)}")
    announce(host)
    rib = host.folder / "rib"
    host.until(lambda: rib.exists() and rib.stat().st_size, seconds=90)
    offered = json.loads(host.run("gobgp -j global rib"))
    found = fates(rib, [prefix.removesuffix("/16") for prefix in PREFIXES])
    # Its choice among MEDs depends on the order of arrival, so only the steps before are compared.
    for prefix, paths in offered.items():
        ranks = {}
        for path in paths:
            values = {attribute["type"]: attribute for attribute in path["attrs"]}
            length = sum(part["num"] for part in values[2]["as_paths"])
            ranks[values[3]["nexthop"]] = length, values[1]["value"]
        assert ranks[found[prefix.removesuffix("/16")]] == next(iter(ranks.values()))
    assert [len(paths) for paths in offered.values()] == [len(PEERS)] * len(PREFIXES)
