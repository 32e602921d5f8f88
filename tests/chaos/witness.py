"""Asks the health route throughout a check, and holds its answers against the probes that were sent."""

import http.client
import json
import socket
import sys
import threading
import time
from bisect import bisect_left
from contextlib import closing, contextmanager, suppress
from itertools import groupby, pairwise
from typing import NamedTuple

# How long the route may take to see an outage, and its end. A silent gateway is the slowest of both.
NOTICE_S, RECOVER_S = 5, 2.5
_ASK_EVERY_S = 0.1
_LATE_S = 1  # A probe that takes longer, as one that has waited for ARP does, has met an outage.
_PAUSE_S = 0.5  # A longer gap between probes says nothing of that time.

ASKED = "health answers"
WRONG_200 = "200s while no probe got through"
WRONG_503 = "503s while probes got through"
TRUTHFUL = {ASKED: (1, None), WRONG_200: 0, WRONG_503: 0}
reports = []  # One for each rack that this process has watched.


class Answer(NamedTuple):
    time: float
    status: int
    body: dict

    @property
    def reasons(self):
        return {concern["reason"] for concern in self.body.get("degraded", ())}


def ask(path, *more):
    """The health route, at the controller with this socket."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(30)
        connection.sock.connect(str(path))
        connection.request("GET", "/".join(["/v1/health", *more]))
        response = connection.getresponse()
        return Answer(time.time(), response.status, json.loads(response.read()))


class Witness:
    """It asks every controller that has a socket in the rack's folder, as a routing daemon would."""

    def __init__(self, folder):
        self.answers = []
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._find_controllers, args=[folder], daemon=True)
        self._thread.start()

    def _find_controllers(self, folder):
        known = set()
        while not self._over.is_set():
            for path in set(folder.glob("*.socket")) - known:
                known.add(path)
                threading.Thread(target=self._keep_asking, args=[path], daemon=True).start()
            self._over.wait(1)

    def _keep_asking(self, path):
        while not self._over.wait(_ASK_EVERY_S):
            with suppress(OSError, http.client.HTTPException):  # No answer is no news.
                if (answer := ask(path)).status != 421:
                    self.answers.append(answer)

    def stop(self):
        self._over.set()

    def since(self, start):
        return [answer for answer in self.answers if answer.time >= start]

    def awaits(self, status, reason=None, seconds=20):
        """The first answer from now on with this status and reason, or else the last that came."""
        start = time.time()
        while time.time() < start + seconds:
            for answer in self.since(start):
                if answer.status == status and reason in (None, *answer.reasons):
                    return answer
            time.sleep(_ASK_EVERY_S / 2)
        return self.answers[-1]

    def changes(self, start):
        """The statuses from then on, without repeats."""
        return [status for status, _ in groupby(answer.status for answer in self.since(start))]


def disagreements(answers, probes, round_size):
    """`probes` are in the order in which they were sent, `round_size` at a time.

    200 is wrong if no probe has come back for `NOTICE_S`, and none does in the next second.
    503 is wrong if not even one round of them has been lost for `RECOVER_S`.
    """
    sent = [probe.sent for probe in probes]
    passed = [0 < probe.answered - probe.sent < _LATE_S for probe in probes]
    returned = sorted(probe.answered for probe in probes)

    def outcomes(start, end):
        """Nothing, unless probes were sent throughout."""
        first, last = bisect_left(sent, start), bisect_left(sent, end)
        times = [start, *sent[first:last:round_size], end]
        is_whole = all(b - a < _PAUSE_S for a, b in pairwise(times))
        return passed[first:last] if is_whole else []

    for answer in answers:
        if answer.status == 200:
            start, end = answer.time - NOTICE_S, answer.time + _LATE_S
            if bisect_left(returned, start) == bisect_left(returned, end) and outcomes(start, end):
                yield answer
        elif own := outcomes(answer.time - RECOVER_S, answer.time):
            losses = [len(list(run)) for has_passed, run in groupby(own) if not has_passed]
            if max(losses, default=0) < round_size:
                yield answer


@contextmanager
def watching(rack, traffic=None):
    """Without `traffic`, the check itself shows that the rack forwards throughout."""
    witness = Witness(rack.folder)
    try:
        yield witness
    finally:
        witness.stop()
    answers = list(witness.answers)
    if traffic:
        wrong = list(disagreements(answers, traffic.between(0), len(traffic.connections)))
    else:
        wrong = [answer for answer in answers if answer.status != 200]
    print(*wrong[:5], sep="\n", end="\n" * bool(wrong), file=sys.stderr)
    wrong_200s = sum(answer.status == 200 for answer in wrong)
    reports.append({ASKED: len(answers), WRONG_200: wrong_200s, WRONG_503: len(wrong) - wrong_200s})


def witnessed(check):
    """Adds to a check's figures those of every rack that was watched in it."""

    def run(*arguments):
        reports.clear()
        found, wanted = check(*arguments)
        if not reports:
            return found, wanted
        sums = {key: sum(report[key] for report in reports) for key in TRUTHFUL}
        return found | sums, wanted | TRUTHFUL

    return run
