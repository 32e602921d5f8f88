"""The tags on the links between the switch and the rewriters. rewriters/packet/tag.h is the other side.

Every frame there has an outer VLAN tag, whose id is one of:

    SHARD + shard                     then an MPLS label: generation, entry port and class
    BEACON                            a rewriter's test of its link: the switch sends it straight back
    EXIT + port                       finished: the switch pops the tag and sends the frame
    UNCLASSIFIED + generation, entry  not classified; this one tag fits any frame, IPv4 or not
"""

SHARD = 0x100
BEACON = 0x200
EXIT = 0x400
UNCLASSIFIED = 0x800
KIND_MASK = 0xF00

CLASS_BITS = 12
PORT_BITS = 7


def label(generation: int, entry: int, number: int) -> int:
    return (generation << PORT_BITS | entry) << CLASS_BITS | number


def unclassified(generation: int, entry: int) -> int:
    return UNCLASSIFIED | generation << PORT_BITS | entry
