"""The element classes: for each, its ports and how its arguments become a behaviour."""

import re

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.click import arguments, devices, operations, queues, values
from chainfold.synthesizer.frontends.click.classifier import parse_pattern
from chainfold.synthesizer.frontends.click.context import MANY, Context, ElementClass, each
from chainfold.synthesizer.frontends.click.ipfilter import parse_expression
from chainfold.synthesizer.frontends.click.operations import address_list, without_arguments
from chainfold.synthesizer.frontends.click.rewriters import (
    configure_error_rewriter,
    configure_rewriter,
)
from chainfold.synthesizer.frontends.click.variants import variants_of
from chainfold.synthesizer.model import chain
from chainfold.synthesizer.model.chain import Behaviour

# Room for the longest IP header and a TCP header, so that a first piece keeps its ports and flags.
MIN_MTU = 84
# The handlers that a script may write: they clear a count, or end the run.
_HARMLESS_HANDLER = re.compile(r"(?:[\w@/]+\.)?(?:reset|reset_counts|stop)")


def _strip(context: Context) -> Behaviour:
    count = context.keywords("LENGTH").get("LENGTH", values.integer, "a number of bytes")
    return chain.Shift(count if context.instance.kind == "Strip" else -count)


def _mark(context: Context) -> Behaviour:
    return chain.MarkIP(context.keywords("OFFSET").get("OFFSET", values.integer, "an offset", 0))


def _encapsulate(context: Context) -> Behaviour:
    given = context.keywords("ETHERTYPE SRC DST")
    return chain.Encapsulate(
        given.get("ETHERTYPE", values.integer_in(0, 0xFFFF), "an EtherType"),
        given.get("SRC", context.addresses.own_mac, "a MAC address"),
        given.get("DST", context.addresses.mac, "a MAC address"),
    )


def _counter(context: Context) -> Behaviour:
    if any("_CALL" in argument.text for argument in context.instance.arguments):
        raise context.refuse("a handler call", "remove the call")
    return chain.Forward()


def _script(context: Context) -> Behaviour:
    for argument in context.instance.arguments:
        word, rest = arguments.first_word(argument.text)
        writes = word in ("write", "writeq") and not _HARMLESS_HANDLER.fullmatch(rest)
        if writes or (word, rest) == ("TYPE", "PACKET"):
            raise context.refuse(quoted(argument.text), "put its effect in the elements' arguments")
    return chain.Discard()


def _classifier(context: Context) -> Behaviour:
    instance, on_ip = context.instance, context.instance.kind == "IPClassifier"
    if context.outputs != len(instance.arguments):
        cause = (
            f"'{instance.name}' has {len(instance.arguments)} patterns, "
            f"but {context.outputs} outputs are connected"
        )
        raise ChainfoldError(instance.place, cause, "connect one for each; outputs count from 0")
    cases = []
    for output, (text, place) in enumerate(instance.arguments):
        if on_ip:
            condition = parse_expression(arguments.unquote(text), place, context.addresses)
        else:
            condition = parse_pattern(text, place)
        cases.append(chain.Case(condition, output, place))
    return chain.Branch(tuple(cases), needs_ip=on_ip)


def _filter(context: Context) -> Behaviour:
    cases = []
    # CACHING is no rule, but an option of FastClick that changes no verdict.
    rules, _ = arguments.take_keywords(context.instance.arguments, ["CACHING"])
    for text, place in rules:
        action, expression = arguments.first_word(arguments.unquote(text).replace("(", " (", 1))
        if action in ("deny", "drop"):
            output = None
        elif action == "allow" or values.integer(action) is not None:
            output = context.output("0" if action == "allow" else action, place)
        else:
            remedy = "start a rule with allow, deny, drop or an output number"
            raise ChainfoldError(place, f"{quoted(action)} is not a filter action", remedy)
        cases.append(
            chain.Case(parse_expression(expression, place, context.addresses), output, place)
        )
    return chain.Branch(tuple(cases), needs_ip=True)


def _routes(context: Context) -> Behaviour:
    routes, addresses = [], context.addresses
    for text, place in context.instance.arguments:
        words = arguments.words(text)
        if len(words) not in (2, 3):
            raise ChainfoldError(
                place, f"{quoted(text)} is not a route", "write PREFIX [GATEWAY] OUTPUT"
            )
        address, mask = arguments.convert(words[0], place, addresses.prefix_or_host, "a prefix")
        if (hosts := mask ^ values.ALL_ONES) & (hosts + 1):
            raise ChainfoldError(place, f"{quoted(words[0])} has gaps in its mask", "give a prefix")
        gateway = 0
        if len(words) == 3 and words[1] != "-":
            gateway = arguments.convert(words[1], place, addresses.ip, "a gateway's address")
        routes.append(
            chain.Route(address & mask, mask, gateway, context.output(words[-1], place), place)
        )
    if context.instance.kind == "LookupIPRouteMP":  # In it, the later of two equal prefixes wins.
        routes.reverse()
    return chain.Routes(tuple(routes))


def _get_address(context: Context) -> Behaviour:
    given = context.keywords("OFFSET", "IP")
    if "IP" in given:
        return chain.GetAddress("ip", given.get("IP", {"src": 12, "dst": 16}.get, "src or dst"))
    return chain.GetAddress("data", given.get("OFFSET", values.integer, "an offset"))


def _set_address(context: Context) -> Behaviour:
    return chain.SetAddress(
        context.keywords("IPADDR").get("IPADDR", context.addresses.ip, "an address")
    )


def _decrement(context: Context) -> Behaviour:
    given = context.keywords(others="ACTIVE MULTICAST")
    if not given.flag("ACTIVE", True):
        return chain.Forward()
    return chain.DecrementTTL(given.flag("MULTICAST", True))


def _gateway(context: Context) -> Behaviour:
    given = context.keywords("MYADDR OTHERADDRS")
    others = address_list(context, given, "OTHERADDRS")
    return chain.Gateway((given.get("MYADDR", context.addresses.ip, "an address"), *others))


def _check_length(context: Context) -> Behaviour:
    mtu = context.keywords("LENGTH").get(
        "LENGTH", values.integer_in(MIN_MTU, 2**32), f"at least {MIN_MTU}"
    )
    return chain.Fragment(mtu, honors_df=False, cuts=False)


def _fragmenter(context: Context) -> Behaviour:
    given = context.keywords("MTU HONOR_DF VERBOSE", "HEADROOM")
    mtu = given.get("MTU", values.integer_in(MIN_MTU, 2**32), f"a size of at least {MIN_MTU}")
    return chain.Fragment(mtu, given.flag("HONOR_DF", True))


CLASSES: dict[str, ElementClass] = {
    **devices.CLASSES,
    **each("Strip Unstrip", ElementClass(_strip)),
    "MarkIPHeader": ElementClass(_mark),
    "EtherEncap": ElementClass(_encapsulate),
    **each("Classifier IPClassifier", ElementClass(_classifier, outputs=(0, MANY))),
    "IPFilter": ElementClass(_filter, outputs=(0, MANY)),
    **each(
        "RadixIPLookup DirectIPLookup RangeIPLookup LinearIPLookup StaticIPLookup SortedIPLookup "
        "LookupIPRouteMP",
        ElementClass(_routes, outputs=(0, MANY)),
    ),
    "GetIPAddress": ElementClass(_get_address),
    "SetIPAddress": ElementClass(_set_address),
    "DropBroadcasts": ElementClass(without_arguments(chain.DropBroadcasts()), outputs=(1, 2)),
    "DecIPTTL": ElementClass(_decrement, outputs=(1, 2)),
    "IPGWOptions": ElementClass(_gateway, outputs=(1, 2)),
    "IPFragmenter": ElementClass(_fragmenter, outputs=(1, 2)),
    **each(
        "IPRewriter TCPRewriter UDPRewriter ICMPPingRewriter IPAddrRewriter",
        ElementClass(configure_rewriter, inputs=MANY, outputs=(0, MANY)),
    ),
    "ICMPRewriter": ElementClass(configure_error_rewriter, outputs=(1, MANY)),
    "CheckLength": ElementClass(_check_length, outputs=(1, 2)),
    **operations.CLASSES,
    **queues.CLASSES,
    "Counter": ElementClass(_counter),
    **each(
        "AverageCounter SetCycleCount CycleCountAccum SetTimestamp Print IPPrint "
        "ARPPrint Null Align",
        ElementClass(lambda _: chain.Forward()),
    ),
    **each("Discard ToHostSniffers", ElementClass(lambda _: chain.Discard(), outputs=(0, 0))),
    "Idle": ElementClass(lambda _: chain.Discard(), inputs=MANY, outputs=(0, MANY)),
    **each("DriverManager Script", ElementClass(_script, inputs=0, outputs=(0, 0))),
    **each(
        "AddressInfo IPRewriterPatterns RoundRobinIPMapper SourceIPHashMapper ScheduleInfo "
        "AlignmentInfo StaticThreadSched ControlSocket ChatterSocket DPDKInfo",
        ElementClass(lambda _: chain.Discard(), inputs=0, outputs=(0, 0)),
    ),
}
CLASSES |= variants_of(CLASSES)
