"""One table of a firewall's translations: the flows of one direction, at one end of the filter.

    requests:  Related -> the rules -> Translator -> onward
    replies:   Related -> Translator -> back, or to the next step if the packet is no reply

The Translator has TCP and UDP, and each Related element has the other packets of its side. All of a
table's flows keep the address of their far end, so that picks their core.
"""

from collections.abc import Sequence

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.cases import to_cases
from chainfold.synthesizer.frontends.acl.regions import FilterRule, Region
from chainfold.synthesizer.frontends.yaml.building import Sketch
from chainfold.synthesizer.model.chain import (
    NO_LINE,
    Behaviour,
    Branch,
    MissAction,
    Pattern,
    Timeouts,
    Translator,
)
from chainfold.synthesizer.model.conntrack import ConnectionTable
from chainfold.synthesizer.model.filter_steps import FilterStep
from chainfold.synthesizer.model.operations import Distribute, Paint, Related

FORWARD, REPLY, _UNKNOWN, _NO_REPLY, _OTHERS = range(5)  # The Translator's outputs.

# The packets of a region, the element that gets them or None for a drop, and the line that says so.
Way = tuple[Region, str | None, Place]


class Parts:
    """Gathers elements for a sketch. Each method that makes one returns its name."""

    def __init__(self, sketch: Sketch, place: Place) -> None:
        self.function = sketch.function_name
        self._sketch, self._place = sketch, place
        self._lists: dict[tuple[Way, ...], str] = {}
        self._made: dict[str, tuple[str, Behaviour, Sequence[str | None]]] = {}
        self._declared: dict[str, Sequence[str | None]] = {}

    def add(self, name: str, kind: str, does: Behaviour, outputs: Sequence[str | None]) -> str:
        self._made[name] = kind, does, outputs
        return name

    def declare(self, first: str) -> None:
        """Adds an element to the sketch, with those that it leads to. Others are not needed."""
        waiting = [first]
        for name in waiting:
            if name in self._made and name not in self._declared:
                kind, does, self._declared[name] = self._made[name]
                self._sketch.element(name, kind, does, self._place)
                waiting += [to.rpartition(" ")[2] for to in self._declared[name] if to]

    def connect(self) -> None:
        """Adds the wires, once the filters that some lead to are declared too."""
        for name, outputs in self._declared.items():
            for number, onward in enumerate(outputs):
                to = onward or f"dropped@{name}@{number} :: Discard"
                self._sketch.add(f"{name} [{number}] -> {to}")

    def paint(self, name: str, byte: int, colour: int, onward: str | None) -> str:
        return self.add(name, "Paint", Paint(byte, colour), [onward])

    def step(self, name: str, does: FilterStep, onward: str) -> str:
        return self.add(f"{name}@{len(self._made)}", type(does).__name__, does, [onward])

    def by_paint(self, name: str, byte: int, colour: int, yes: str | None, no: str | None) -> str:
        return self.add(name, "PaintSwitch", Distribute((1,), byte, ((colour, (0,)),)), [yes, no])

    def choice(self, name: str, ways: Sequence[Way], otherwise: str | None) -> str | None:
        """A first-match list. It has no element if it decides nothing, or if there is one like it."""
        ways = list(ways)
        if everything := next((n + 1 for n, way in enumerate(ways) if way[0] == Region()), 0):
            ways, otherwise = ways[:everything], ways[everything - 1][1]
        else:
            ways.append((Region(), otherwise, NO_LINE))
        if all(to == otherwise and not place.line for _, to, place in ways):
            return otherwise
        if (key := tuple(ways)) not in self._lists:
            outputs = list(dict.fromkeys(to for _, to, _ in ways if to))
            numbers = {None: None} | {to: number for number, to in enumerate(outputs)}
            rules = [FilterRule(region, numbers[to], place) for region, to, place in ways]
            branch = Branch(to_cases(rules, NO_LINE), needs_ip=True)
            self._lists[key] = self.add(f"{name}@{len(self._lists)}", "IPFilter", branch, outputs)
        return self._lists[key]


class Table:
    """Its first methods name the places to which the rules may send a request."""

    def __init__(self, name: str, is_before_filter: bool) -> None:
        self.name, self._is_before_filter = name, is_before_filter
        self._specs: dict[MissAction, int] = {}
        self._has_portless = False
        self._after_misses: dict[str | None, int] = {}  # Outputs, by where they lead.
        self.requests, self.replies = f"requests@{name}", f"replies@{name}"

    def __bool__(self) -> bool:
        return any(isinstance(spec, tuple) for spec in self._specs)

    def flow(self, pattern: Pattern) -> str:
        """For TCP and UDP."""
        return self._input((pattern,))

    def portless_flow(self, pattern: Pattern) -> str:
        self._has_portless = True
        return f"[{2 + self._specs.setdefault((pattern,), len(self._specs))}] {self.requests}"

    def known_or_dropped(self) -> str:
        return self._input(None)

    def known_or_untranslated(self) -> str:
        return self._input(_UNKNOWN)

    def known_or(self, onward: str | None) -> str:
        return self._input(self._after_misses.setdefault(onward, _OTHERS + len(self._after_misses)))

    def untranslated(self) -> str:
        return f"[1] {self.requests}"

    def not_a_reply(self) -> str:
        return f"[1] {self.replies}"

    def _input(self, spec: MissAction) -> str:
        return f"[{self._specs.setdefault(spec, len(self._specs))}] {self.name}"

    def add_to(
        self,
        parts: Parts,
        settings: ConnectionTable,
        rules: str | None,
        requests: tuple[str, str | None],
        replies: tuple[str, str],
    ) -> None:
        """Each pair has the elements for the packets that have a flow, and for those that have none."""
        name, full = self.name, f"{parts.function}/{self.name}"
        lookup = self._input(_NO_REPLY)
        outputs = requests[0], replies[0], self.untranslated(), self.not_a_reply()
        translator = Translator(
            tuple(self._specs),
            _timeouts(settings),
            settings.capacity or None,
            sets_annotation=False,
            host_share=settings.host_share,
            shards_by_source=self._is_before_filter,
            no_reply_output=_NO_REPLY,
        )
        parts.add(name, "IPRewriter", translator, [*outputs, *self._after_misses])
        for own, output, ways in (
            (self.requests, FORWARD, [*requests, rules]),
            (self.replies, REPLY, [*replies, lookup]),
        ):
            arrives = self._is_before_filter == (output == FORWARD)
            related = Related(full, output, 0, arrives, pings=False, portless=self._has_portless)
            parts.add(own, "RelatedPackets", related, ways)


def _timeouts(table: ConnectionTable) -> Timeouts:
    """A flow outlasts its connection, except one of TCP that has carried no data."""
    limits = table.timeouts
    udp = max(limits.udp, limits.udp_stream)
    closing = max(limits.tcp_fin_wait, limits.tcp_time_wait, limits.tcp_close_wait)
    opening = max(limits.tcp_syn_sent, limits.tcp_unacknowledged)
    return Timeouts(limits.tcp_established, opening, closing, udp, udp)
