"""Configures the elements that answer, copy or reshape packets."""

from collections.abc import Callable

from chainfold.common import protocol_names
from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.click import arguments, values
from chainfold.synthesizer.frontends.click.context import MANY, Context, ElementClass, each
from chainfold.synthesizer.frontends.click.values import ALL_ONES
from chainfold.synthesizer.model import operations as ops
from chainfold.synthesizer.model.chain import Behaviour

_BYTE = values.integer_in(0, 255)
_WORD = values.integer_in(0, 0xFFFF)
_NAMED_BYTES = {"PAINT": ops.PAINT, "FIX_IP_SRC": ops.FIX_SOURCE}
# Bytes of the annotations in which other elements keep things that are not modelled as paint.
_VLAN_BYTES = range(20, 22)
_WRITTEN_BYTES = {
    "IPGWOptions": range(17, 18),
    "VLANDecap": _VLAN_BYTES,
    "SetTimestamp": range(32, 40),
    "SetCycleCount": range(40, 48),
}
_LONGEST_ERROR = 2000
_LONGEST_TIME = 1 << 27


def _signed(text: str) -> int | None:
    value = values.integer(text.removeprefix("-"))
    return -value if value and text.startswith("-") else value


def address_list(context: Context, given: arguments.Keywords, name: str) -> tuple[int, ...]:
    words = given.get(name, str, "addresses", "").split()
    place = context.instance.place
    return tuple(arguments.convert(w, place, context.addresses.ip, "an address") for w in words)


def annotation(context: Context, given: arguments.Keywords) -> int:
    """The byte that a paint element writes or reads."""

    def read(text: str) -> int | None:
        return _NAMED_BYTES.get(text) or values.integer_in(4, 47)(text)

    byte = given.get("ANNO", read, "a byte from 4 to 47; 0 to 3 hold the destination", ops.PAINT)
    users = {"VLANEncap": _VLAN_BYTES} if context.instance.kind == "Paint" else _WRITTEN_BYTES
    for kind, used in users.items():
        if byte in used and context.has_sibling(kind):
            raise context.refuse(f"ANNO {byte}, which {kind} uses too,", "choose another byte")
    return byte


def _paint(context: Context) -> Behaviour:
    given = context.keywords("COLOR ANNO")
    byte, colour = annotation(context, given), given.get("COLOR", _BYTE, "a number up to 255")
    if context.instance.kind == "Paint":
        return ops.Paint(byte, colour)
    tee = context.instance.kind == "PaintTee"
    return ops.Distribute((0 if tee else 1,), byte, ((colour, (1, 0) if tee else (0,)),))


def _paint_switch(context: Context) -> Behaviour:
    outputs = tuple(range(context.outputs))
    by_colour = (*((n, (n,)) for n in outputs[:255]), (255, outputs))
    return ops.Distribute((), annotation(context, context.keywords("ANNO")), by_colour)


def _tee(context: Context) -> Behaviour:
    outputs = range(context.outputs)
    if context.keywords("N").get("N", values.integer, "a number", len(outputs)) != len(outputs):
        raise context.refuse(f"N, and {len(outputs)} outputs connected,", "make them agree")
    pulled = context.instance.kind == "PullTee"  # PullTee sends its copies before the original.
    return ops.Distribute((*outputs[1:], 0) if pulled else tuple(outputs))


def _switch(context: Context) -> Behaviour:
    static = context.instance.kind == "StaticSwitch"
    output = context.keywords("OUTPUT").get("OUTPUT", _signed, "a number", None if static else 0)
    if not static and output >= 0:
        context.output(str(output), context.instance.place)
    return ops.Distribute((output,) if output >= 0 else ())


def _chooser(context: Context) -> Behaviour:
    hashes = context.instance.kind == "HashSwitch"
    given = context.keywords("OFFSET LENGTH" if hashes else "", "MAX SPLITBATCH")
    count = given.get(
        "MAX", values.integer_in(1, context.outputs), "a count of outputs", context.outputs
    )
    if not hashes:
        return ops.RoundRobin(count)
    length = given.get("LENGTH", values.integer_in(1, 0xFFFF), "a number of bytes")
    return ops.HashSwitch(given.get("OFFSET", _WORD, "an offset"), length, count)


def _check(context: Context) -> Behaviour:
    given = context.keywords("OFFSET", "INTERFACES BADSRC GOODDST CHECKSUM VERBOSE DETAILS")
    bad, good = address_list(context, given, "BADSRC"), address_list(context, given, "GOODDST")
    for word in given.get("INTERFACES", str, "prefixes", "").split():
        read = context.addresses.prefix_or_host
        address, mask = arguments.convert(word, context.instance.place, read, "ADDRESS/LENGTH")
        bad += address | mask ^ ALL_ONES, 0, ALL_ONES
        good += (address,)
    return ops.CheckIP(
        given.get("OFFSET", values.integer, "an offset", 0),
        given.flag("CHECKSUM", context.instance.kind == "CheckIPHeader"),
        tuple(dict.fromkeys(bad)),
        good,
    )


def _host_filter(context: Context) -> Behaviour:
    given = context.keywords("ETHER DROP_OWN DROP_OTHER", "OFFSET")
    given.get("OFFSET", values.integer_in(0, 0), "0", 0)
    # Neighbours can send to a device's made-up address only if ARP tells them of it.
    answers = context.has_sibling("ARPResponder")
    return ops.HostFilter(
        given.get(
            "ETHER",
            context.addresses.own_mac if answers else context.addresses.mac,
            "a MAC address",
        ),
        given.flag("DROP_OWN", False),
        given.flag("DROP_OTHER", True),
    )


def _ensure_ethernet(context: Context) -> Behaviour:
    """EnsureEther restores the stripped header. Only a packet made here would need its arguments."""
    given = context.keywords("ETHERTYPE SRC DST")
    if ("SRC" in given or "DST" in given) and context.has_sibling("ICMPError"):
        remedy = "use EtherEncap for the errors, and EnsureEther without arguments for the rest"
        raise context.refuse("addresses for the packets of an ICMPError", remedy)
    return ops.EnsureEthernet()


def _rewrite_ethernet(context: Context) -> Behaviour:
    given = context.keywords("SRC DST")
    return ops.SetEthernet(
        given.get("SRC", context.addresses.own_mac, "a MAC address"),
        given.get("DST", context.addresses.mac, "a MAC address"),
    )


def _store_ethernet(context: Context) -> Behaviour:
    given = context.keywords("ADDR OFFSET", "ANNO")
    if "ANNO" in given:
        raise context.refuse("ANNO", "no element here sets such an annotation: give the address")
    where = {"dst": "0", "src": "6"}
    offset = given.get("OFFSET", lambda text: _WORD(where.get(text, text)), "src, dst or an offset")
    read = context.addresses.own_mac if offset == 6 else context.addresses.mac
    return ops.Store(offset, given.get("ADDR", read, "a MAC address").to_bytes(6))


def _store_address(context: Context) -> Behaviour:
    given = context.keywords("ADDR OFFSET" if len(context.instance.arguments) > 1 else "OFFSET")
    address = given.get("ADDR", context.addresses.ip, "an address") if "ADDR" in given else None
    where = given.get("OFFSET", str, "src, dst or an offset").lower()
    if where in ("src", "dst"):
        return ops.StoreAddress("src" if where == "src" else "dst", address)
    offset = given.get("OFFSET", _WORD, "src, dst or an offset")
    return ops.Store(offset, None if address is None else address.to_bytes(4))


def _push_vlan(context: Context) -> Behaviour:
    given = context.keywords("VLAN_TCI VLAN_PCP", "VLAN_ID NATIVE_VLAN ETHERTYPE")
    native = given.get("NATIVE_VLAN", _signed, "a VLAN id, or -1", 0)
    ethertype = given.get("ETHERTYPE", _WORD, "an EtherType", 0x8100)
    if given.get("VLAN_TCI", str, "a tag", "") == "ANNO":
        return ops.PushVLAN(ethertype, None, native)
    vid = given.get("VLAN_ID", values.integer_in(0, 0xFFF), "a VLAN id", 0)
    priority = given.get("VLAN_PCP", values.integer_in(0, 7), "a priority up to 7", 0)
    return ops.PushVLAN(
        ethertype, given.get("VLAN_TCI", _WORD, "a tag", vid) | priority << 13, native
    )


def _pop_vlan(context: Context) -> Behaviour:
    given = context.keywords("ANNO", "ETHERTYPE")
    notes = given.flag("ANNO", True)
    return ops.PopVLAN(given.get("ETHERTYPE", _WORD, "an EtherType", 0x8100), notes)


def _report_error(context: Context) -> Behaviour:
    def named(known: dict[str, int]) -> Callable[[str], int | None]:
        return lambda text: known.get(text, _BYTE(text))

    given = context.keywords("SRC TYPE CODE BADADDRS", "MTU PMTU SET_FIX_ANNO")
    kind = given.get("TYPE", named(protocol_names.ICMP_TYPES), "an ICMP type")
    if kind not in protocol_names.ICMP_CODES:
        raise context.refuse(f"type {kind}", "give the type of an error: 3, 4, 5, 11 or 12")
    return ops.ReportError(
        given.get("SRC", context.addresses.ip, "an address"),
        kind,
        given.get("CODE", named(protocol_names.ICMP_CODES[kind]), "an ICMP code", 0),
        address_list(context, given, "BADADDRS"),
        given.get(
            "MTU", values.integer_in(28, _LONGEST_ERROR), f"from 28 to {_LONGEST_ERROR}", 576
        ),
        given.get("PMTU", _WORD, "a size", 0),
        given.flag("SET_FIX_ANNO", True),
    )


def _answer_arp(context: Context) -> Behaviour:
    entries: list[ops.Owned] = []
    read = context.addresses
    for text, place in context.instance.arguments:
        words = arguments.words(text)
        # A name that has both an address and a network stands for its address here.
        prefixes = [
            (read.ip(w), ALL_ONES) if read.ip(w) is not None else read.prefix(w) for w in words
        ]
        others = [w for w, prefix in zip(words, prefixes, strict=True) if prefix is None]
        macs = [mac for w in others or words if (mac := read.own_mac(w)) is not None]
        if len(others) in (len(words), 2) or not macs or len(others) > len(macs):
            remedy = "write ADDRESS[/LENGTH]... MAC, and define any name with AddressInfo"
            raise ChainfoldError(place, f"{quoted(text)} is not an ARP entry", remedy)
        entries += [ops.Owned((p[0] or 0) & p[1], p[1], macs[0]) for p in prefixes if p]
    entries.reverse()  # Of two equal prefixes, the later wins.
    return ops.AnswerARP(tuple(sorted(entries, key=lambda entry: -entry.mask)))


def _resolve(context: Context) -> Behaviour:
    sizes = (
        "CAPACITY ENTRY_CAPACITY ENTRY_PACKET_CAPACITY CAPACITY_SLIM_FACTOR CACHE BROADCAST_POLL"
    )
    given = context.keywords("IP ETH", f"{sizes} TIMEOUT POLL_TIMEOUT BROADCAST TABLE")
    read = context.addresses
    if "TABLE" in given:
        raise context.refuse("a shared TABLE", "remove it; each querier keeps its own")
    network, mask = given.get("IP", read.prefix_or_host, "an address")
    address = read.ip(given.get("IP", str, "an address")) or network
    mac = given.get("ETH" if "ETH" in given else "IP", read.own_mac, "a MAC address")
    broadcast = ALL_ONES if mask == ALL_ONES else address | mask ^ ALL_ONES
    timeout, poll = (
        min(given.get(name, values.seconds, "a time", usual), _LONGEST_TIME) or _LONGEST_TIME
        for name, usual in (("TIMEOUT", 300), ("POLL_TIMEOUT", 60))
    )
    return ops.ResolveARP(
        address, mac, given.get("BROADCAST", read.ip, "an address", broadcast), timeout, poll
    )


def _mirror_ip(context: Context) -> Behaviour:
    return ops.MirrorIP(context.keywords("DST_ANNO").flag("DST_ANNO", True))


def _fix_source(context: Context) -> Behaviour:
    return ops.FixSource(
        context.keywords("IPADDR").get("IPADDR", context.addresses.ip, "an address")
    )


def _set_dscp(context: Context) -> Behaviour:
    return ops.SetDSCP(
        context.keywords("DSCP").get("DSCP", values.integer_in(0, 63), "from 0 to 63")
    )


def without_arguments(behaviour: Behaviour) -> Callable[[Context], Behaviour]:
    def configure(context: Context) -> Behaviour:
        context.keywords()
        return behaviour

    return configure


CLASSES: dict[str, ElementClass] = {
    "Paint": ElementClass(_paint),
    **each("CheckPaint PaintTee", ElementClass(_paint, outputs=(1, 2))),
    "PaintSwitch": ElementClass(_paint_switch, outputs=(0, MANY)),
    **each("Tee PullTee", ElementClass(_tee, outputs=(1, MANY))),
    **each("Switch StaticSwitch", ElementClass(_switch, outputs=(0, MANY))),
    **each("HashSwitch RoundRobinSwitch", ElementClass(_chooser, outputs=(1, MANY))),
    **each("CheckIPHeader CheckIPHeader2", ElementClass(_check, outputs=(1, 2))),
    "HostEtherFilter": ElementClass(_host_filter, outputs=(1, 2)),
    "EnsureEther": ElementClass(_ensure_ethernet),
    "EtherRewrite": ElementClass(_rewrite_ethernet),
    "EtherMirror": ElementClass(without_arguments(ops.MirrorEthernet())),
    "IPMirror": ElementClass(_mirror_ip),
    "StoreEtherAddress": ElementClass(_store_ethernet, outputs=(1, 2)),
    "StoreIPAddress": ElementClass(_store_address, outputs=(1, 2)),
    "FixIPSrc": ElementClass(_fix_source),
    "SetIPDSCP": ElementClass(_set_dscp),
    "SetIPChecksum": ElementClass(without_arguments(ops.SetChecksum("ip"))),
    "SetTCPChecksum": ElementClass(without_arguments(ops.SetChecksum("tcp"))),
    "SetUDPChecksum": ElementClass(without_arguments(ops.SetChecksum("udp")), outputs=(1, 2)),
    "VLANEncap": ElementClass(_push_vlan),
    "VLANDecap": ElementClass(_pop_vlan),
    "ICMPError": ElementClass(_report_error),
    "ICMPPingResponder": ElementClass(without_arguments(ops.AnswerPing()), outputs=(1, 2)),
    "ARPResponder": ElementClass(_answer_arp, outputs=(1, 2)),
    "ARPQuerier": ElementClass(_resolve, inputs=2, outputs=(1, 2)),
}
