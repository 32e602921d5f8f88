"""Lowers `model.operations`. What cannot be a test or a write calls one of the rewriter's actions."""

from dataclasses import replace

from chainfold.common.prefixes import address_of, length_of
from chainfold.synthesizer.ir.actions import Action, ActionType, mac_words
from chainfold.synthesizer.ir.graph import DROP, Call
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model import operations as ops
from chainfold.synthesizer.model.conntrack import Commit, GatherFragments, ReleaseFragments, Track
from chainfold.synthesizer.model.expressions import All, Compare
from chainfold.synthesizer.model.fields import DST, ETH_DST, GROUP_BIT, LINK_DST, NEXT_HOP, SRC
from chainfold.synthesizer.model.filter_steps import ClampMSS, NoNewFlow, RateLimit, Recent, Reject
from chainfold.synthesizer.model.match import Match, between, equal, masked
from chainfold.synthesizer.model.runtime import way_number
from chainfold.synthesizer.passes.lower.builder import Site, icmp_type
from chainfold.synthesizer.passes.lower.carrier_nat import lower_carrier
from chainfold.synthesizer.passes.lower.conntrack import lower_tracking
from chainfold.synthesizer.passes.lower.filter_steps import lower_step
from chainfold.synthesizer.passes.lower.nat import lower_error_rewriter
from chainfold.synthesizer.passes.lower.predicates import FrameLayout, lower_cases
from chainfold.synthesizer.passes.lower.related import lower_related

_REDIRECT, _ECHO = 5, 8  # ICMP types.
_ICMP = equal(fields.PROTO, fields.ICMP)
_NEEDS_IP = (
    ops.MirrorIP | ops.StoreAddress | ops.SetDSCP | ops.SetChecksum | ops.ReportError
    | ops.AnswerPing | ops.RewriteErrors | ops.LiveRoutes
)  # fmt: skip
_NEEDS_FRAME = ops.MirrorEthernet | ops.PushVLAN | ops.PopVLAN | ops.AnswerARP | ops.HostFilter


def lower_operation(site: Site, does: ops.Operation, number: int) -> int:
    if isinstance(does, _NEEDS_IP):
        site.need_ip()
    if isinstance(does, _NEEDS_FRAME):
        _need_frame(site)
    match does:
        case ops.Paint():
            return site.paint(does.byte, does.colour, site.out(0))
        case ops.Distribute():
            paint = fields.paint(does.byte or 0)
            rules = [((equal(paint, c),), _copies(site, to)) for c, to in does.by_colour]
            return site.first(rules, _copies(site, does.otherwise))
        case ops.HashSwitch():
            span = site.layout.offset + does.offset, does.length
            return _call(site, Action(ActionType.HASH, span), *map(site.out, range(does.count)))
        case ops.RoundRobin():
            action = Action(ActionType.ROUND_ROBIN, state=site.element.name)
            return _call(site, action, *map(site.out, range(does.count)))
        case ops.CheckIP():
            return _check(site, does)
        case ops.HostFilter():
            return _host_filter(site, does)
        case ops.EnsureEthernet():
            return site.out(0, replace(site.layout, offset=0) if site.layout.marked else None)
        case ops.SetEthernet():
            onward = site.out(0)
            if does.source is not None:
                onward = site.write(fields.ETH_SRC, does.source, onward)
            if does.destination is None:
                return onward
            return _readdressing(site, site.write(ETH_DST, does.destination, onward))
        case ops.MirrorEthernet():
            return _readdressing(site, _call(site, Action(ActionType.MIRROR_ETHERNET), site.out(0)))
        case ops.MirrorIP():
            onward = site.write(NEXT_HOP, DST, site.out(0)) if does.sets_annotation else site.out(0)
            return _call(site, Action(ActionType.MIRROR_IP), onward)
        case ops.Store():
            at, data = site.layout.offset + does.offset, does.data or b""
            if len(data) == 6 and at in (0, 6):  # It stores a whole MAC address.
                mac = int.from_bytes(data)
                same = ops.SetEthernet(mac, None) if at else ops.SetEthernet(None, mac)
                return lower_operation(site, same, 0)
            store = Action(ActionType.STORE, (at, *data), reads_next_hop=does.data is None)
            return _readdressing(site, _call(site, store, site.out(0), site.out(1)))
        case ops.StoreAddress():
            op = ActionType.SET_SOURCE if does.field == "src" else ActionType.SET_DESTINATION
            store = Action(op, (does.address or 0,), reads_next_hop=does.address is None)
            onward = site.out(0)
            if does.address is None:  # The field now holds the annotation's address.
                onward = site.write(NEXT_HOP, SRC if does.field == "src" else DST, onward)
            return _call(site, store, onward)
        case ops.FixSource():
            fixed = site.paint(ops.FIX_SOURCE, 0, site.out(0))
            fix = _call(site, Action(ActionType.FIX_SOURCE, (does.address,)), fixed)
            return site.when([equal(fields.paint(ops.FIX_SOURCE), 0)], site.out(0), fix)
        case ops.SetDSCP():
            return _call(site, Action(ActionType.DSCP, (does.value,)), site.out(0))
        case ops.SetChecksum():
            layer = {"ip": 0, "tcp": fields.TCP, "udp": fields.UDP}[does.layer]
            return _call(site, Action(ActionType.CHECKSUM, (layer,)), site.out(0), site.out(1))
        case ops.PushVLAN():
            return _push_vlan(site, does)
        case ops.PopVLAN():
            return _pop_vlan(site, does)
        case ops.ReportError():
            return _report_error(site, does)
        case ops.AnswerPing():
            onward = site.paint(ops.PAINT, 0, site.write(NEXT_HOP, DST, site.out(0)))
            reply = _call(site, Action(ActionType.ECHO_REPLY), onward)
            return site.when(icmp_type(_ECHO, 8), reply, site.out(1))
        case ops.AnswerARP():
            return _answer_arp(site, does)
        case ops.ResolveARP():
            return _resolve(site, does, number)
        case ops.RewriteErrors():
            return lower_error_rewriter(site, does)
        case ops.CarrierTranslate() | ops.AnswerPCP():
            return lower_carrier(site, does)
        case Track() | Commit() | GatherFragments() | ReleaseFragments():
            return lower_tracking(site, does)
        case Reject() | RateLimit() | Recent() | ClampMSS() | NoNewFlow():
            return lower_step(site, does)
        case ops.Related():
            return lower_related(site, does, number)
        case ops.LiveRoutes():
            return _live_routes(site, does)


def _call(site: Site, action: Action, *outputs: int) -> int:
    return site.add(Call(action, outputs))


def _need_frame(site: Site) -> None:
    if site.layout.offset:
        raise site.refuse("can get packets without their Ethernet header", "put it before Strip")


def _copies(site: Site, outputs: tuple[int, ...]) -> int:
    live = [node for node in map(site.out, outputs) if node != DROP]
    if len(live) > 1:
        return _call(site, Action(ActionType.COPY), *live)
    return live[0] if live else DROP


def _readdressing(site: Site, onward: int) -> int:
    """Notes whether the frame came for a group, before the address that says so is overwritten."""
    onward = site.write(fields.OUTER_DST, 0, onward)
    group, single = (site.write(LINK_DST, value, onward) for value in (GROUP_BIT, 0))
    return site.when([masked(LINK_DST, GROUP_BIT, GROUP_BIT)], group, single)


def _check(site: Site, does: ops.CheckIP) -> int:
    site.need_ip_at(does.offset)
    good = site.write(NEXT_HOP, DST, site.out(0, replace(site.layout, marked=True)))
    exempt = [((equal(DST, address),), good) for address in does.good_destinations]
    suspect = site.first(exempt, site.out(1))
    valid = site.first([((equal(SRC, address),), suspect) for address in does.bad_sources], good)
    closer = _call(site, Action(ActionType.CHECK_IP, (does.checksum,)), valid, site.out(1))
    rules = [
        ((equal(fields.DEPTH, fields.NOT_IP),), site.out(1)),
        ((equal(fields.IP_VALID, 1),), valid),
    ]
    return site.first(rules, closer)


def _host_filter(site: Site, does: ops.HostFilter) -> int:
    single, group = (site.write(LINK_DST, value, site.out(0)) for value in (0, GROUP_BIT))
    rejected = site.out(1)
    to_group = masked(ETH_DST, GROUP_BIT, GROUP_BIT)
    rules = [((equal(ETH_DST, does.mac),), single), ((to_group,), group)]
    if does.drops_own:
        rules.insert(0, ((equal(fields.ETH_SRC, does.mac),), rejected))
    return site.first(rules, rejected if does.drops_others else single)


def _push_vlan(site: Site, does: ops.PushVLAN) -> int:
    def push(tci: int) -> int:
        if tci & 0xFFF == does.native:
            return site.out(0)
        action = Action(ActionType.PUSH_VLAN, (does.ethertype, tci))
        return _call(site, action, site.out(0, FrameLayout()))

    if does.tci is not None:
        return push(does.tci)
    noted = Action(ActionType.RESTORE_VLAN, (does.ethertype, does.native & 0xFFFFFFFF))
    onward = _call(site, noted, site.out(0, FrameLayout()))
    return site.when([equal(fields.VLAN_NOTED, 0)], push(0), onward)


def _pop_vlan(site: Site, does: ops.PopVLAN) -> int:
    onward = [site.out(0), site.out(0, FrameLayout())]
    if does.notes:
        onward = [site.write(fields.VLAN_NOTED, n, node) for n, node in enumerate(onward)]
    pop = _call(site, Action(ActionType.POP_VLAN, (does.notes,)), onward[1])
    return site.when([equal(fields.ETH_TYPE, does.ethertype)], pop, onward[0])


def _report_error(site: Site, does: ops.ReportError) -> int:
    """RFC 1812, section 4.3.2.7, says when to stay silent."""
    silent: list[Match] = [
        (masked(LINK_DST, GROUP_BIT, GROUP_BIT),),
        (equal(fields.DEPTH, fields.LATER_FRAGMENT),),
        (between(fields.DEPTH, fields.FIRST, fields.FIRST + 3), _ICMP),
        *((_ICMP, masked(fields.SPORT, kind << 8, 0xFF00)) for kind in ops.ERROR_TYPES),
        *((equal(f, bad),) for f in (SRC, DST) for bad in (0xFFFFFFFF, *does.bad_addresses)),
        (masked(DST, 0xE0000000, 0xF0000000),),
        (masked(SRC, 0xE0000000, 0xE0000000),),
        *((masked(SRC, network << 24, 0xFF000000),) for network in (0, 127)),
    ]
    onward = site.write(NEXT_HOP, DST, site.out(0, FrameLayout(fields.ETHERNET_BYTES, marked=True)))
    onward = site.fresh(site.paint(ops.FIX_SOURCE, does.flags_source, onward))
    words: tuple[int, ...] = does.source, does.type, does.code, does.mtu, does.next_hop_mtu
    if does.rate:
        words += (does.rate,)
    action = Action(ActionType.ICMP_ERROR, words, reads_next_hop=does.type == _REDIRECT)
    return site.first([(match, DROP) for match in silent], _call(site, action, onward))


def _is_arp(operation: int) -> tuple[Compare, ...]:
    header = ((12, 0x0806), (14, 1), (16, fields.IPV4), (20, operation))
    return tuple(Compare("data", at, 2, 0xFFFF, "==", value) for at, value in header)


def _answer_arp(site: Site, does: ops.AnswerARP) -> int:
    onward = site.fresh(site.out(0, FrameLayout()))
    answers = {
        e.mac: _call(site, Action(ActionType.ARP_REPLY, mac_words(e.mac)), onward)
        for e in does.entries
    }
    cases = []
    for address, mask, mac in does.entries:
        asks_for_it = All((*_is_arp(1), Compare("data", 38, 4, mask, "==", address)))
        cases.append((asks_for_it, answers[mac], site.element.place))
    return lower_cases(cases, site.out(1), site.layout, site.add)


def _resolve(site: Site, does: ops.ResolveARP, number: int) -> int:
    name = site.element.name
    if number == 1:
        _need_frame(site)
        op = ActionType.NEIGHBOUR_LEARN if does.shared else ActionType.ARP_LEARN
        learn = _call(site, Action(op, (does.timeout,), name))
        operations = (2, 1) if does.shared else (2,)  # Replies, and requests too.
        heard = [(All(_is_arp(n)), learn, site.element.place) for n in operations]
        return lower_cases(heard, DROP, site.layout, site.add)
    if site.layout.offset != fields.ETHERNET_BYTES:
        cause = "can get packets that still have an Ethernet header"
        raise site.refuse(cause, "use Strip(14) first")
    words: tuple[int, ...] = does.address, *mac_words(does.mac), does.broadcast, does.poll
    if does.shared:
        words += (does.timeout,)
    sent = site.out(0, replace(site.layout, offset=0))
    asked = site.fresh(site.out(len(site.element.outputs) - 1, FrameLayout()))
    op = ActionType.NEXT_HOP if does.shared else ActionType.ARP_RESOLVE
    action = Action(op, words, name, reads_next_hop=True)
    resolve = site.add(Call(action, (sent, asked), deferrable=does.shared))
    resolve = site.write(LINK_DST, 0, site.write(fields.OUTER_DST, 0, resolve))
    return site.if_ipv4(resolve)


def _live_routes(site: Site, does: ops.LiveRoutes) -> int:
    words, outputs = [len(does.own)], [site.out(0)]
    for prefix in does.own:
        words += address_of(prefix), length_of(prefix)
    for output, (interface, neighbour) in enumerate(does.ways, 1):
        words += way_number(interface), neighbour
        onward = site.out(output)
        if onward != DROP:
            onward = site.write(NEXT_HOP, neighbour or fields.ROUTED_HOP, onward)
        outputs.append(onward)
    return _call(site, Action(ActionType.ROUTE, tuple(words), does.router, routes=does), *outputs)
