"""The worked edge under traffic, with real routing daemons on both sides."""

import json
import os
import re
import signal
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

from chainfold.controller.api.client import Refusal
from chainfold.synthesizer.driver import Options
from chainfold.topologies.lab.edge import SERVERS, laid_out
from chaos.bed import SUBSCRIBERS
from chaos.traffic import B_DENIES, Traffic

_CUTS = [
    ("up2", False),
    ("up2", True),
    ("up1", False),
    ("up1", True),
    ("up1a", False),
    ("up1b", False),
]
_WHOLE = {"broken": 0, "flows that changed their public port": 0}


@contextmanager
def running(folder, target, routing):
    with laid_out(folder, Options(target, rewriters=2)) as edge:
        try:
            edge.start(routing)
            inside = edge.network["inside"]
            for address in SUBSCRIBERS:
                inside.cmd(f"ip address replace {address}/32 dev {inside.defaultIntf()}")
            traffic = Traffic(inside, edge.network["server"], SUBSCRIBERS)
            time.sleep(1)  # For the switch to be given the gateways' addresses.
            traffic.await_answers(time.time())
            yield edge, traffic
        except Exception:
            for name in "agent", "isp1", "isp2":
                asked = "ip -brief link; ip route; vtysh -c 'show bgp summary' -c 'show bfd peers brief'"
                print(f"== {name}\n{edge.network[name].cmd(asked)}", file=sys.stderr)
            for path in folder.glob("*.log"):
                print(f"== {path.name}\n{path.read_text()[-1200:]}", file=sys.stderr)
            raise


def _until(edge, holds, what):
    """Returns how long it took."""
    start = time.time()
    edge.sites["agent"].until(holds, what)
    return time.time() - start


def _longest_gap(traffic, start, end):
    """The longest time for which any one flow had no round trip."""
    times = defaultdict(list)
    for d in traffic.between(start, end):
        times[d.subscriber] += [d.answered] if d.answered else []
    return max(b - a for own in times.values() for a, b in pairwise([start, *sorted(own), end]))


def _received(edge, host, interface):
    [link] = json.loads(edge.sites[host].run("ip", "-json", "-stats", "link", "show", interface))
    return link["stats64"]["rx"]["packets"]


def _members_in_use(edge):
    """As the partner sees the bundle: it must have our word that each member collects and distributes."""
    said = edge.sites["isp1"].run("ovs-appctl", "lacp/show")
    return len(re.findall("partner state: .*synchronized collecting distributing", said))


def _sessions_lost(edge):
    def lost(host):
        said = edge.sites[host].run("vtysh", "-c", "show bgp ipv4 unicast summary json")
        return sum(peer["connectionsDropped"] for peer in json.loads(said)["peers"].values())

    return lost("isp1") + lost("isp2")


def _outcome(traffic, start, *keys):
    found = traffic.outcome(start)
    return {key: found[key] for key in ("round trips", *_WHOLE, *keys)}


def links(folder, target, routing):
    with running(folder, target, routing) as (edge, traffic):
        server, began = edge.sites["server"], time.time()
        found = {"members that the LACP partner uses": _members_in_use(edge)}
        wanted = {"members that the LACP partner uses": 2, **_WHOLE}

        # All replies come by up2, while some flows leave by up1.
        server.run("ip", "route", "add", "203.0.113.0/30", "via", "10.2.0.1")
        start, before = time.time(), _received(edge, "server", "to-isp1")
        time.sleep(1.5)
        found["packets whose replies took the other uplink"] = (
            _received(edge, "server", "to-isp1") - before
        )
        found["replies lost"] = traffic.outcome(start)["lost"]
        wanted |= {"packets whose replies took the other uplink": (30, None), "replies lost": 0}
        server.run("ip", "route", "delete", "203.0.113.0/30", "via", "10.2.0.1")

        for link, silently in _CUTS:
            start = time.time()
            edge.cut(link, silently)
            time.sleep(2.5)
            end = time.time()
            edge.mend(link)
            _until(edge, lambda: _members_in_use(edge) == 2, "the bundle")
            edge.await_routes()
            time.sleep(1)
            name = f"{link} is cut{' silently' * silently}"
            found[f"seconds without traffic when {name}"] = _longest_gap(traffic, start, end)
            found[f"seconds without traffic when {name} and mended"] = _longest_gap(
                traffic, end, time.time() - 0.2
            )
        wanted |= {key: (0, 1) for key in found if " is cut" in key}
        found |= _outcome(traffic, began)

        for link in "up1", "up2":
            edge.cut(link, True)
        time.sleep(2.5)
        status = edge.rack.status()
        found["with both cut silently"] = status["state"]
        found["its fault"] = " ".join(status["faults"])
        wanted |= {"with both cut silently": "unhealthy", "its fault": re.compile("no live route")}
        return found, wanted


def _reaches(edge, address):
    return edge.network["inside"].pexec(["ping", "-c1", "-W0.5", address])[2] == 0


def filters(folder, target, routing):
    with running(folder, target, routing) as (edge, traffic):
        began, rib = time.time(), partial(edge.sites["detector"].run, "gobgp", "global", "rib")
        lost_before = _sessions_lost(edge)
        rule = f"match destination {SERVERS[0]}/32 protocol udp destination-port =={B_DENIES} then discard"
        limit = f"match destination {SERVERS[0]}/32 protocol udp then rate-limit 1000"
        rib("-a", "ipv4-flowspec", "add", *limit.split())
        rib("-a", "ipv4-flowspec", "add", *rule.split())
        added = time.time()
        time.sleep(2.5)
        removing = time.time()
        rib("-a", "ipv4-flowspec", "del", *rule.split())
        removed = time.time()
        time.sleep(2)
        passed = [d.sent for d in traffic.between(began, port=B_DENIES) if d.arrived]
        events = " ".join(event["text"] for event in edge.rack.status()["events"])
        found = {
            "seconds until FlowSpec drops": max(0.0, *(t - added for t in passed if t < removing)),
            "seconds until it passes again": min(t for t in [*passed, removed + 9] if t > removing)
            - removed,
            "a rate limit is refused by name": "rate-limit" in events,
        }
        wanted = dict.fromkeys(found, (-1, 1)) | {"a rate limit is refused by name": True}

        victim = f"{SERVERS[1]}/32"
        _until(edge, lambda: _reaches(edge, SERVERS[1]), "an answer from the victim")
        rib("add", victim, "community", "65535:666")
        _until(edge, lambda: not _reaches(edge, SERVERS[1]), "the blackhole")
        found["answers from a blackholed address"] = sum(
            _reaches(edge, SERVERS[1]) for _ in range(3)
        )
        rib("del", victim)
        _until(edge, lambda: _reaches(edge, SERVERS[1]), "the end of the blackhole")

        try:
            block = {"prefixes": ["192.0.2.5"]}
            edge.rack.client.ask("POST", "chains", "default", "block", body=block)
            found["a block of a BGP peer is refused"] = False
        except Refusal as refusal:
            found["a block of a BGP peer is refused"] = "192.0.2.5" in refusal.cause
        wanted["a block of a BGP peer is refused"] = True
        found["BGP sessions lost"] = _sessions_lost(edge) - lost_before
        wanted |= {
            "answers from a blackholed address": 0,
            "BGP sessions lost": 0,
            "lost": 0,
            **_WHOLE,
        }
        return found | _outcome(traffic, began, "lost"), wanted


def restarts(folder, target, routing):
    with running(folder, target, routing) as (edge, traffic):
        rack, began, lost_before = edge.rack, time.time(), _sessions_lost(edge)
        os.kill(rack.daemons["controller"].pid, signal.SIGKILL)
        rack.stop("controller")
        time.sleep(4)  # Longer than LACP and BFD would wait.
        rack.start_controller()
        rack.settle()
        _until(
            edge,
            lambda: (folder / "agent.log").read_text().count("sent the whole table") > 1,
            "the feed",
        )
        time.sleep(2)
        found = _outcome(traffic, began, "lost") | {
            "BGP sessions lost": _sessions_lost(edge) - lost_before
        }
        wanted = {"lost": 0, "BGP sessions lost": 0, **_WHOLE}

        for name in rack.links:
            os.kill(rack.daemons[name].pid, signal.SIGKILL)
            rack.stop(name)
        withdrawn = _until(edge, lambda: not edge.ways_back(), "the pool's withdrawal")
        start = time.time()
        for name in rack.links:
            rack.start_rewriter(name)
        edge.await_routes()
        found["seconds to withdraw the pool without rewriters"] = withdrawn
        found["seconds to traffic with new ones"] = traffic.await_answers(time.time()) - start
        return found, wanted | {"seconds to withdraw the pool without rewriters": (0, 5)}


CHECKS = {
    f"edge-{check.__name__}-{routing}": partial(check, routing=routing)
    for check in (links, filters, restarts)
    for routing in ("bird", "frr")
}
