"""Checks that kill the controller, or restart what it controls."""

import os
import signal
import time
from itertools import count

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.client import Client
from chainfold.controller.config.addresses import Address
from chainfold.topologies.runtime.processes import Daemon
from chaos.bed import faulty, running, set_fault, tables_of
from chaos.traffic import A_DENIES_REPLIES, B_DENIES, UNHARMED

_ETCD = "127.0.0.1:2379"


def _running_chain(bed):
    """By what the traffic meets."""
    start = end = time.time()
    for _ in range(4):
        end = bed.traffic.await_answers(end)
    bed.traffic.await_answers(end)
    passes = [
        {bool(d.answered) for d in bed.traffic.between(start, end, port)}
        for port in (B_DENIES, A_DENIES_REPLIES)
    ]
    return bed.a if passes == [{True}, {False}] else bed.b if passes == [{False}, {True}] else None


def _fresh_install(bed):
    tables = tables_of(bed.rack)
    repairs = bed.rack.status()["counts"]["repairs"]
    tables.wipe()
    bed.rack.until(lambda status: status["counts"]["repairs"] > repairs)
    bed.rack.settle()
    bed.traffic.await_answers(time.time())
    return tables.dump()


def _at_rest(rack, expected):
    """The first repair follows the connection by a moment."""
    rack.settle()
    deadline = time.monotonic() + 5
    while (dump := tables_of(rack).dump()) not in expected and time.monotonic() < deadline:
        time.sleep(0.1)
    rack.settle()
    return dump


def killed_in_apply(folder, target, stride=1):
    with running(folder, target, prepare=faulty) as bed:
        rack, fresh = bed.rack, {bed.a: _fresh_install(bed)}
        rack.apply(bed.b)
        fresh[bed.b] = _fresh_install(bed)
        rack.apply(bed.a)
        start, ends, unequal = bed.traffic.await_answers(time.time()), [], 0
        for step in count(1, int(stride)):
            set_fault(rack, "die", step)
            try:
                rack.apply(bed.b)
                break
            except ChainfoldError as error:
                assert "hung up" in error.cause, error
            set_fault(rack)
            rack.stop("controller")
            rack.start_controller()
            dump, chain = _at_rest(rack, fresh.values()), _running_chain(bed)
            named = folder / rack.status()["chains"][0]["file"]
            ends.append(chain if chain == named else None)
            unequal += dump != fresh[named]
            rack.apply(bed.a)
        found = bed.traffic.outcome(start) | {
            "kills": len(ends),
            "ended on the old chain": ends.count(bed.a),
            "ended on the new chain": ends.count(bed.b),
            "ended on neither": ends.count(None),
            "tables unlike a fresh install": unequal,
        }
    wanted = {"ended on the old chain": (1, None), "ended on the new chain": (1, None)}
    return found, UNHARMED | wanted | {"ended on neither": 0, "tables unlike a fresh install": 0}


def start_etcd(rack):
    urls = (
        "--listen-client-urls",
        f"http://{_ETCD}",
        "--advertise-client-urls",
        f"http://{_ETCD}",
    )
    command = [
        programs.find("etcd"),
        "--data-dir",
        "etcd",
        "--listen-peer-urls",
        "http://127.0.0.1:2380",
        *urls,
    ]
    rack.daemons["etcd"] = Daemon("etcd", command, rack.folder, {})
    rack.file["state"] = {"etcd": f"tcp:{_ETCD}"}


def standby(folder, target):
    """The leader is killed in an apply. Then the new one hangs, and wakes up after its lease has gone."""

    def with_etcd(rack):
        start_etcd(rack)
        faulty(rack)

    def stand_by(name):
        rack.file["api"]["listen"] = f"unix:{name}.socket"
        rack.start_controller(name)
        client = Client([Address("unix", str(folder / f"{name}.socket"))])
        while not _leader_known(client):
            rack.daemons[name].check()
            time.sleep(0.1)
        return client

    def take_over(client):
        start, rack.client = time.monotonic(), client
        rack.until(
            lambda status: (
                status["switch"]["connected"] and all(r["cores"] for r in status["rewriters"])
            )
        )
        return time.monotonic() - start

    with running(folder, target, prepare=with_etcd) as bed:
        rack = bed.rack
        second = stand_by("second")
        set_fault(rack, "die", 4)
        try:
            rack.apply(bed.b)
        except ChainfoldError:
            rack.stop("controller")
        found = {"seconds to take over from a dead one": take_over(second)}
        set_fault(rack)
        ends = [_running_chain(bed)]
        third = stand_by("third")
        os.kill(rack.daemons["second"].pid, signal.SIGSTOP)
        found["seconds to take over from a hung one"] = take_over(third)
        rack.apply(bed.b)
        os.kill(rack.daemons["second"].pid, signal.SIGCONT)
        time.sleep(2)
        status = rack.settle()
        found |= bed.traffic.outcome(bed.start) | {
            "the woken one is": second.ask("GET", "status")["role"],
            "entries that it changed": status["counts"]["repairs"],
            "chains that ran": [chain and chain.stem for chain in (*ends, _running_chain(bed))],
        }
    times = {key: (0, 5) for key in found if key.startswith("seconds")}
    return found, UNHARMED | times | {
        "the woken one is": "standby",
        "entries that it changed": 0,
        "chains that ran": ["a", "b"],
    }


def _leader_known(client):
    try:
        return client.ask("GET", "status")["leader"]
    except ChainfoldError:
        return None


def repairs(folder, target):
    with running(folder, target) as bed:
        rack, tables = bed.rack, tables_of(bed.rack)
        whole, found = tables.dump(), {}

        def repaired(name, harm):
            harm()
            start = time.time()
            while tables.dump() != whole and time.time() < start + 30:
                time.sleep(0.05)
            found[f"seconds to repair {name}"] = time.time() - start
            found["left wrong"] = found.get("left wrong", 0) + (tables.dump() != whole)
            rack.settle()
            bed.traffic.await_answers(time.time())

        def restart_switch():
            rack.stop_switch()
            rack.start_switch()

        rack.stop("controller")
        time.sleep(2)
        rack.start_controller()
        rack.settle()
        time.sleep(1)
        found |= bed.traffic.outcome(bed.start) | {
            "entries written after the controller's restart": rack.status()["counts"]["written"]
        }
        edits = []
        repaired("a hand-edited table", lambda: edits.append(tables.edit()))
        found["entries edited, noticed, written"] = [
            *edits,
            *(rack.status()["counts"][key] for key in ("repairs", "written")),
        ]
        repaired("a wiped table", tables.wipe)
        rack.stop("controller")
        restart_switch()
        empty = time.time()
        time.sleep(1)
        found["passed by a switch with no program"] = sum(
            bool(d.arrived) for d in bed.traffic.datagrams if d.sent > empty
        )
        rack.start_controller()
        rack.settle()
        repaired("a restarted switch", restart_switch)
        after = bed.traffic.outcome(time.time() - 0.04)
        found["mappings lost to all that"] = (
            len({(d.subscriber, d.public) for d in bed.traffic.between(0) if d.public})
            - after["TCP connections"]
        )
        found["failovers"] = rack.status()["counts"]["failovers"]
    zeros = (
        "left wrong",
        "entries written after the controller's restart",
        "passed by a switch with no program",
        "mappings lost to all that",
        "failovers",
    )
    return found, UNHARMED | dict.fromkeys(zeros, 0) | {
        "entries edited, noticed, written": [3, 3, 3]
    }
