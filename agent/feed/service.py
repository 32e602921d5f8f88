"""Sends the controller the whole table, then each change, and a heartbeat when there is none."""

import base64
import select
import time
import uuid
from itertools import islice
from typing import Any

from chainfold.agent.feed.mirror import Hop, Mirror
from chainfold.agent.feed.peers import Peers
from chainfold.agent.feed.table import Candidates
from chainfold.agent.kernel.addresses import read_addresses
from chainfold.agent.kernel.devices import router_of
from chainfold.agent.kernel.netlink import Netlink
from chainfold.agent.notes import Complaint, Notes, log
from chainfold.common.errors import ChainfoldError, counted
from chainfold.common.prefixes import REMOVE, Prefix, pack_edits
from chainfold.controller.api.client import Client

_MOST_EDITS, _MOST_NEXT_HOPS = 10_000, 4096  # In a request. News of a failure waits behind one.
_HEARTBEAT_S = 1
_RETRY_S = 0.25


def take_edits(mirror: Mirror) -> tuple[dict[Prefix, int], list[tuple[Hop, ...]]]:
    """Takes the oldest changes. An edit's value is one more than an index into the list."""
    edits = {}
    values: dict[tuple[Hop, ...], int] = {(): REMOVE}
    known: dict[Candidates | None, int] = {}
    for prefix in islice(mirror.changed, _MOST_EDITS):
        candidates = mirror.table.prefixes.get(prefix)
        if candidates not in known:
            if len(values) > _MOST_NEXT_HOPS:
                break
            known[candidates] = values.setdefault(mirror.hops(candidates), len(values))
        edits[prefix] = known[candidates]
    for prefix in edits:
        del mirror.changed[prefix]
    if not mirror.changed:
        mirror.changed.clear()  # This frees the room that a large table took.
    return edits, list(values)[1:]


class Feed:
    def __init__(self, mirror: Mirror, client: Client, notes: Notes) -> None:
        self._mirror = mirror
        self._client = client
        self._notes = notes
        self._kernel = Netlink()
        self._peers = Peers()
        self._complaint = Complaint()
        self._known: dict[str, Any] = {"down": [], "peers": []}
        self._told: dict[str, Any] = {}
        self._router: tuple[str, str] | None = None
        self._id = ""
        self._step = "begin"
        self._heartbeat_at = self._retry_at = 0.0

    def turn(self) -> None:
        """Waits for something to do, and does a little of it."""
        mirror = self._mirror
        wake_at = self._heartbeat_at
        if self._has_news():
            wake_at = min(wake_at, self._retry_at)
        wait_s = 0 if mirror.is_reading else max(0, wake_at - time.monotonic())
        select.select([mirror.fileno(), self._notes.fileno()], [], [], wait_s)
        mirror.step()
        self._known |= self._notes.read()
        now = time.monotonic()
        if is_due := now >= self._heartbeat_at:
            self._heartbeat_at = now + _HEARTBEAT_S
            self._known["peers"] = self._peers.look(self._twin_addresses(), now)
        if (router := router_of(mirror.devices)) != self._router:
            self._router, self._step = router, "begin"
        if self._step == "begin":
            mirror.changed.clear()  # Everything will be sent.
        if router and now >= self._retry_at and (is_due or self._has_news()):
            self._send(*router)

    def _has_news(self) -> bool:
        is_behind = self._step != "edit" or self._mirror.changed or self._known != self._told
        return bool(self._router and is_behind)

    def _twin_addresses(self) -> set[str]:
        addresses = read_addresses(self._kernel)
        twins = (number for number, device in self._mirror.devices.items() if device.role)
        return {str(address.ip) for number in twins for address in addresses[number]}

    def _send(self, chain: str, router: str) -> None:
        mirror, step = self._mirror, self._step
        if step == "begin":
            self._id = uuid.uuid4().hex
        edits, next_hops = take_edits(mirror)
        if step == "more" and not mirror.changed:
            step = "end"
        problems = [mirror.problem, *(v for k, v in self._known.items() if k.endswith("_problem"))]
        body = {
            "feed": self._id,
            "step": step,
            "next_hops": [[hop._asdict() for hop in hops] for hops in next_hops],
            "edits": base64.b64encode(pack_edits(edits)).decode(),
            "down": self._known["down"],
            "peers": self._known["peers"],
            "problem": " | ".join(filter(None, problems)),
        }
        try:
            answer = self._client.ask("POST", "chains", chain, "routes", router, body=body)
        except ChainfoldError as error:
            # The controller may have restarted, or made only some of the edits.
            self._complaint.set(error)
            self._step, self._retry_at = "begin", time.monotonic() + _RETRY_S
            return
        self._told = dict(self._known)
        if step == "begin":
            mirror.changed.update(dict.fromkeys(mirror.table.prefixes))
            self._step = "more"
        elif step == "end":
            self._complaint.clear()
            log.info("sent the whole table: %s has %s", router, counted(answer["routes"], "route"))
            self._step = "edit"


def run(table: int, client: Client, notes: Notes) -> None:
    feed = Feed(Mirror(table), client, notes)
    while True:
        feed.turn()
