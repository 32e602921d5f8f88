"""Keeps the twins and the announcements as the controller wants them. Without it, they stay."""

import time

from chainfold.agent.kernel import netlink
from chainfold.agent.notes import Complaint, Notes
from chainfold.agent.twins.announcements import Announcements
from chainfold.agent.twins.setup import set_up, twin_of
from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import parse_prefix
from chainfold.controller.api.client import Client

_ASK_S = 0.1  # A daemon hears this much later that a link has gone down.
_CHECK_S = 0.5  # For a twin that the pump has opened, and settings that others have changed.


def run(table: int, client: Client, notes: Notes) -> None:
    kernel = netlink.Netlink()
    announcements = Announcements(kernel, table)
    asking, setting_up = Complaint(), Complaint()
    wanted, applied, due = None, None, 0.0
    while True:
        try:
            wanted = client.ask("GET", "twins")
            asking.clear()
        except ChainfoldError as error:
            asking.set(error)
        if wanted and (wanted != applied or time.monotonic() >= due):
            if problems := set_up(kernel, [twin_of(given) for given in wanted["twins"]]):
                setting_up.set(problems[0])
            else:
                setting_up.clear()
            announcements.hold({parse_prefix(text) for text in wanted["announce"]})
            notes.tell(twins_problem=setting_up.text)
            applied, due = wanted, time.monotonic() + _CHECK_S
        time.sleep(_ASK_S)
