"""Checks of a failover that something hinders: a full log disk, a stalled store, or an unknown build."""

import json
import os
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

from chainfold.synthesizer.backends.p4.source import folder_or_bundled
from chainfold.topologies.runtime import processes
from chaos.bed import SUBSCRIBERS, judge_whois, running, subscribers_of
from chaos.refusing import full
from chaos.restarting import start_etcd
from chaos.traffic import UNHARMED
from support.releases import in_state, until_fresh, until_stuck
from support.running import chainfold

_SECONDS = "seconds until every new flow was answered"


def with_small_log_disk(name):
    def prepare(rack):
        (rack.logs / name).mkdir(parents=True)
        processes.run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", str(rack.logs / name))

    return prepare


def kill(rack, name):
    os.kill(rack.daemons[name].pid, signal.SIGKILL)
    rack.stop(name)


def shards(status):
    return [rewriter["shards"] for rewriter in status["rewriters"]]


def _fail_over(bed):
    """Kills r1. Returns how long it was until new flows were answered again, without exception."""
    traffic = bed.traffic
    traffic.opening, struck = True, time.time()
    os.kill(bed.rack.daemons["r1"].pid, signal.SIGKILL)
    time.sleep(1)
    while True:
        time.sleep(0.1)
        end = time.time() - 0.5  # Later ones may still be on their way.
        lately = traffic.between(end - 0.5, end, fresh=True)
        if lately and all(datagram.answered for datagram in lately):
            break
        assert end < struck + 15, "new flows are still not served"
    bed.rack.stop("r1")
    traffic.opening = False
    return (
        min(
            datagram.answered
            for datagram in traffic.between(_last_loss(traffic, struck, end), end, fresh=True)
            if datagram.answered
        )
        - struck
    )


def _last_loss(traffic, start, end):
    return max(d.sent for d in traffic.between(start, end, fresh=True) if not d.answered)


def _steady_flows(bed, since):
    """What has become of the UDP flows since a failover. Their TCP connections ended with r1."""
    found = bed.traffic.outcome(since)
    return {key: found[key] for key in ("lost", "flows that changed their public port")}


_STEADY = {"lost": 0, "flows that changed their public port": 0}


def full_heir(folder, target):
    """The only heir has a full log disk. It serves, takes changes, and is then retired with its server."""
    with running(folder, target, prepare=with_small_log_disk("r2")) as bed:
        rack, traffic = bed.rack, bed.traffic
        with full(rack.logs / "r2"):
            found = {_SECONDS: _fail_over(bed)}
            served = traffic.await_answers(time.time())
            status = rack.until(lambda status: "cannot write its log" in str(status["problems"]))
            found["shards"], found["advice while alone"] = shards(status), status["problems"][0]
            rack.apply(bed.b)
            chainfold("rollback")
            rack.start_rewriter("r1")
            status = rack.until(lambda s: "copied" in str(s["problems"]) and not s["step"])
            found["advice beside a healthy one"] = status["problems"][0]
            rack.until(lambda status: status["rewriters"][0]["state"] == "up")
            chainfold("drain", "r2")
            found["shards once it is drained"] = shards(rack.status())
            kill(rack, "r2")
            shutil.rmtree(folder / "r2.sock.spare")  # As a reboot does.
            found |= _steady_flows(bed, served)
            found |= judge_whois(rack, [d for d in traffic.datagrams if d.sent > served - 0.3])
    return found, _STEADY | {
        _SECONDS: (0, 1),
        "shards": [0, 64],
        "advice while alone": re.compile("only in its memory.*make room before you stop it"),
        "advice beside a healthy one": re.compile("copied to r1.*chainfold drain r2"),
        "shards once it is drained": [64, 0],
        "whois right": (1, None),
        "whois unknown": 0,
        "whois wrong": 0,
    }


def healthy_heir(folder, target):
    """Of two heirs, the one with a full log disk gets nothing until it has room."""
    with running(folder, target, 3, prepare=with_small_log_disk("r2")) as bed:
        rack = bed.rack
        before, others = shards(rack.status()), set(SUBSCRIBERS) - subscribers_of(rack, "r1")
        own = subscribers_of(rack, "r2")
        with full(rack.logs / "r2"):
            found = {_SECONDS: _fail_over(bed)}
            time.sleep(1.5)  # For any move that should not be made.
            found["shards that the full one gained"] = shards(rack.status())[1] - before[1]
        found["shards once it has room"] = shards(rack.settle())
        found["files left in its memory"] = len(list(folder.glob("r2.sock.spare/*")))
        found |= bed.traffic.outcome(bed.start, others)
        # Its own folder must be whole again, without the copies that r3 was given.
        own &= subscribers_of(rack, "r2")
        sent = [datagram for datagram in bed.traffic.datagrams if datagram.subscriber in own]
        found |= judge_whois(SimpleNamespace(logs=rack.logs / "r2"), sent)
    return found, UNHARMED | {
        _SECONDS: (0, 1),
        "shards that the full one gained": 0,
        "shards once it has room": [0, 32, 32],
        "files left in its memory": 0,
        "whois right": (1, None),
        "whois unknown": 0,
        "whois wrong": 0,
    }


@contextmanager
def reading_state(rack):
    with closing(sqlite3.connect(rack.folder / "state/state.db")) as database:
        database.execute("BEGIN")
        database.execute("SELECT * FROM state").fetchall()
        yield


def state_reader(folder, target):
    """A backup holds state.db during a failover, and the controller dies before it can store that."""
    with running(folder, target, 3) as bed:
        rack = bed.rack
        with reading_state(rack):
            found = {_SECONDS: _fail_over(bed)}
            served, before = bed.traffic.await_answers(time.time()), shards(rack.status())
            kill(rack, "controller")
        found["fenced in the state that was left"] = _stored(rack)["fenced"]
        rack.start_controller()
        status = rack.settle()
        time.sleep(2)  # For a second failover, which must not come.
        found |= _steady_flows(bed, served) | {
            "shards": shards(status),
            "failovers by the next controller": rack.status()["counts"]["failovers"],
            "fenced in the state now": _stored(rack)["fenced"],
        }
    return found, _STEADY | {
        _SECONDS: (0, 1),
        "fenced in the state that was left": [],
        "shards": before,
        "failovers by the next controller": 0,
        "fenced in the state now": ["r1"],
    }


def _stored(rack):
    return json.loads(in_state(rack, "SELECT data FROM state")[0][0])


def etcd_stall(folder, target):
    """etcd has hung for longer than the controller's lease when a rewriter dies."""
    with running(folder, target, prepare=start_etcd) as bed:
        rack, etcd = bed.rack, bed.rack.daemons["etcd"].pid
        os.kill(etcd, signal.SIGSTOP)
        try:
            time.sleep(5)
            found = {_SECONDS: _fail_over(bed)}
            served = bed.traffic.await_answers(time.time())
        finally:
            os.kill(etcd, signal.SIGCONT)
        time.sleep(5)  # The controller may lose its lease now, and take another.
        found |= {"shards": shards(rack.settle())} | _steady_flows(bed, served)
        found["version after an apply"] = rack.apply(bed.b)["version"]
    return found, _STEADY | {_SECONDS: (0, 1), "shards": [0, 64], "version after an apply": 2}


def edit_p4_program(rack):
    """From the next reload, the rack wants a program whose tables have other sizes and other ids."""
    source = shutil.copytree(folder_or_bundled(None), rack.folder / "p4src")
    sizes, top = source / "shared/sizes.p4", source / "shared/forwarding.p4"
    sizes.write_text(re.sub(r"(ACL_1_SIZE = \d+)", r"\g<1>0", sizes.read_text()))
    top.write_text(top.read_text().replace("table shards {", "@id(77) table shards {"))
    rack.file["switch"]["p4src"] = str(source)


def _roll_and_fail(bed):
    """Restarts each rewriter as an upgrade does, and then kills one."""
    rack = bed.rack
    for name in "r1", "r2":
        chainfold("drain", name)
        rack.stop(name)
        rack.start_rewriter(name)
        chainfold("drain", name, "--undo")
        rack.until(lambda status: shards(status) == [32, 32] and not status["step"])
    found = bed.traffic.outcome(bed.start)
    return found | {_SECONDS: _fail_over(bed)}


def unknown_rows(folder, target):
    """The running build does not suit the switch: it is for another P4 program, or another target."""
    with running(folder, target) as bed:
        rack = bed.rack
        if target == "p4":
            edit_p4_program(rack)
        else:
            rack.file["switch"] |= {"target": "openflow13", "entries": 1}
        rack.write_file()
        rack.client.ask("POST", "reload")
        until_stuck(rack, "another P4 program" if target == "p4" else "has room")
        found = _roll_and_fail(bed)
        if target != "p4":
            del rack.file["switch"]["entries"]
            rack.write_file()
            rack.client.ask("POST", "reload")
        chainfold("rebuild", "--disruptive")
        until_fresh(rack)
        bed.traffic.await_answers(time.time())
    return found, UNHARMED | {_SECONDS: (0, 1)}


def lost_build(folder, target):
    """The running build and its files are gone from the state."""
    with running(folder, target, 3) as bed:
        rack = bed.rack
        rack.stop("controller")
        in_state(rack, "DELETE FROM builds")
        rack.start_controller()
        until_stuck(rack, "missing or damaged")
        rack.settle()
        chainfold("drain", "r3")
        rack.stop("r3")
        rack.start_rewriter("r3")  # It cannot be given the program, so it must get no shard.
        chainfold("drain", "r3", "--undo")
        found = bed.traffic.outcome(bed.start) | {_SECONDS: _fail_over(bed)}
        found["shards"] = shards(rack.status())
    return found, UNHARMED | {_SECONDS: (0, 1), "shards": [0, 64, 0]}


CHECKS = {
    "full-heir": full_heir,
    "healthy-heir": healthy_heir,
    "state-reader": state_reader,
    "etcd-stall": etcd_stall,
    "unknown-rows": unknown_rows,
    "lost-build": lost_build,
}
