"""Lists the traffic classes for report.html. The list has a size limit, whatever the chain's size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePath
from typing import Literal, NamedTuple

from chainfold.common.errors import Place
from chainfold.common.source_quote import Sources, line_of
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.headersets import HeaderSet
from chainfold.synthesizer.ir.plan import Decision, Drop, Node, Unclassified
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.match import equal
from chainfold.synthesizer.model.operations import CarrierTranslate
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.report.classes.examples import Examples
from chainfold.synthesizer.report.classes.matches import Matches, MatchPath
from chainfold.synthesizer.report.classes.switch import Role, Share, role_in, share_classified
from chainfold.synthesizer.report.classes.terms import Terms, joined, terms_of
from chainfold.synthesizer.report.classes.treatment import Treatment

MOST_CLASSES = 200
MOST_MATCHES = 800  # In the whole page.
MOST_MATCHES_OF_A_CLASS = 400
MOST_LINES = 8  # Of source, for one match.
_WORK = 400_000  # Comparisons of rules that the classes share equally. As many again are spare.
_LEAST_WORK = 1000  # That is worth giving to one search.
_SWITCH_KNOWS = ("forwards", "tags", "offloads", "routes")

# "unusual" is IPv4 that is not ordinary, and "doubtful" what the switch's guards take.
Frames = Literal["ordinary", "not IPv4", "unusual", "doubtful"]


class Origin(NamedTuple):
    """Packets at the start of a classification: at an entry port, or in a later pass."""

    frames: Frames
    root: Node
    packets: HeaderSet
    port: int | None = None
    later_pass: int | None = None


class Excepted(NamedTuple):
    terms: Terms
    place: Place | None


@dataclass(frozen=True)
class Row:
    """The packets from `origin` that meet `terms` and none of `exceptions`.

    Rows are equal if they could be joined into one, given suitable terms.
    """

    terms: Terms = field(compare=False)
    example: str | None = field(compare=False)
    origin: Origin
    exceptions: list[Excepted]
    uncompared: int  # Earlier rules that may be exceptions too.
    lines: list[Place]
    in_switch: Share | None  # None if the packets do not come from a switch.


@dataclass
class TrafficClass:
    number: int
    leaf: Node
    treatment: Treatment
    switch_role: Role
    rows: list[Row] = field(default_factory=list)
    is_cut_short: bool = False  # More matches may lead to it than `rows` has.

    @property
    def is_unclassified(self) -> bool:
        return self.leaf == Unclassified()


class LaterPass(NamedTuple):
    number: int
    before: list[int]  # The classes that lead to it.
    after: list[int]  # The classes that it leads to.


class ClassListing:
    """`leaves` are the classes in report.json. Those that only a rewriter tells apart follow them."""

    def __init__(self, chain: Chain, compiled: Compiled, leaves: Sequence[Node]) -> None:
        self._chain, self._compiled = chain, compiled
        self._matches = Matches()
        self._examples = Examples(chain, self._matches.headers)
        self._sources = Sources()
        self._spare_work = _WORK
        self._ordinary = specialise.fast_path_frames(compiled.plan).headers(self._matches.headers)
        self._origins = list(self._entry_origins())
        self.classes: list[TrafficClass] = []
        self.pass_of: dict[int, int] = {}  # The number of the later pass that each segment makes.
        self.total = self._add_classes(leaves)
        self._add_rows()
        self.state_places = {name: element.place for name, element in chain.elements.items()}
        for element in chain.elements.values():
            if isinstance(element.behaviour, CarrierTranslate):
                self.state_places[element.behaviour.nat.name] = element.place
        rows = [row for each in self.classes for row in each.rows]
        places = [*self.state_places.values(), *(place for row in rows for place in row.lines)]
        places += [e.place for row in rows for e in row.exceptions if e.place]
        self._file_names = Counter(PurePath(file).name for file in {p.file for p in places})

    def later_passes(self) -> Iterator[LaterPass]:
        for _, root, _, _, number in self._origins:
            if number:
                before = [
                    each.number
                    for each in self.classes
                    if number in map(self.pass_of.get, each.treatment.segments)
                ]
                after = [c.number for c in self.classes if self._matches.reaches(root, c.leaf)]
                yield LaterPass(number, before, after)

    def where(self, place: Place) -> str:
        """A file goes by its name alone, unless another has the same name."""
        name = PurePath(place.file).name
        return str(line_of(place._replace(file=name) if self._file_names[name] == 1 else place))

    def quote(self, place: Place) -> str:
        return self._sources.text(place)

    def _entry_origins(self) -> Iterator[Origin]:
        plan, placement, of = (
            self._compiled.plan,
            self._compiled.placement,
            self._matches.headers.of,
        )
        typed_ip, not_ip = of(specialise.IS_IPV4), of(equal(fields.DEPTH, fields.NOT_IP))
        for port, segment in plan.entries.items():
            entering, general = of(equal(fields.IN_PORT, port)), plan.segments[segment]
            plain = self._compiled.program.plain[segment]
            yield Origin("ordinary", plain, entering & self._ordinary, port)
            yield Origin("not IPv4", general, entering & not_ip & ~typed_ip, port)
            yield Origin("unusual", general, entering & typed_ip & ~not_ip & ~self._ordinary, port)
        for start in placement.starts if placement else ():
            if start.guards:
                yield Origin("doubtful", Decision(start.guards, Drop()), typed_ip, start.port)

    def _add_classes(self, leaves: Sequence[Node]) -> int:
        """Returns how many classes were found, which may be more than were added."""
        matches, compiled = self._matches, self._compiled
        found: dict[Frames, dict[Node, None]] = {"ordinary": {}, "not IPv4": {}}
        from_switch: set[Node] = set()
        for origin in self._origins:
            if origin.frames in found:
                reached = list(self._reached(origin))
                found[origin.frames] |= dict.fromkeys(reached)
                if origin.port not in compiled.plan.ring_ports:
                    from_switch.update(reached)
        ordinary, waiting = found["ordinary"], list(dict.fromkeys([*leaves, *found["not IPv4"]]))
        known = set(waiting)
        passes: dict[Node, int] = {}
        for number, leaf in enumerate(islice(waiting, MOST_CLASSES), 1):
            others = leaf in found["not IPv4"] or leaf not in ordinary
            treatment = Treatment(compiled, leaf, ordinary=leaf in ordinary, others=others)
            role = role_in(compiled.placement, leaf, leaf in from_switch)
            self.classes.append(TrafficClass(number, leaf, treatment, role))
            for segment in treatment.segments:
                if (root := compiled.program.plain[segment]) not in passes:
                    passes[root] = len(passes) + 2  # Pass 1 is the one at the entry port.
                    self._origins.append(
                        Origin("ordinary", root, self._ordinary, None, passes[root])
                    )
                    ordinary |= dict.fromkeys(matches.leaves(root))
                    waiting += [new for new in matches.leaves(root) if new not in known]
                    known.update(matches.leaves(root))
                self.pass_of[segment] = passes[root]
        return len(known)

    def _reached(self, origin: Origin) -> Iterator[Node]:
        """The leaves that packets from `origin` get to. The plan for ordinary IPv4 has no others."""
        leaves = self._matches.leaves(origin.root)
        if origin.frames == "ordinary":
            yield from leaves
            return
        self._matches.budget = _WORK // len(self._origins)
        for leaf in leaves:
            if next(self._matches.paths(origin.root, leaf, MatchPath(origin.packets)), None):
                yield leaf

    def _add_rows(self) -> None:
        found = []
        for each in self.classes:
            frames = ("doubtful",) if each.is_unclassified else ("ordinary", "not IPv4")
            paths = self._search(each, frames)
            # A class that no usual frame enters by, such as one for fragments, shows the others.
            enters = any(origin.port is not None for origin in paths)
            if not enters and not each.is_cut_short and each.switch_role in _SWITCH_KNOWS:
                paths = self._search(each, ("unusual",)) | paths
            found.append(paths)
        counts = [min(sum(map(len, p.values())), MOST_MATCHES_OF_A_CLASS) for p in found]
        for each, paths, room in zip(
            self.classes, found, _shares(counts, MOST_MATCHES), strict=True
        ):
            shares = _shares([len(own) for own in paths.values()], room)
            for (origin, own), share in zip(paths.items(), shares, strict=True):
                each.is_cut_short |= share < len(own)
                for path in own[:share]:
                    _append_joined(each.rows, self._row(origin, path, each.leaf))

    def _search(self, listed: TrafficClass, frames: Sequence[str]) -> dict[Origin, list[MatchPath]]:
        """The paths to a class from each origin. They share the work that one class may take."""
        matches, leaf, borrowed = self._matches, listed.leaf, self._spare_work // 2
        work = _WORK // len(self.classes) + borrowed
        origins = [o for o in self._origins if o.frames in frames and matches.reaches(o.root, leaf)]
        found = {}
        for done, origin in enumerate(origins):
            matches.budget = granted = min(work, max(work // (len(origins) - done), _LEAST_WORK))
            paths = matches.paths(origin.root, leaf, MatchPath(origin.packets))
            if own := list(islice(paths, MOST_MATCHES_OF_A_CLASS + 1)):
                found[origin] = own
            listed.is_cut_short |= matches.budget <= 0
            work -= granted - matches.budget
        self._spare_work -= borrowed - min(max(work, 0), borrowed)
        return found

    def _row(self, origin: Origin, path: MatchPath, leaf: Node) -> Row:
        ports, is_ip = self._chain.ports, origin.frames != "not IPv4"
        shown = self._matches.simplified(path, origin.packets)
        exceptions: list[Excepted] = []
        for rule in shown.exceptions:
            terms = terms_of(rule.match, shown.match, ports, is_ip)
            place = line_of(rule.place) if rule.place else None
            last = exceptions[-1] if exceptions else None
            if last and last.place == place and (both := joined(last.terms, terms)):
                exceptions[-1] = Excepted(both, place)
            else:
                exceptions.append(Excepted(terms, place))
        example, met = None, list[Place]()
        if origin.frames == "ordinary" and origin.port is not None and not path.uncompared:
            example, met = self._examples.find(origin.port, path.packets) or (None, [])
        lines = list(dict.fromkeys(map(line_of, (*met, *path.places))))[:MOST_LINES]
        terms, in_switch = terms_of(shown.match, (), ports, is_ip), self._share(origin, path, leaf)
        return Row(terms, example, origin, exceptions, path.uncompared, lines, in_switch)

    def _share(self, origin: Origin, path: MatchPath, leaf: Node) -> Share | None:
        placement, port = self._compiled.placement, origin.port
        if not placement or port is None or port in self._compiled.plan.ring_ports:
            return None
        if origin.frames in ("unusual", "doubtful"):
            return "some"  # That depends on which headers the switch can parse.
        is_ip = origin.frames == "ordinary"
        return share_classified(placement, self._matches, port, is_ip, path, leaf)


def _shares(wanted: Sequence[int], total: int) -> list[int]:
    """Deal `total` out in turn, until each has what it wants."""
    shares = [0] * len(wanted)
    turns = (
        n for level in range(max(wanted, default=0)) for n, w in enumerate(wanted) if w > level
    )
    for n in islice(turns, total):
        shares[n] += 1
    return shares


def _append_joined(rows: list[Row], new: Row) -> None:
    """Join `new` with the last of `rows` while only the values of one field set them apart."""
    while rows and rows[-1] == new and (both := joined(rows[-1].terms, new.terms)):
        new = replace(rows.pop(), terms=both)
    rows.append(new)
