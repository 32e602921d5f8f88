"""Gathers the routes and the problems of a file, which may show several VRFs, and picks one table."""

import re
from collections.abc import Callable, Iterable, Iterator

from chainfold.common.errors import MOST_PROBLEMS, ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.routes.words import Hop, LineError, Listing, Verdict

MAX_ROUTES = 4_000_000
MAX_TABLES = 10_000
MAX_LINE = 4096  # Characters, in the output of a command.
GLOBAL = "default"

# What a terminal shows around a router's answer: a comment, a prompt, the command, IOS XR's clock.
_AROUND = re.compile(
    r"[#!]|//|(?:\[[^\]]{1,80}\]|[a-z][\w.@:~/()-]{1,120})? ?[#$>%] ?(?:[a-z/]|$)"
    r"|(?:sudo |vtysh |birdc |sho?w? |netstat |route -|route$)"
    r"|(?:mon|tue|wed|thu|fri|sat|sun) [a-z]{3} [0-9]|load for five secs|time source is|no time source",
    re.I,
)


def is_around_output(text: str) -> bool:
    return _AROUND.match(text) is not None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines of `text`, without holding all of them at once."""
    start, number = 0, 1
    while (end := text.find("\n", start + (1 << 16))) >= 0:
        lines = text[start:end].split("\n")
        yield from enumerate(lines, number)
        start, number = end + 1, number + len(lines)
    yield from enumerate(text[start:].split("\n"), number)


class Tables:
    """Routes go to the table that was entered last. Only the chosen table's problems count."""

    def __init__(self, file: str, vrf: str | None = None) -> None:
        self.file = file
        self.vrf = vrf
        self.name = GLOBAL
        self.listing = Listing(file)
        self._listings = {GLOBAL: self.listing}
        self._shown: set[str] = set()  # The tables that the file names, even if they are empty.
        self._problems = Problems()
        self._elsewhere: dict[str, list[ChainfoldError]] = {}
        self._second_heading = 0
        self._count = self._faults = 0
        self._joined: dict[tuple[Hop, Hop], Hop] = {}

    def switch(self, name: str) -> None:
        """Goes on with the table `name`."""
        if name not in self._listings:
            if len(self._listings) >= MAX_TABLES:
                raise self._too_large(f"{MAX_TABLES:,} tables")
            self._listings[name] = Listing(self.file)
        self._shown.add(name)
        self.name, self.listing = name, self._listings[name]

    def enter(self, name: str, line: int) -> None:
        """Starts the table that the heading on `line` names."""
        self.switch(name)
        self.heading(line)

    def heading(self, line: int) -> None:
        """Notes a line that starts a listing, but does not say of which table."""
        self._second_heading = line if self.listing.hops else 0

    def add(self, line: int, address: int, length: int, hop: Hop) -> None:
        if heading := self._second_heading:
            self._second_heading = 0
            cause = f"line {heading} starts a second listing, which may be of another table"
            raise LineError(cause, "keep only one")
        listing = self.listing
        listing.addresses.append(address)
        listing.lengths.append(length)
        listing.hops.append(hop)
        listing.lines.append(line)
        self._count += 1
        if self._count > MAX_ROUTES:
            raise self._too_large(f"{MAX_ROUTES:,} routes")

    def join(self, path: Hop) -> None:
        """Gives the last route one more path."""
        hops = self.listing.hops
        if not hops:
            if self._faults:  # Its route was refused.
                return
            raise LineError("this next hop follows no route", "give the whole listing")
        key = hops[-1], path
        if (joined := self._joined.get(key)) is None:
            joined = self._joined[key] = hops[-1].joined(path)
        hops[-1] = joined

    def refuse(self, line: int, error: LineError) -> None:
        """Notes a problem of the current table."""
        self._faults += 1
        hops = self.listing.hops
        if hops and hops[-1].is_empty:  # The refused line may be its path. Say so only once.
            hops[-1] = Hop(verdict=Verdict.BLACKHOLE)
        problem = ChainfoldError(Place(self.file, line), *error.args)
        if self.name == (self.vrf or GLOBAL) or not self._shown:
            self._problems.add(problem)
        elif len(others := self._elsewhere.setdefault(self.name, [])) < MOST_PROBLEMS:
            others.append(problem)

    def read_lines(
        self, lines: Iterable[tuple[int, str]], read: Callable[[int, str], None]
    ) -> None:
        """Calls `read` for each line that is not blank, and goes on after a `LineError`."""
        for number, line in lines:
            try:
                if line and not line.isspace():
                    read(number, line)
            except LineError as error:
                self.refuse(number, error)

    def read_output(self, text: str, read: Callable[[int, str], None]) -> None:
        """The same for a command's output, in which one space stands for any gap."""

        def tidied(number: int, line: str) -> None:
            if len(line) > MAX_LINE:
                raise LineError(f"this line has over {MAX_LINE:,} characters", "restore its breaks")
            read(number, " ".join(line.split()))

        self.read_lines(numbered_lines(text), tidied)

    def check(self) -> None:
        self._problems.check()

    def chosen(self, named_at: Place | None, what: str = "routes") -> Listing:
        """The table `vrf`. Without one, the global table, or the only table that the file shows."""
        name = self.vrf or GLOBAL
        if not self.vrf and len(self._shown) == 1 and not self._listings[GLOBAL].hops:
            [name] = self._shown
        for problem in self._elsewhere.get(name, ()):
            self._problems.add(problem)
        listing = self._listings.get(name, Listing(self.file))
        if any(hop.is_empty for hop in set(listing.hops)):
            for hop, line in zip(listing.hops, listing.lines, strict=True):
                if hop.is_empty:
                    cause, remedy = "this route has no next hop", "give it one, or remove it"
                    self._problems.add(ChainfoldError(Place(self.file, line), cause, remedy))
        self.check()
        if not listing.hops:
            raise self._no_routes(name, what, named_at or Place(self.file))
        return listing

    def _no_routes(self, name: str, what: str, named_at: Place) -> ChainfoldError:
        others = sorted(n for n, t in self._listings.items() if t.hops or n in self._elsewhere)
        others = [other for other in others if other != GLOBAL] or others
        if not others:
            remedy = "give lines of PREFIX NEXT-HOP, or a table that has IPv4 routes"
            return ChainfoldError(Place(self.file), f"there are no {what} here", remedy)
        table = f"global {what}" if name == GLOBAL else f"{what} in VRF {quoted(name)}"
        remedy = f"set 'vrf' to one of {', '.join(others[:20])}"
        if others == [GLOBAL]:
            remedy = "leave 'vrf' out"
        return ChainfoldError(named_at, f"'{self.file}' has no {table}", remedy)

    def _too_large(self, limit: str) -> ChainfoldError:
        return ChainfoldError(Place(self.file), f"there are over {limit}", "give fewer")
