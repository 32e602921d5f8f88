"""Holds a kernel route for each prefix that the rack can forward, for the daemons to redistribute."""

from contextlib import suppress

from chainfold.agent.kernel import netlink
from chainfold.agent.kernel.routes import ANNOUNCED, announcement, dump_routes, prefix_in
from chainfold.agent.notes import log
from chainfold.common.prefixes import Prefix, prefix_text

# Not the 0 of a route made by hand, and below the 32 of BIRD's routes and the 20 of FRR's.
_METRIC = 7


class Announcements:
    def __init__(self, kernel: netlink.Netlink, table: int) -> None:
        self._kernel = kernel
        self._table = table
        self._held = {prefix_in(body) for _, _, body in dump_routes(kernel, table, ANNOUNCED)}

    def hold(self, wanted: set[Prefix]) -> None:
        for prefix in self._held - wanted:
            log.info("withdrawing %s", prefix_text(prefix))
            with suppress(ProcessLookupError):
                self._change(netlink.DELETE_ROUTE, prefix, 0)
        for prefix in wanted:  # Even those that are held, in case someone has flushed the table.
            with suppress(FileExistsError):
                self._change(netlink.NEW_ROUTE, prefix, netlink.CREATE)
                log.info("announcing %s", prefix_text(prefix))
        self._held = wanted

    def _change(self, kind: int, prefix: Prefix, flags: int) -> None:
        self._kernel.change(kind, announcement(prefix, self._table, _METRIC), flags)
