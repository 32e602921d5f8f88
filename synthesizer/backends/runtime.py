"""What a rack's switch holds besides its chains, in terms that name no protocol.

These things lie outside the two banks, and change with no compile. Prefixes may be millions, so a
driver writes them in bulk. A `Layout` turns each of the others into ordinary entries.
"""

from typing import Literal, NamedTuple, TypeAlias

SET_BITS = 4  # Sets that a switch can tell apart for one chain, by each of the two addresses.

# A prefix's value in each kind of table:
#   blocks: 1. It stands for two entries, which drop by source and by destination.
#   source_sets, destination_sets: bit n is set if it lies in set n of `SwitchSets`. Never 0.
#   routes: the number of a next-hop group.
PrefixKind: TypeAlias = Literal["blocks", "source_sets", "destination_sets", "routes"]
# Who keeps an ordinary entry as it should be.
Owner: TypeAlias = Literal["chains", "flowspec", "next_hops", "ports"]

TO_REWRITER = 0xFFFF  # A next-hop group that never has entries, so its packets go to a rewriter.

# The VLAN ids on the agent's link. Each twin has one below the first of these.
LACP_VLANS = 0x800  # Plus a member's index in `AgentPath.lacp`. Both ways.
# Plus a slot. To the agent: a copy of a frame from an unknown station. From it: a frame to send out.
# Either has its access VLAN's tag inside this one.
STATION_VLANS = 0xC00
UNKNOWN_VLANS = (
    0xE00  # Plus a slot. To the agent: an untagged frame for a group or an unknown station.
)


class PrefixTable(NamedTuple):
    """A longest-prefix table. See `Allocation` for the numbers of blocks and sets."""

    kind: PrefixKind
    number: int  # Below 256.


class SwitchSets(NamedTuple):
    """The names of the address sets that a chain's entries test, in the order of their bits."""

    source: tuple[str, ...] = ()
    destination: tuple[str, ...] = ()


NO_SETS = SwitchSets()


class Adjacency(NamedTuple):
    """A way out that the switch can take by itself. It also takes one from the TTL."""

    port: int
    vlan: int
    bundled: bool  # `port` is the first member of a bundle, and stands for it.
    source_mac: int
    gateway_mac: int


class PortBundle(NamedTuple):
    members: tuple[int, ...]  # The first stands for the bundle, whether or not it is in use.
    # A flow's hash picks one of these. They are empty if no member is in use, and otherwise as
    # many as ever, so that only the flows of a failed member move.
    buckets: tuple[int, ...]


class AgentPath(NamedTuple):
    """The link to `chainfold agent`."""

    port: int
    lacp: tuple[int, ...]  # The switch ports whose LACP frames it sends and receives.
