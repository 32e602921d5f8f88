"""The worked edge: a rack between its subscribers and two upstreams, with real routing daemons.

          +------+ == up1 == isp1 --+
inside -- | rack |                  server
          +------+ -- up2 -- isp2 --+
             |
           agent -- detector
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.paths import PACKAGE
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.lab.lab import make_hosts
from chainfold.topologies.lab.rack import RackLab
from chainfold.topologies.lab.routers import BIRD_SOCKET, Site, frr_program
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.testbed import switch_end

EXAMPLE = PACKAGE / "examples/live-edge"
SERVERS = ("198.51.100.7", "198.51.100.8")
_PORTS = {"inside": 1, "up1": {"bundle": [2, 3]}, "up2": 4}
# Each cable's switch port, and the host and the interface at its far end.
_CABLES = {
    "up1a": (2, "isp1", "isp1-eth0"),
    "up1b": (3, "isp1", "isp1-eth1"),
    "up2": (4, "isp2", "isp2-eth0"),
}


def check_programs() -> None:
    frr_program("zebra")
    for name in "bird", "gobgpd", "tc":
        programs.find(name)


class Edge:
    """Use it inside `run_isolated`. `files` is the example's folder, or an edited copy."""

    def __init__(self, folder: Path, files: Path, options: Options, cleanup: ExitStack) -> None:
        self._chain = files / "chain.yaml"
        chain = read_chain(self._chain)
        wired = [port.partition(".")[2] for port in chain.ports if port not in chain.twin_ports]
        if wired != list(_PORTS):
            cause = f"the edge needs the ports inside, up1 and up2, not {', '.join(wired)}"
            raise ChainfoldError(Place(str(self._chain)), cause, "run it with `chainfold lab`")
        self._files = Path(shutil.copytree(files, folder / "files"))
        self.network, hosts = make_hosts(chain, [1])
        self.subscribers = hosts[0]
        names = "isp1", "isp2", "server", "agent", "detector"
        self.sites = {name: Site(self.network, name, folder, cleanup) for name in names}
        self._wire()
        self.rack = cleanup.enter_context(RackLab(folder, options, _PORTS, agent=True))
        self.rack.move_agent(self.sites["agent"].node.pid)
        self.rack.agent_options = "--bird", BIRD_SOCKET
        self._silenced: set[str] = set()

    def _wire(self) -> None:
        network, sites = self.network, self.sites
        for port, host, interface in _CABLES.values():
            ends = {"intfName1": interface, "intfName2": switch_end(port)}
            network.addLink(network[host], network["s1"], port2=port, **ends)
        for n in 1, 2:
            upstream, server = sites[f"isp{n}"], sites["server"]
            network.addLink(upstream.node, server.node, intfName1="core", intfName2=f"to-isp{n}")
            upstream.address("core", f"10.{n}.0.1/30")
            upstream.run("sysctl", "-qw", "net.ipv4.ip_forward=1")
            server.address(f"to-isp{n}", f"{SERVERS[n - 1]}/32", f"10.{n}.0.2/30")
        # It hashes ports too, and takes packets by either upstream.
        for setting in "fib_multipath_hash_policy=1", "conf.all.rp_filter=2":
            sites["server"].run("sysctl", "-qw", f"net.ipv4.{setting}")
        network.addLink(network["agent"], network["detector"], intfName1="lan", intfName2="lan0")
        sites["agent"].address("lan", "10.0.0.1/29", "10.0.0.3/29")
        sites["detector"].address("lan0", "10.0.0.2/29", "10.0.0.4/29")

    def start(self, routing: str) -> list[str]:
        """`routing` is "bird" or "frr". Returns the chain's warnings, once routes have come."""
        sites, neighbours = self.sites, self._files / "neighbours"
        sites["isp1"].start_bond("bundle", ["isp1-eth0", "isp1-eth1"], "02:00:c0:00:02:01")
        sites["isp1"].address("bundle", "192.0.2.1/30")
        sites["isp2"].address("isp2-eth0", "192.0.2.5/30")
        sites["detector"].start_gobgp(neighbours / "detector.toml")
        sites["server"].start_frr(neighbours / "server.conf", ["bgpd"])
        for name in "isp1", "isp2":
            sites[name].start_frr(neighbours / f"{name}.conf", ["bgpd", "bfdd"])
        if routing == "frr":
            sites["agent"].start_frr(self._files / "frr.conf", ["bgpd", "bfdd", "staticd"])
        sites["agent"].start_bird(
            self._files / ("flowspec.conf" if routing == "frr" else "bird.conf")
        )
        warnings = self.start_rack()
        self.await_routes()
        detector = sites["detector"]
        detector.until(
            lambda: detector.run("gobgp", "neighbor").count("Establ") == 2, "its sessions"
        )
        return warnings

    def start_rack(self) -> list[str]:
        self.rack.start()
        return list(self.rack.apply(self._chain)["warnings"])

    def upstreams_in_use(self) -> set[str]:
        """The interfaces by which the rack sends to the server."""
        [twin, *_] = self.rack.client.ask("GET", "twins")["twins"]
        path = "chains", twin["chain"], "routes", twin["router"]
        route = self.rack.client.ask("GET", *path, query={"address": SERVERS[0]})["route"]
        return {hop["interface"] for hop in route["next_hops"] if hop["up"]} if route else set()

    def ways_back(self) -> int:
        """The number of upstreams by which the server can reach the pool."""
        return self.sites["server"].run("ip", "route", "show", "proto", "bgp").count(" via ")

    def await_routes(self) -> None:
        agent, server = self.sites["agent"], self.sites["server"]
        agent.until(lambda: len(self.upstreams_in_use()) == 2, "routes from both upstreams")
        server.until(lambda: self.ways_back() >= 2, "the pool from both upstreams")

    def cut(self, link: str, silently: bool = False) -> None:
        """A silent cut leaves the carrier on, so only BFD or LACP can tell."""
        for cable in _cables(link):
            if not silently:
                self._set_far_end(cable, "down")
            elif cable not in self._silenced:
                self._silenced.add(cable)
                self._set_queues(cable, "add", "pfifo", "limit", "0")

    def mend(self, link: str) -> None:
        for cable in _cables(link):
            self._set_far_end(cable, "up")
            if cable in self._silenced:
                self._silenced.remove(cable)
                self._set_queues(cable, "del")

    def _set_far_end(self, cable: str, state: str) -> None:
        _, host, interface = _CABLES[cable]
        self.sites[host].run("ip", "link", "set", interface, state)

    def _set_queues(self, cable: str, verb: str, *queue: str) -> None:
        port, host, interface = _CABLES[cable]
        processes.run("tc", "qdisc", verb, "dev", switch_end(port), "root", *queue)
        self.sites[host].run("tc", "qdisc", verb, "dev", interface, "root", *queue)

    def commands(self) -> list[Any]:
        """For the lab's prompt."""

        def cut(_prompt: Any, line: str) -> None:
            """cut LINK [silently]: cut up1, up2, or the bundle's member up1a or up1b."""
            with _reporting():
                link, *how = line.split() or [""]
                if how not in ([], ["silently"]):
                    cause = f"{quoted(' '.join(how))} cannot follow the link"
                    raise ChainfoldError(None, cause, "the word is 'silently'")
                self.cut(link, bool(how))

        def mend(_prompt: Any, line: str) -> None:
            """mend LINK: undo `cut`."""
            with _reporting():
                self.mend(line)

        return [cut, mend]


def _cables(link: str) -> list[str]:
    if link == "up1":
        return ["up1a", "up1b"]
    if link not in _CABLES:
        raise ChainfoldError(
            None, f"there is no link {quoted(link)}", "name up1, up1a, up1b or up2"
        )
    return [link]


@contextmanager
def _reporting() -> Iterator[None]:
    """A slip at the prompt must not end the lab."""
    try:
        yield
    except ChainfoldError as error:
        print(error, flush=True)


@contextmanager
def laid_out(folder: Path, options: Options, files: Path = EXAMPLE) -> Iterator[Edge]:
    """An edge that is wired, and ready to `start`."""
    with ExitStack() as cleanup:
        yield Edge(folder, files, options, cleanup)
