"""Keeps the rack's FlowSpec rules the same as BIRD's. BIRD announces no change, so it is polled."""

import time
from pathlib import Path
from typing import Any

from chainfold.agent.flowspec.bird import Bird
from chainfold.agent.flowspec.rules import rules_in
from chainfold.agent.kernel.devices import read_devices, router_of
from chainfold.agent.kernel.netlink import Netlink
from chainfold.agent.notes import Complaint, Notes, log
from chainfold.common.errors import ChainfoldError, counted
from chainfold.controller.api.client import Client

_POLL_S = 0.15
_REPEAT_S = 2  # The chain may have been deleted and applied again.


def run(socket: Path, table: str, client: Client, notes: Notes) -> None:
    bird, kernel = Bird(socket), Netlink()
    reading, sending = Complaint(), Complaint()
    rules: list[dict[str, Any]] = []
    listing, sent, due = "", None, 0.0
    while True:
        time.sleep(_POLL_S)
        is_due = time.monotonic() >= due
        if is_due:
            due = time.monotonic() + _REPEAT_S
            notes.tell(flowspec_problem=reading.text)
        try:
            if (latest := bird.routes(table)) != listing:
                listing, rules = latest, rules_in(latest)
            reading.clear()
        except ChainfoldError as error:
            reading.set(error)
            continue
        try:
            if (rules != sent or is_due) and (router := router_of(read_devices(kernel))):
                answer = client.ask("PUT", "chains", router[0], "flowspec", body={"rules": rules})
                if rules != sent:
                    taken, refused = counted(answer["installed"], "rule"), len(answer["refused"])
                    log.info("%s in force, and %d refused", taken, refused)
                sent = rules
                sending.clear()
        except ChainfoldError as error:
            sending.set(error)
