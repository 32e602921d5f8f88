"""Lowers the element for a flow's ICMP errors, later fragments and pings.

Its actions only read the translator's flows, or add pings to them, and they find a flow in a folded
entry too. So unlike Click's ICMPRewriter they cost the translator neither its folding nor its shards.
"""

from chainfold.synthesizer.ir.actions import Action, ActionType
from chainfold.synthesizer.ir.graph import DROP, Call
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import ERROR_TYPES
from chainfold.synthesizer.model.chain import Pattern
from chainfold.synthesizer.model.fields import DEPTH, DST, ICMP, PROTO, SRC, TCP, UDP, Field
from chainfold.synthesizer.model.match import between, equal
from chainfold.synthesizer.model.operations import Related
from chainfold.synthesizer.passes.lower.builder import Site, icmp_type

_ECHO_REPLY, _ECHO = 0, 8

_Way = tuple[Pattern, bool]  # A pattern, and whether this is the direction of its replies.


def lower_related(site: Site, does: Related, number: int) -> int:
    site.need_ip()
    patterns = dict.fromkeys(site.table(does.rewriter).settings.patterns)
    ways = [(p, False) for p in patterns if p.forward_output == does.output]
    ways += [(p, True) for p in patterns if p.reply_output == does.output]
    translated, unrelated, other = (site.out(n) for n in range(3))
    if number > 1:
        spec = site.table(does.rewriter).settings.specs[number - 2]
        assert isinstance(spec, tuple)
        return _call(site, does, ActionType.OPEN_PORTLESS, [(spec[0], False)], translated)
    if number == 1:
        note = _call(site, does, ActionType.FLOW_FRAGMENT, ways, DROP, unrelated)
        cut = between(fields.FRAGMENT, 1)
        if does.portless:
            return site.first([((cut,), note)], unrelated)
        return site.first([((cut, equal(PROTO, p)), note) for p in (TCP, UDP)], unrelated)
    error = _call(site, does, ActionType.FLOW_ERROR, ways, translated, unrelated)
    rules = [(icmp_type(kind, 8), error) for kind in ERROR_TYPES]
    if does.pings:
        way = next(way for way in ways if way[0].src is not None)
        ping = _call(site, does, ActionType.FLOW_PING, [way], translated)
        rules.append((icmp_type(_ECHO_REPLY if way[1] else _ECHO, 8), ping))
    fragment = _call(site, does, ActionType.FLOW_FRAGMENT, ways, translated, unrelated)
    if does.portless:
        find = _call(site, does, ActionType.FIND_PORTLESS, ways, translated, other)
        rules.append((icmp_type(_ECHO_REPLY if ways[0][1] else _ECHO, 8), find))
        rules.append(((equal(DEPTH, fields.LATER_FRAGMENT),), fragment))
        rules += [((equal(PROTO, protocol),), other) for protocol in (ICMP, TCP, UDP)]
        return site.first(rules, find)
    for protocol in (TCP, UDP, ICMP) if does.pings else (TCP, UDP):
        rules.append(((equal(DEPTH, fields.LATER_FRAGMENT), equal(PROTO, protocol)), fragment))
    return site.first(rules, other)


def _call(site: Site, does: Related, op: ActionType, ways: list[_Way], *outputs: int) -> int:
    table = site.table(does.rewriter)
    words = (does.from_outside, does.address, *(reply for _, reply in ways))
    hops = tuple((table, pattern) for pattern, _ in ways)
    action = Action(op, words, site.element.name, follows=hops, related=does)
    changes = [_new_addresses(pattern, reply, does.address) for pattern, reply in ways]
    keeps = tuple(field for field in (SRC, DST) if not any(field in new for new in changes))
    result = None
    for field in DST, SRC:
        addresses = [address for new in changes if (address := new.get(field)) is not None]
        if len(addresses) == len(changes):
            result = field, tuple((address, address) for address in dict.fromkeys(addresses))
    return site.add(Call(action, outputs, {0: keeps, 1: (SRC, DST)}, result))


def _new_addresses(pattern: Pattern, reply: bool, own: int) -> dict[Field, int | None]:
    """The addresses that change in one direction, with None for one that only the flow knows."""
    new: dict[Field, int | None] = {}
    if pattern.src is not None:
        new |= {DST: None} if reply else {SRC: pattern.src}
    if pattern.dst is not None:
        new |= {SRC: own or None} if reply else {DST: pattern.dst}
    return new
