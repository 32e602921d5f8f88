"""One-line edits of a long filter, under traffic."""

import json
import math
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

from chainfold.synthesizer.driver import Options
from chainfold.topologies import paper
from chaos.refusing import generated_chain, limit_ovs, limit_p4, long_chain, longest_list
from support.running import chainfold

_LIMIT_S = 3
_TELNET = 23


def _passing(bed, frames):
    """Those of the frames that come out somewhere."""
    seen = []
    for frame in frames:
        next(bed.ways_in).send(frame)
        time.sleep(0.005)
        seen += bed.arrived()
    kept = {paper.unchanged_part(frame) for _, frame in seen + bed.awaited(len(frames))}
    return [frame for frame in frames if paper.unchanged_part(frame) in kept]


@contextmanager
def _steadily(bed, frames):
    """Sends the frames over and over, and counts how many go `in` and come `out`."""
    counts, over = Counter(), threading.Event()

    def run():
        for frame in cycle(frames):
            if over.wait(0.005):
                break
            next(bed.ways_in).send(frame)
            counts.update({"in": 1, "out": len(bed.arrived())})
        counts["out"] += len(bed.awaited(counts["in"] - counts["out"]))

    (thread := threading.Thread(target=run)).start()
    try:
        yield counts
    finally:
        over.set()
        thread.join()


def _await_warm_up(pid):
    """A controller that has just started builds its chains again, in processes of its own."""

    def ticks():
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [
            Path(f"/proc/{n}/stat").read_text().rpartition(")")[2].split()[11] for n in children
        ]

    before = None
    while before != (before := ticks()):
        time.sleep(2)


def _edits(prefix):
    """Each is a name, how far down the list, whether it takes the place of a deny rule, and a rule."""
    return [
        ("block a network at the top", 0, False, f"deny src net {prefix}.0/24"),
        ("deny a port in the middle", 0.5, False, f"deny tcp dst port {_TELNET}"),
        ("allow a new range", 0.7, False, "allow tcp && dst port > 5000 && dst port < 5100"),
        ("change a line", 0.2, True, "allow udp && src host 192.0.2.1"),
        ("delete a line", 0.4, True, None),
        ("allow a port at the end", 1, False, "allow udp dst port 5353"),
    ]


def _edit(path, depth, replaces, rule):
    lines = path.read_text().replace("IPFilter(allow", "IPFilter(\nallow").split("\n")
    kinds = "deny|drop" if replaces else "allow|deny|drop"
    rules = [n for n, line in enumerate(lines) if re.match(rf"\s*({kinds}) .*,$", line)]
    at = rules[round(depth * (len(rules) - 1))]
    lines[at : at + replaces] = [f"{rule},"] if rule else []
    path.write_text("\n".join(lines))


def small_change(folder, target, make=long_chain):
    """A series of edits after a restart, on a switch that is 90% full."""
    chain, rules, frames = make(folder)
    size = math.floor(longest_list(chain, target) / 0.9)
    with paper.testbed(folder, chain, Options(target, rewriters=2)) as bed:
        rack = bed.rack
        if target == "p4":
            limit_p4(rack, size, "ACL_1", "ACL_2", "ACL_3")
        bed.start()
        if target != "p4":
            limit_ovs(size, range(2, 254))
        rack.apply(chain)
        held = sum(table["entries"] for table in rack.status()["switch"]["tables"])
        rack.file["switch"]["entries"] = math.floor(held / 0.9)
        rack.stop("controller")
        rack.start_controller()
        rack.settle()
        rack.apply(chain)
        passing = _passing(bed, frames[:600])
        prefix = passing[0][26:29]
        blocked = [frame for frame in passing if frame[26:29] == prefix]
        others = [f for f in passing if f not in blocked and f[36:38] != _TELNET.to_bytes(2)]
        _await_warm_up(rack.daemons["controller"].pid)
        found = {
            "chain": chain.parent.name if make is long_chain else "generated",
            "share of the switch in use": held / rack.file["switch"]["entries"],
        }
        wanted, ways = {"share of the switch in use": (0.9, 1)}, set()
        with _steadily(bed, others[:50]) as steady:
            for name, *edit in _edits(".".join(map(str, prefix))):
                _edit(rules, *edit)
                start = time.monotonic()
                answer = json.loads(chainfold("apply", chain, "--json").stdout)
                found[f"seconds to {name}"] = time.monotonic() - start
                wanted[f"seconds to {name}"] = 0, _LIMIT_S
                ways.add(f"{answer['how']}, {answer['proof']}")
        found |= {
            "how, and the proof": "; ".join(sorted(ways)),
            "other packets meanwhile": steady["in"],
            "lost": steady["in"] - steady["out"],
            "blocked packets that pass": len(_passing(bed, blocked)),
        }
    return found, wanted | {
        "how, and the proof": "in place, narrowed",
        "lost": 0,
        "blocked packets that pass": 0,
    }


def small_change_generated(folder, target):
    return small_change(folder, target, generated_chain)
