"""Follows the compiled chain's actions for pings, ICMP errors and later fragments.

Like the rewriter, it takes a folded flow apart into its hops. The interpreter then does each.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import Edit, Invoke, NatRule, Next, Node, written_by
from chainfold.synthesizer.model.fields import SPORT
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.nat import Entry, Tables
from chainfold.synthesizer.reference.elements.packet import Packet
from chainfold.synthesizer.reference.elements.related import TRANSLATED, Datagrams, Relations
from chainfold.synthesizer.reference.frames import Flow
from chainfold.synthesizer.reference.packet_text import changes

Onward = list[tuple[Node | Next, bytes]]


class RelatedActions:
    def __init__(self, choose: Callable[[Sequence[int], int | None], int]) -> None:
        self._relations = Relations(Tables({}, choose), Datagrams())
        self._leaves: dict[str, Invoke] = {}  # The leaves at which fragments wait, by their id.

    def passed(self, rule: NatRule, reply: bool, frame: bytes, new: Flow, port: str) -> None:
        """Note a packet that a lookup has given the tuple `new`."""
        old = frames.flow_of(frame)
        assert old
        before, last = (new.reverse(), old.reverse()) if reply else (old, new)
        for table, pattern in rule.hops:
            written = written_by(pattern)
            after = before._replace(**{field.name: low for field, (low, _) in written.items()})
            if SPORT in written:
                after = after._replace(sport=last.sport)
            if reply:
                output, came, went = pattern.reply_output, after.reverse(), before.reverse()
            else:
                output, came, went = pattern.forward_output, before, after
                forward, back = (table.name, before, (port, False)), (table.name, after.reverse())
                entries = self._relations.tables.entries
                entries[forward] = Entry(after, output, back)
                entries[back] = Entry(before.reverse(), pattern.reply_output, forward)
            ends = frames.translate(frame, came), frames.translate(frame, went)
            self._relations.datagrams.note(table.name, output, *ends)
            before = after

    def run(self, leaf: Invoke, frame: bytes, port: str) -> tuple[str, Onward]:
        """What the action did, in words, and where the result goes on."""
        action, name = leaf.action, str(id(leaf))
        assert action.related
        self._leaves[name] = leaf
        settings, packet = action.follows[0][0].settings, Packet(frame, (port, False))
        number = int(action.op is ActionType.FLOW_FRAGMENT and not frames.offset(frame))
        if action.op is ActionType.OPEN_PORTLESS:
            number = 2 + settings.specs.index((action.follows[0][1],))
        results = self._relations.run(name, action.related, settings, number, packet)
        if not results:
            return "it waits for its first fragment", []
        [(output, result)] = results
        does = changes(frame, result.frame) if output == TRANSLATED else "it belongs to no flow"
        if output is None:
            return does, []
        return does or "no change", [(leaf.next[output != TRANSLATED], result.frame)]

    def released(self) -> Onward:
        """The fragments that have waited, at their action again with its edit already made."""
        waiting = self._relations.datagrams.released
        onward: Onward = [
            (replace(self._leaves[name], edit=Edit()), packet.frame) for name, packet in waiting
        ]
        waiting.clear()
        return onward
