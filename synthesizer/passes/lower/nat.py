"""Lowers the translators. One of flows becomes a lookup, which can fold; the others call an action."""

from chainfold.synthesizer.ir.actions import Action, ActionType
from chainfold.synthesizer.ir.graph import DROP, Call, FlowLookup, Test
from chainfold.synthesizer.model import operations as ops
from chainfold.synthesizer.model.chain import Translator
from chainfold.synthesizer.model.fields import DEPTH, DST, FIRST, NEXT_HOP, PROTO, SRC
from chainfold.synthesizer.model.match import Rule, between, equal
from chainfold.synthesizer.passes.lower.builder import Site, icmp_type


def lower_translator(site: Site, settings: Translator, number: int) -> int:
    if settings.maps != "flows":
        return _ping_or_address_nat(site, settings, number)
    spec, outputs = settings.specs[number], tuple(map(site.out, range(settings.output_count)))
    state = site.add(FlowLookup(site.table(site.element.name), spec, outputs))
    # These rules have no source line, so that a filter's rule that they merge into keeps its own.
    rules = (Rule((between(DEPTH, FIRST + 8), equal(PROTO, p)), state) for p in settings.protocols)
    return site.add(Test(tuple(rules), outputs[spec] if isinstance(spec, int) else DROP))


def _ping_or_address_nat(site: Site, settings: Translator, number: int) -> int:
    """The call has the element's outputs twice, the second time for packets whose destination
    annotation is then set. Its last output is for packets that pass untranslated."""
    spec, table = settings.specs[number], site.table(site.element.name)
    patterns, count = settings.patterns, settings.output_count
    plain = [site.out(n) for n in range(count)]
    noted = [site.write(NEXT_HOP, DST, n) for n in plain] if settings.sets_annotation else plain
    passed = plain[spec] if isinstance(spec, int) else DROP
    own = spec if isinstance(spec, tuple) else ()
    words = [sum(len(s) for s in settings.specs[:number] if isinstance(s, tuple)), len(own)]
    taken, redirected = {2 * count}, set()  # Outputs: in use, and with a new destination.
    for pattern in patterns:
        forward = pattern.forward_output + (count if settings.maps == "pings" else 0)
        reply = pattern.reply_output + count
        words += [forward, reply]
        taken |= {forward, reply}
        if pattern.dst is not None:
            redirected.add(forward)
        if pattern.src is not None:
            redirected.add(reply)
    # An output that no packet takes must not be explored: its annotation would seem stale.
    outputs = tuple(to if n in taken else DROP for n, to in enumerate((*plain, *noted, passed)))
    op = ActionType.PING_NAT if settings.maps == "pings" else ActionType.ADDRESS_NAT
    action = Action(op, tuple(words), table.name, tuple((table, p) for p in patterns))
    keeps = dict.fromkeys(taken - redirected, (DST,)) | {2 * count: (SRC, DST)}
    node = site.add(Call(action, outputs, keeps))
    if settings.maps != "pings":
        return node
    return site.first([(icmp_type(echo, 6), node) for echo in (0, 8)], passed)


def lower_error_rewriter(site: Site, does: ops.RewriteErrors) -> int:
    """The call has the element's outputs twice, the second time for a changed destination."""
    function, count = site.element.function, len(site.element.outputs)
    patterns, words = [], []
    for name, offset in does.rewriters:
        table = site.table(f"{function}/{name}")
        if table.settings.maps == "addresses":
            remedy = "name rewriters of flows or pings"
            raise site.refuse(f"names '{name}', which maps addresses", remedy)
        for pattern in table.settings.patterns:
            patterns.append((table, pattern))
            ends = pattern.forward_output, pattern.reply_output
            words += [0 if offset is None else offset + end for end in ends]
    if max(words, default=0) >= count:
        raise site.refuse(f"needs output {max(words)}", "connect it, to Discard if it should drop")
    plain = [site.out(n) for n in range(count)]
    noted = [site.write(NEXT_HOP, DST, node) for node in plain] if does.sets_annotation else plain
    action = Action(ActionType.ERROR_NAT, tuple(words), patterns=tuple(patterns))
    node = site.add(Call(action, (*plain, *noted), dict.fromkeys(range(count), (SRC, DST))))
    return site.first([(icmp_type(kind, 28), node) for kind in ops.ERROR_TYPES], DROP)
