"""Checks that a rewriter is soon back, whatever its logs hold, and that no held port is used again."""

import json
import os
import signal
import socket
import time
from contextlib import closing, contextmanager, suppress

from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.lab.lab import make_hosts
from chainfold.topologies.lab.rack import RackLab
from chaos.bed import SUBSCRIBERS, subscribers_of
from chaos.traffic import ECHO, SERVER, Host
from support.live import settings_line, write_released_log

_PORTS = range(1024, 2048)  # So few that a port which is not held down is sure to be used again.
_POOL = {f"203.0.113.1:{port}" for port in _PORTS}
_OLD_RUNS = 10000


class Opener:
    """Opens flows, and sees at the server which public endpoints they get."""

    def __init__(self, network):
        self._inside = Host(network["inside"])
        self._server = Host(network["outside"]).socket(socket.SOCK_DGRAM, SERVER, ECHO)
        self._server.settimeout(0.03)
        self._port = 1024

    def open(self, subscribers=SUBSCRIBERS, rounds=1):
        """Each subscriber opens one flow a round. Returns the subscriber of each endpoint."""
        seen = {}
        for _ in range(rounds):
            self._port += 1
            for subscriber in subscribers:
                with closing(self._inside.socket(socket.SOCK_DGRAM, subscriber, self._port)) as own:
                    own.sendto(subscriber.encode(), (SERVER, ECHO))
            with suppress(TimeoutError):
                while True:
                    data, (address, port) = self._server.recvfrom(64)
                    seen[f"{address}:{port}"] = data.decode()
        return seen

    def first(self, subscribers=SUBSCRIBERS):
        """The flows that it opens until each of these has got one."""
        seen, deadline = {}, time.monotonic() + 130
        while waiting := sorted(set(subscribers) - set(seen.values())):
            assert time.monotonic() < deadline, "no new flow gets through"
            seen |= self.open(waiting)
        return seen

    def all_that_are_left(self):
        seen, fruitless = {}, 0
        while fruitless < 10:
            more = self.open()
            seen, fruitless = seen | more, 0 if more else fruitless + 1
        return seen


@contextmanager
def _running(folder, target, rewriters, prepare=lambda rack: None, **settings):
    nat = {"subscribers": "100.64.0.0/10", "pool": "203.0.113.1", "quotas": {"ports": 128}}
    nat |= {"ports": f"{_PORTS[0]}-{_PORTS[-1]}", "shards": 8} | settings
    interfaces = {"inside": {"address": "100.64.0.1/10"}, "outside": {"address": "192.0.2.2/30"}}
    router = {"interfaces": interfaces, "routes": ["default 192.0.2.1"]}
    hosts = {"inside": SUBSCRIBERS, "outside": [SERVER, "192.0.2.1"]}
    functions = {"rt": {"router": router}, "nat": {"carrier_nat": nat}}
    (chain := folder / "a.yaml").write_text(json.dumps({"functions": functions, "lab": hosts}))
    network, _ = make_hosts(read_chain(chain), [1, 2])
    options = Options(target, rewriters=rewriters)
    with RackLab(folder, options, {"inside": [1], "outside": [2]}) as rack:
        prepare(rack)
        rack.start()
        rack.apply(chain)
        rack.settle()
        yield rack, Opener(network), chain


def _kill(rack, name="r1"):
    os.kill(rack.daemons[name].pid, signal.SIGKILL)
    rack.stop(name)


def _add_old_runs(logs, settings):
    for run in range(_OLD_RUNS):
        time_and = '{"time":"2020-01-01T00:00:00.000Z","event":'
        header = f'{time_and}"file","format":1,"run":"{run:016x}","part":0,"after":0}}\n'
        path = logs / f"nat-20200101T000000Z-{run + 4096:016x}-000000.jsonl"
        old = time_and + settings.partition('"event":')[2]
        path.write_text(f'{header}{old}{time_and}"stop"}}\n')


def big_logs(folder, target, megabytes=3072):
    """A lone rewriter starts on an earlier release's logs. Then it is killed, and starts again."""
    with _running(folder, target, 1) as (rack, opener, chain):
        logs, found = rack.logs / "r1", {}
        held = set(opener.first())
        settings, free = settings_line(logs), sorted(_POOL - held)
        held |= set(lasting := free[::4])
        (earlier := folder / "earlier").mkdir()
        _add_old_runs(earlier, settings)
        ended = [endpoint for endpoint in free if endpoint not in lasting]
        write_released_log(earlier, settings, time.time() + 60, lasting, int(megabytes), ended)
        reused = 0
        for when in "after an upgrade", "after a crash":
            _kill(rack)
            if when == "after an upgrade":
                for path in earlier.iterdir():
                    path.rename(logs / path.name)
            start = time.monotonic()
            rack.start_rewriter("r1")
            opened = opener.first(SUBSCRIBERS[:1])
            found[f"seconds until it forwards {when}"] = time.monotonic() - start
            start = time.monotonic()
            rack.apply(chain)
            found[f"seconds for an apply {when}"] = time.monotonic() - start
            opened |= opener.open(rounds=8)
            reused += len(held & opened.keys())
            held |= opened.keys()
        opened = opener.all_that_are_left()
        found["held ports used again"] = reused + len(held & opened.keys())
        found["share of the other ports given out"] = len(opened) / len(_POOL - held)
    times = {key: (0, 2 if "forwards" in key else 5) for key in found if key.startswith("seconds")}
    return found, times | {
        "held ports used again": 0,
        "share of the other ports given out": (0.9, 1),
    }


def _as_if_remote(rack):
    """The controller reaches each socket, but nothing that is beside it, and no log."""
    (rack.folder / "far").mkdir()
    for name, member in rack.file["rewriters"].items():
        (rack.folder / "far" / name).symlink_to(rack.folder / f"{name}.sock")
        member["connect"] = f"unix:far/{name}"
        del member["logs"]


def held_down(folder, target, block=0, remote=False):
    """One of two rewriters is killed, starts again after a second, and is given its shards back. Then
    the other is killed too. The controller restarts in between. Subscribers open flows throughout."""
    settings, prepare = {"block": block} if block else {}, _as_if_remote if remote else lambda _: 0
    with _running(folder, target, 2, prepare, **settings) as (rack, opener, _):
        seen, reused, found = opener.first(), 0, {}

        def place(endpoint):
            return int(endpoint.partition(":")[2]) // (block or 1)

        for name in "r1", "r2":
            hit = subscribers_of(rack, name)
            seen |= opener.open(rounds=8)
            held = {place(endpoint) for endpoint, subscriber in seen.items() if subscriber in hit}
            struck = time.monotonic()
            _kill(rack, name)
            opened = opener.first(hit)
            found[f"seconds until {name}'s subscribers had new flows"] = time.monotonic() - struck
            time.sleep(max(0, struck + 1 - time.monotonic()))
            rack.start_rewriter(name)
            if name == "r1":
                rack.stop("controller")
                rack.start_controller()
            opened |= opener.open(rounds=4)
            rack.settle()
            opened |= opener.open(rounds=8) if name == "r1" else opener.all_that_are_left()
            reused += len(held & {place(endpoint) for endpoint in opened})
            reused += len(seen.keys() & opened.keys())
            seen |= opened
        found["held ports or blocks used again"] = reused
        found["share of the pool given out in the end"] = len(seen) / len(_POOL)
    return found, {key: (0, 1) for key in found if key.startswith("seconds")} | {
        "held ports or blocks used again": 0,
        "share of the pool given out in the end": (0.7, 1),
    }


CHECKS = {
    "big-logs": big_logs,
    "held-blocks": lambda *place: held_down(*place, block=4),
    "held-ports-remote": lambda *place: held_down(*place, remote=True),
}
