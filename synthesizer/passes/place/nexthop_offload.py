"""Finds the classes that need a rewriter only for a gateway's MAC address.

They are compiled to go to a rewriter. While the controller knows the address, it changes their entries so
that the switch writes it and forwards them by itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import Edit, Emit, Invoke, Node, Plan, Resume
from chainfold.synthesizer.model.fields import ETH_DST, ETH_SRC


def find_offloads(
    plan: Plan, leaves: Sequence[Node], writes: Callable[[str, Edit], bool]
) -> dict[Node, Emit]:
    """Each such leaf, with what the switch would do. The gateway's MAC is left as 0."""
    found = {leaf: emit for leaf in leaves if (emit := _as_emit(plan, leaf))}
    return {leaf: emit for leaf, emit in found.items() if writes("ipv4", emit.edit)}


def _as_emit(plan: Plan, leaf: Node) -> Emit | None:
    if not (isinstance(leaf, Invoke) and leaf.action.op is ActionType.NEXT_HOP):
        return None
    onward = leaf.next[0]
    last = plan.segments[onward.segment] if isinstance(onward, Resume) else None
    if not (isinstance(last, Emit) and isinstance(leaf.next_hop, int)) or last.edit != Edit():
        return None
    if last.port in plan.ring_ports:
        return None
    _, front, back, *_ = leaf.action.words
    values = dict(leaf.edit.values) | {ETH_DST: 0, ETH_SRC: front << 32 | back}
    return Emit(replace(leaf.edit, values=tuple(values.items())), last.port)
