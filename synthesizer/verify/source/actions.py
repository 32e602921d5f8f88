"""The chain's elements that can need an action, with the tests that decide whether they do."""

from chainfold.synthesizer.model import chain as elements
from chainfold.synthesizer.model import operations as ops
from chainfold.synthesizer.model.conntrack import (
    Commit,
    GatherFragments,
    ReleaseFragments,
    Track,
    Tracking,
)
from chainfold.synthesizer.model.filter_steps import ClampMSS, NoNewFlow, RateLimit, Recent, Reject
from chainfold.synthesizer.verify.source.filter_steps import call_step
from chainfold.synthesizer.verify.source.site import AtElement, Onward, Site
from chainfold.synthesizer.verify.source.tracking import call_tracking
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Action, Branches
from chainfold.synthesizer.verify.symbolic.mappings import MappingHop, identity, mapping_of
from chainfold.synthesizer.verify.symbolic.routes import route_action
from chainfold.synthesizer.verify.symbolic.space import Set

CHECKED = -1  # In place of an input: CheckIPHeader has found the header valid.
_ECHO_REPLY, _REDIRECT, _ECHO = 0, 5, 8
_ABOUT_FLOWS = (3, 11, 12)  # The ICMP errors that a NAT translates.
_NEEDS_IP = (
    ops.MirrorIP | ops.StoreAddress | ops.SetDSCP | ops.SetChecksum | ops.ReportError
    | ops.AnswerPing | ops.RewriteErrors | elements.Translator | ops.CarrierTranslate | ops.AnswerPCP
    | ops.Related | ops.LiveRoutes | Tracking
)  # fmt: skip


def call_action(site: Site) -> Branches[AtElement]:
    does, at, now = site.element.behaviour, site.at, site.reader
    if isinstance(does, _NEEDS_IP) and not at.frame.ip:
        return site.always(DROPPED)
    match does:
        case elements.Gateway():
            fill = site.call(Action("IP_OPTIONS", does.addresses), site.out(0), site.out(1))
            return site.when(now[v.IHL].equals(5), site.out(0), fill)
        case elements.Fragment():
            long = now[v.LENGTH].between(does.mtu + (v.SHORTEST if does.cuts else at.start) + 1)
            refused = now[v.IP_FLAGS].masked(1, 1) if does.honors_df else now.space.none
            cut = site.call(Action("FRAGMENT", (does.mtu,)), site.out(0), site.out(0))
            rules = [(~long, site.out(0)), (refused, site.out(1))]
            return site.first(rules, cut if does.cuts else site.out(1))
        case elements.Translator():
            return _ping_or_address_nat(site, does)
        case ops.RewriteErrors():
            return _error_nat(site, does)
        case ops.Related():
            return _related(site, does)
        case ops.CheckIP():
            return _check(site, does)
        case Reject() | RateLimit() | Recent() | ClampMSS() | NoNewFlow():
            return call_step(site, does)
        case ops.HostFilter():
            mine, none = now[v.ETH_DST].equals(does.mac), now.space.none
            own = now[v.ETH_SRC].equals(does.mac) if does.drops_own else none
            single, group = (site.out(0, at._replace(group=n)) for n in (0, 1))
            rules = [(own, site.out(1)), (mine, single), (now.for_group, group)]
            return site.first(rules, site.out(1) if does.drops_others else single)
        case ops.PopVLAN():
            noted, bare = (at._replace(noted=n) if does.notes else at for n in (True, False))
            pop = site.call(Action("POP_VLAN", (does.notes,)), site.out(0, noted))
            return site.when(now[v.ETH_TYPE].equals(does.ethertype), pop, site.out(0, bare))
        case ops.ReportError():
            made = at.child._replace(start=v.SHORTEST).painted(ops.FIX_SOURCE, does.flags_source)
            words = [does.source, does.type, does.code, does.mtu, does.next_hop_mtu]
            if does.rate:
                words.append(does.rate)
            onward, redirects = site.out(0, made.heading_for(v.DST)), does.type == _REDIRECT
            error = site.call(Action("ICMP_ERROR", tuple(words)), onward, reads_next_hop=redirects)
            return site.when(_deserves_error(site, does), error, DROPPED)
        case ops.AnswerPing():
            onward = site.out(0, at.painted(ops.PAINT, 0).heading_for(v.DST))
            answer = site.call(Action("ECHO_REPLY"), onward)
            return site.when(_icmp(site, 8, _ECHO), answer, site.out(1))
        case ops.AnswerARP():
            asks = _arp(site, 1) & now.has("frame", 42)
            wanted, onward = now.span(("frame", 38, 4)), site.out(0, at.child)
            rules = []
            for address, mask, mac in does.entries:
                answer = site.call(Action("ARP_REPLY", _mac(mac)), onward)
                rules.append((asks & wanted.masked(address, mask), answer))
            return site.first(rules, site.out(1))
        case ops.ResolveARP() if at.input:
            name = "NEIGHBOUR_LEARN" if does.shared else "ARP_LEARN"
            learn = Action(name, (does.timeout,), identity(at.element))
            heard = _arp(site, 2) | _arp(site, 1) if does.shared else _arp(site, 2)
            return site.when(heard, site.call(learn), DROPPED)
    return site.always(_unconditional(site))


def _unconditional(site: Site) -> Onward:
    does, at = site.element.behaviour, site.at
    readdressed = at._replace(readdressed=True)
    match does:
        case elements.Encapsulate():
            header = does.destination << 64 | does.source << 16 | does.ethertype
            splice = Action("REPLACE_HEADER", (at.start, *header.to_bytes(v.SHORTEST)))
            return site.call(splice, site.out(0, readdressed._replace(start=0, group=0)))
        case ops.Paint():
            return site.out(0, at.painted(does.byte, does.colour))
        case ops.Distribute():
            outputs = dict(does.by_colour).get(at.colour(does.byte or 0), does.otherwise)
            live = [site.out(n) for n in outputs if not site.is_dead(n)] or [DROPPED]
            return site.call(Action("COPY"), *live) if len(live) > 1 else live[0]
        case ops.HashSwitch():
            hashed = Action("HASH", (at.start + does.offset, does.length))
            return site.call(hashed, *map(site.out, range(does.count)))
        case ops.RoundRobin():
            turn = Action("ROUND_ROBIN", state=identity(at.element))
            return site.call(turn, *map(site.out, range(does.count)))
        case ops.EnsureEthernet():
            return site.out(0, at._replace(start=0) if at.frame.ip else at)
        case ops.SetEthernet():
            return _set_macs(site, does.source, does.destination)
        case ops.Store(offset, data) if data and (at.start + offset, len(data)) in ((0, 6), (6, 6)):
            mac = int.from_bytes(data)
            return _set_macs(site, mac, None) if at.start + offset else _set_macs(site, None, mac)
        case ops.Store():
            store = Action("STORE", (at.start + does.offset, *(does.data or b"")))
            both = site.out(0, readdressed), site.out(1, readdressed)
            return site.call(store, *both, reads_next_hop=does.data is None)
        case ops.MirrorEthernet():
            return site.call(Action("MIRROR_ETHERNET"), site.out(0, readdressed))
        case ops.MirrorIP():
            onward = site.out(0, at.heading_for(v.DST) if does.sets_annotation else at)
            return site.call(Action("MIRROR_IP"), onward)
        case ops.StoreAddress(field, address):
            name, var = ("SET_SOURCE", v.SRC) if field == "src" else ("SET_DESTINATION", v.DST)
            onward = site.out(0, at.heading_for(var) if address is None else at)
            return site.call(Action(name, (address or 0,)), onward, reads_next_hop=address is None)
        case ops.FixSource() if at.colour(ops.FIX_SOURCE):
            onward = site.out(0, at.painted(ops.FIX_SOURCE, 0))
            return site.call(Action("FIX_SOURCE", (does.address,)), onward)
        case ops.FixSource():
            return site.out(0)
        case ops.SetDSCP():
            return site.call(Action("DSCP", (does.value,)), site.out(0))
        case ops.SetChecksum():
            layer = {"ip": 0, "tcp": v.TCP, "udp": v.UDP}[does.layer]
            return site.call(Action("CHECKSUM", (layer,)), site.out(0), site.out(1))
        case ops.PushVLAN(ethertype, None, native) if at.noted:
            return site.call(Action("RESTORE_VLAN", (ethertype, native % 2**32)), site.out(0))
        case ops.PushVLAN(ethertype, tci, native):
            push = site.call(Action("PUSH_VLAN", (ethertype, tci or 0)), site.out(0))
            return site.out(0) if (tci or 0) & 0xFFF == native else push
        case ops.ResolveARP():
            words: tuple[int, ...] = (does.address, *_mac(does.mac), does.broadcast, does.poll)
            if does.shared:
                words += (does.timeout,)
            sent = site.out(0, readdressed._replace(start=0, group=0))
            asked = site.out(len(site.element.outputs) - 1, at.child)
            name = "NEXT_HOP" if does.shared else "ARP_RESOLVE"
            resolve = Action(name, words, identity(at.element))
            return site.call(resolve, sent, asked, reads_next_hop=True) if at.frame.ip else DROPPED
        case ops.CarrierTranslate(nat, inbound):
            name = "CARRIER_NAT_IN" if inbound else "CARRIER_NAT_OUT"
            return site.call(
                Action(name, nat.words, identity(nat.state)), site.out(0), site.out(1, at.child)
            )
        case ops.LiveRoutes(ways=ways):
            routed = (
                at._replace(next_hop=way.neighbour) if way.neighbour else at.heading_for(v.ROUTED)
                for way in ways
            )
            return site.call(
                route_action(does), *(site.out(*way) for way in enumerate([at, *routed]))
            )
        case Track() | Commit() | GatherFragments() | ReleaseFragments():
            return call_tracking(site, does)
        case ops.AnswerPCP(nat):
            return site.call(Action("PCP", nat.words, identity(nat.state)), site.out(0, at.child))
    raise NotImplementedError(f"{site.element.kind} has no meaning in verify/source/")


def _mac(mac: int) -> tuple[int, ...]:
    return divmod(mac, 1 << 32)


def _set_macs(site: Site, source: int | None, destination: int | None) -> Onward:
    at, given = site.at, {v.ETH_SRC: source, v.ETH_DST: destination}
    frame = at.frame.write({var: mac for var, mac in given.items() if mac is not None})
    readdressed = at.readdressed or destination is not None
    return site.out(0, at._replace(frame=frame, readdressed=readdressed))


def _icmp(site: Site, size: int, *types: int) -> Set:
    now = site.reader
    kind = now.span(("transport", 0, 1)).among(types)
    return now[v.PROTO].equals(v.ICMP) & now.has("transport", size) & kind


def _arp(site: Site, operation: int) -> Set:
    now = site.reader
    kinds = now.span(("frame", 12, 6)).equals(0x0806_0001_0800)
    return now.has("frame", 22) & kinds & now.span(("frame", 20, 2)).equals(operation)


def _check(site: Site, does: ops.CheckIP) -> Branches[AtElement]:
    at, now = site.at, site.reader
    if at.input == CHECKED:
        bad = now[v.SRC].among(does.bad_sources) & ~now[v.DST].among(does.good_destinations)
        return site.when(bad, site.out(1), site.out(0, at._replace(next_hop=at.frame.term(v.DST))))
    if not at.frame.ip:
        return site.always(site.out(1))
    checked = at._replace(input=CHECKED)
    closer_look = site.call(Action("CHECK_IP", (does.checksum,)), checked, site.out(1))
    return site.when(now.ip_valid, checked, closer_look)


def _deserves_error(site: Site, does: ops.ReportError) -> Set:
    now = site.reader
    src, dst, bad = now[v.SRC], now[v.DST], (0xFFFFFFFF, *does.bad_addresses)
    short = now[v.PROTO].equals(v.ICMP) & ~now.has("transport", 4)
    special = now.span(("frame", 26, 1)).among((0, 127)) | src.between(0xE << 28)
    special |= dst.masked(0xE << 28, 0xF << 28) | src.among(bad) | dst.among(bad)
    return ~(site.came_for_group | now.later | short | _icmp(site, 4, *ops.ERROR_TYPES) | special)


def _outputs_twice(site: Site, count: int, sets_annotation: bool) -> list[Onward]:
    """The element's outputs, then the same again for packets that get a new destination."""
    moved = site.at.heading_for(v.DST) if sets_annotation else site.at
    return [site.out(n, at) for at in (site.at, moved) for n in range(count)]


def _ping_or_address_nat(site: Site, does: elements.Translator) -> Branches[AtElement]:
    name, count, pings = site.at.element, does.output_count, does.maps == "pings"
    *before, spec = (s if isinstance(s, tuple) else () for s in does.specs[: site.at.input + 1])
    words = [sum(map(len, before)), len(spec)]
    for pattern in does.patterns:
        words += [pattern.forward_output + (count if pings else 0), pattern.reply_output + count]
    mappings = tuple(mapping_of([MappingHop(name, does, pattern)]) for pattern in does.patterns)
    action = Action("PING_NAT" if pings else "ADDRESS_NAT", tuple(words), identity(name), mappings)
    own = does.specs[site.at.input]
    passed = site.out(own) if isinstance(own, int) else DROPPED
    call = site.call(action, *_outputs_twice(site, count, does.sets_annotation), passed)
    if pings:
        return site.when(_icmp(site, 6, _ECHO, _ECHO_REPLY), call, passed)
    return site.always(call)


def _error_nat(site: Site, does: ops.RewriteErrors) -> Branches[AtElement]:
    words, mappings = [], []
    for short_name, offset in does.rewriters:
        name = f"{site.at.element.partition('/')[0]}/{short_name}"
        settings = site.chain.elements[name].behaviour
        assert isinstance(settings, elements.Translator)
        for pattern in settings.patterns:
            mappings.append(mapping_of([MappingHop(name, settings, pattern)]))
            for output in pattern.forward_output, pattern.reply_output:
                words.append(0 if offset is None else offset + output)
    action = Action("ERROR_NAT", tuple(words), mappings=tuple(mappings))
    call = site.call(action, *_outputs_twice(site, len(site.element.outputs), does.sets_annotation))
    return site.when(_icmp(site, 28, *ops.ERROR_TYPES), call, DROPPED)


def _related(site: Site, does: ops.Related) -> Branches[AtElement]:
    now, settings = site.reader, site.chain.elements[does.rewriter].behaviour
    assert isinstance(settings, elements.Translator)
    ways = [
        (pattern, reply)
        for reply in (False, True)
        for pattern in dict.fromkeys(settings.patterns)
        if (pattern.reply_output if reply else pattern.forward_output) == does.output
    ]

    def action(name: str, own: list[tuple[elements.Pattern, bool]]) -> Action:
        words = (does.from_outside, does.address, *(reply for _, reply in own))
        mappings = tuple(mapping_of([MappingHop(does.rewriter, settings, p)]) for p, _ in own)
        return Action(name, words, identity(site.at.element), mappings)

    translated, unrelated = site.out(0), site.out(1)
    transport = now[v.PROTO].among((v.TCP, v.UDP))
    if site.at.input > 1:
        spec = settings.specs[site.at.input - 2]
        assert isinstance(spec, tuple)
        return site.always(site.call(action("OPEN_PORTLESS", [(spec[0], False)]), translated))
    if does.portless:
        transport = now.space.all
    if site.at.input:
        note = site.call(action("FLOW_FRAGMENT", ways), DROPPED, unrelated)
        return site.when(transport & now.fragment, note, unrelated)
    error = site.call(action("FLOW_ERROR", ways), translated, unrelated)
    rules: list[tuple[Set, Onward]] = [(_icmp(site, 8, *_ABOUT_FLOWS), error)]
    if does.pings:
        pattern, reply = next(way for way in ways if way[0].src is not None)
        ping = site.call(action("FLOW_PING", [(pattern, reply)]), translated)
        rules.append((_icmp(site, 8, _ECHO_REPLY if reply else _ECHO), ping))
        transport |= now[v.PROTO].equals(v.ICMP)
    if does.portless:
        find = site.call(action("FIND_PORTLESS", ways), translated, site.out(2))
        rules.append((_icmp(site, 8, _ECHO_REPLY if ways[0][1] else _ECHO), find))
        rules.append((~now[v.PROTO].among((v.ICMP, v.TCP, v.UDP)) & ~now.later, find))
    fragment = site.call(action("FLOW_FRAGMENT", ways), translated, unrelated)
    return site.first([*rules, (transport & now.later, fragment)], site.out(2))
