"""What iptables and nftables rules mean, apart from how either is written.

A reader parses each rule into the `Rule` of `rules.py`, lists the base chains that a packet passes,
and calls `expand.expand` for a `Filter`. For example, `-p tcp -m limit --limit 5/s -j RETURN` is

    Rule((Test([[(equal(PROTO, TCP),)]]), Ask(RateLimit(name, 5, 1, 5), private=True)), RETURN, place)

The work is done in three steps:

1. `inline.py` writes a base chain out as one row of slots, with each user chain in place of the jump
   to it. `notes.py` turns tests of the mark into tests of the headers that led to that mark.
2. `lists.py` makes a first-match list of the slots from some point on, so no RETURN is left.
3. `expand.py` adds a stage for each step, and joins the base chains. Rules with no step give one list.

`host.py` has what rules can ask about the Linux host, such as whether an address is its own.
"""
