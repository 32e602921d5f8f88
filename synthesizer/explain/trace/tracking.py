"""Connection tracking in a trace: its words, and the state of the compiled chain's actions."""

from collections.abc import Sequence

from chainfold.synthesizer.explain.trace.related import Onward
from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import Invoke
from chainfold.synthesizer.model import conntrack
from chainfold.synthesizer.model.conntrack import State, Tracking
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.conntrack import Connections, ReflexiveList, new_table
from chainfold.synthesizer.reference.elements.packet import Packet

_BEHAVIOURS: dict[ActionType, type[Tracking]] = {
    ActionType.TRACK: conntrack.Track,
    ActionType.COMMIT: conntrack.Commit,
    ActionType.GATHER_FRAGMENTS: conntrack.GatherFragments,
    ActionType.RELEASE_FRAGMENTS: conntrack.ReleaseFragments,
}


def tracking_words(does: Tracking, outputs: Sequence[int | None]) -> str:
    """What happened to a packet that left by these outputs."""
    match does:
        case conntrack.Track(table) if table.is_reflexive:
            return (
                "a reflected entry matches"
                if outputs == [State.ESTABLISHED]
                else "no entry matches"
            )
        case conntrack.Track():
            return f"its state is {State(outputs[0] or 0).name}"
        case conntrack.Commit(table):
            return (
                "its replies will match" if table.is_reflexive else "the connection is remembered"
            )
        case conntrack.GatherFragments() if outputs:
            return "the datagram is whole, and its first fragment goes on"
        case conntrack.GatherFragments():
            return (
                "held until its datagram is whole; the rules then judge the first fragment for all"
            )
        case conntrack.ReleaseFragments():
            return "the datagram's other fragments follow"


class TrackingActions:
    def __init__(self) -> None:
        self._tables: dict[str, Connections | ReflexiveList] = {}
        self._whole: dict[tuple[str, bytes], Packet] = {}  # First fragments, with their others.
        self._came_to: dict[tuple[str, bytes], Invoke] = {}  # Where each of those waits.

    def run(self, leaf: Invoke, frame: bytes, port: str) -> tuple[str, Onward]:
        table = leaf.action.connections
        assert table
        does = _BEHAVIOURS[leaf.action.op](table, bool(leaf.action.words[0]))
        datagram = table.name, frames.datagram_of(frame)
        whole = None if isinstance(does, conntrack.GatherFragments) else self._whole.get(datagram)
        packet = Packet(frame, (port, False), gathered=whole.gathered if whole else ())
        results = self._tables.setdefault(table.name, new_table(table)).run(does, packet)
        if isinstance(does, conntrack.GatherFragments) and not frames.offset(frame):
            self._came_to[datagram] = leaf
        if isinstance(does, conntrack.GatherFragments) and results:
            leaf = self._came_to.pop(datagram)
            self._whole[datagram] = results[0][1]
        elif isinstance(does, conntrack.ReleaseFragments):
            del self._whole[datagram]
        onward: Onward = [(leaf.next[n], result.frame) for n, result in results if n is not None]
        return tracking_words(does, [output for output, _ in results]), onward
