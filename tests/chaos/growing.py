"""Checks that a carrier NAT's pool grows, and is rearranged, under connections that stay up."""

import json
import time

from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.lab.lab import make_hosts
from chainfold.topologies.lab.rack import RackLab
from chaos.bed import judge_whois, write_chains
from chaos.traffic import UNHARMED, Traffic
from chaos.witness import watching
from support.running import chainfold

SUBSCRIBERS = [f"100.64.0.{n}" for n in range(2, 34)]
FIRST, ADDED = "203.0.113.0/29", "203.0.113.64/26"
EDITS = [
    {"pool": [FIRST, ADDED]},
    {"pool": [ADDED, FIRST]},
    {"pool": ["203.0.113.5", ADDED, "203.0.113.200", "203.0.113.0/30", "203.0.113.4", "203.0.113.6/31"]},
    {"pool": "203.0.113.0/24", "ports": "512-65535"},
    {"pool": "203.0.113.0/24", "ports": "512-65535", "filtering": "address_dependent"},
]  # fmt: skip


def _chain(folder, name="nat", **settings):
    path, _ = write_chains(folder)
    chain = json.loads(path.read_text())
    chain["lab"]["inside"] = SUBSCRIBERS
    chain["functions"]["nat"]["carrier_nat"] |= settings
    path.write_text(json.dumps(chain).replace('"nat"', f'"{name}"'))
    return path


def growing(folder, target):
    """At the end the NAT is renamed, the controller restarts, and every shard moves."""
    network, _ = make_hosts(read_chain(_chain(folder, pool="203.0.113.0/24")), [1, 2])
    with RackLab(folder, Options(target, rewriters=2), {"inside": [1], "outside": [2]}) as rack:
        rack.start()
        rack.apply(_chain(folder, pool=FIRST))
        traffic = Traffic(network["inside"], network["outside"], SUBSCRIBERS)
        time.sleep(1)  # For the switch to be given the gateway's address.
        start = traffic.await_answers(time.time())
        with watching(rack, traffic):
            counts = [rack.apply(_chain(folder, **edit))["mappings"] for edit in EDITS]
            rack.stop("controller")
            rack.start_controller()
            rack.settle()
            counts.append(rack.apply(_chain(folder, "cgn", **EDITS[-1]))["mappings"])
            for words in ["r1"], ["r1", "--undo"], ["r2"]:
                chainfold("drain", *words)
            found = traffic.outcome(start) | judge_whois(rack, traffic.datagrams)
    found["fewest mappings that a change found"] = min(count["live"] for count in counts)
    found["mappings said to end"] = sum(count["ended"] for count in counts)
    return found, UNHARMED | {
        "TCP connections": 32,
        "fewest mappings that a change found": (64, None),
        "mappings said to end": 0,
        "whois wrong": 0,
        "whois unknown": 0,
    }
