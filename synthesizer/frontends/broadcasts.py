"""Refuses a chain in which one function addresses frames to a group, and a later one drops those.

DropBroadcasts is folded as a test of the address with which a frame entered the chain. So it would
pass such frames, where Click, with a real link between the two functions, drops them.
"""

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.model import operations as ops
from chainfold.synthesizer.model.chain import (
    Behaviour,
    Chain,
    DropBroadcasts,
    Element,
    Encapsulate,
    Receive,
)

# Broadcast, IPv4 and IPv6 multicast, and the groups of IEEE 802.1. Other addresses with the group bit,
# such as the 1:1:1:1:1:1 of the SNF paper's chains, are placeholders for the next function's own.
_GROUPS = tuple(map(bytes.fromhex, ("ffffffffffff", "01005e", "3333", "0180c2")))


def refuse_group_addressing(chain: Chain) -> None:
    for element in chain.elements.values():
        address = _destination_written_by(element.behaviour)
        if address is None or not address.to_bytes(6).startswith(_GROUPS):
            continue
        if dropper := _later_dropper(chain, element):
            cause = (
                f"{element.kind} addresses frames to the group {address.to_bytes(6).hex(':')}, and "
                f"the DropBroadcasts at {dropper.place} cannot be synthesized to drop them"
            )
            remedy = "give one host's address, or lead them to Discard"
            raise ChainfoldError(element.place, cause, remedy)


def _destination_written_by(does: Behaviour) -> int | None:
    if isinstance(does, Encapsulate | ops.SetEthernet):
        return does.destination
    if isinstance(does, ops.Store) and does.offset == 0 and does.data and len(does.data) == 6:
        return int.from_bytes(does.data)
    return None


def _later_dropper(chain: Chain, start: Element) -> Element | None:
    """A DropBroadcasts that a frame from `start` reaches after a device has seen its address."""
    # With each element: whether the frame still has the address, and whether a device has noted it.
    waiting = [(output.element, True, False) for output in start.outputs[:1]]
    seen = set(waiting)
    for name, addressed, noted in waiting:
        element = chain.elements[name]
        does, onward = element.behaviour, [output.element for output in chain.inputs_after(element)]
        if isinstance(does, DropBroadcasts) and noted:
            return element
        if isinstance(does, Receive):
            noted = addressed and does.notes_broadcasts
        elif isinstance(does, ops.ResolveARP) or _destination_written_by(does) is not None:
            addressed = False
        steps = [(n, addressed, noted) for n in onward if (n, addressed, noted) not in seen]
        seen.update(steps)
        waiting += steps
    return None
