"""Lowers a chain's elements to primitives, and joins its functions into one graph.

An element is lowered once for each input and layout that packets can reach it with. Whatever the
primitives cannot express faithfully is refused here, with the element's line.
"""

from dataclasses import replace

from chainfold.synthesizer.ir import graph
from chainfold.synthesizer.ir.actions import Action, ActionType
from chainfold.synthesizer.ir.graph import DROP, Call, Graph, Test
from chainfold.synthesizer.model import chain, fields
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.fields import DEPTH, ETHERNET_BYTES, LINK_DST, NEXT_HOP, OUTER_DST
from chainfold.synthesizer.model.match import Rule, between, equal, masked
from chainfold.synthesizer.passes.lower.builder import Builder, Site
from chainfold.synthesizer.passes.lower.nat import lower_translator
from chainfold.synthesizer.passes.lower.operations import lower_operation
from chainfold.synthesizer.passes.lower.predicates import FrameLayout, lower_cases

MAX_OFFSET = 34  # No frame that reaches an IP element is shorter.
_NEEDS_IP = chain.DecrementTTL | chain.Gateway | chain.Translator


def lower(source: Chain) -> Graph:
    """Lower a chain that meets `check_chain`. The graph treats each packet as the elements do."""
    builder = Builder(source)
    entries = {source.ports.index(port): builder.entry(port) for port in source.entries}
    while builder.waiting:
        index, at, layout = builder.waiting.pop()
        element = source.elements[at.element]
        builder.nodes[index] = Test((), _Element(builder, element, layout).lower(at.number))
    nodes, places = tuple(builder.nodes), tuple(builder.places)
    return Graph(nodes, places, entries, tuple(builder.mtus), tuple(builder.warnings))


class _Element(Site):
    def lower(self, number: int) -> int:
        behaviour, layout = self.element.behaviour, self.layout
        fragments = isinstance(behaviour, chain.Fragment) and behaviour.cuts
        if fragments or isinstance(behaviour, _NEEDS_IP):
            self.need_ip()
        match behaviour:
            case chain.Receive():
                return self._receive(behaviour)
            case chain.Forward() | chain.Discard():
                return self.out(0)
            case chain.Send():
                return self._send(behaviour.device)
            case chain.DropBroadcasts():
                group = masked(LINK_DST, fields.GROUP_BIT, fields.GROUP_BIT)
                return self.when([group], self.out(1), self.out(0))
            case chain.Shift():
                offset = layout.offset + behaviour.count
                if not 0 <= offset <= MAX_OFFSET:
                    remedy = f"keep it within the frame's first {MAX_OFFSET} bytes"
                    raise self.refuse(f"moves the start of data to byte {offset}", remedy)
                return self.out(0, replace(layout, offset=offset))
            case chain.MarkIP():
                self.need_ip_at(behaviour.offset)
                return self.if_ipv4(self.out(0, replace(layout, marked=True)))
            case chain.Encapsulate():
                return self._encapsulate(behaviour)
            case chain.Branch():
                if behaviour.needs_ip:
                    self.need_ip()
                cases = [
                    (condition, self.out(output), None if place == chain.NO_LINE else place)
                    for condition, output, place in behaviour.cases
                ]
                return lower_cases(cases, DROP, layout, self.add)
            case chain.Routes():
                return self._routes(behaviour)
            case chain.GetAddress():
                return self._get_address(behaviour)
            case chain.SetAddress():
                return self.write(NEXT_HOP, behaviour.address, self.out(0))
            case chain.DecrementTTL():
                first = self.add(graph.Decrement(self.out(0)))
                if self.out(1) != DROP:
                    first = self.when([between(fields.TTL, 0, 1)], self.out(1), first)
                multicast = masked(fields.DST, 0xE0000000, 0xF0000000)
                return first if behaviour.multicast else self.when([multicast], self.out(0), first)
            case chain.Gateway():
                if self.out(1) == DROP:
                    return self.add(graph.FillOptions(behaviour.addresses, self.out(0)))
                fill = Action(ActionType.IP_OPTIONS, behaviour.addresses)
                outputs = self.out(0), self.out(1)
                return self.when([equal(fields.IHL, 5)], outputs[0], self.add(Call(fill, outputs)))
            case chain.Fragment():
                return self._fragment(behaviour)
            case chain.Translator():
                return lower_translator(self, behaviour, number)
            case _:
                return lower_operation(self, behaviour, number)

    def _receive(self, device: chain.Receive) -> int:
        onward = self.unpainted(self.out(0, FrameLayout(marked=device.marks_ip)))
        onward = self.write(NEXT_HOP, fields.DST if device.marks_ip else 0, onward)
        onward = self.write(LINK_DST, OUTER_DST if device.notes_broadcasts else 0, onward)
        return self.if_ipv4(onward) if device.marks_ip else onward

    def _send(self, device: str) -> int:
        if self.layout.offset:
            raise self.refuse("can get packets without their Ethernet header", "add an EtherEncap")
        source = self.builder.chain
        name = chain.device_name(self.element.name, device)
        if name not in source.links:
            return self.add(graph.Exit(source.ports.index(name)))
        onward = source.inputs_after(self.element)
        return self.builder.node_for(onward[0], FrameLayout()) if onward else DROP

    def _encapsulate(self, header: chain.Encapsulate) -> int:
        if self.layout.offset != ETHERNET_BYTES:
            data = header.destination.to_bytes(6) + header.source.to_bytes(6)
            data += header.ethertype.to_bytes(2)
            onward = self.write(LINK_DST, 0, self.out(0, FrameLayout()))
            splice = Call(Action(ActionType.REPLACE_HEADER, (self.layout.offset, *data)), (onward,))
            return self.write(OUTER_DST, 0, self.add(splice))
        ipv4 = header.ethertype == fields.IPV4
        onward = self.out(0, FrameLayout(marked=self.layout.marked and ipv4))
        onward = self.write(fields.ETH_DST, header.destination, self.write(OUTER_DST, 0, onward))
        onward = self.write(fields.ETH_SRC, header.source, onward)
        if ipv4:  # A frame that is not IPv4 is never labelled so.
            return self.when([equal(fields.ETH_TYPE, fields.IPV4)], onward, DROP)
        onward = self.write(DEPTH, fields.NOT_IP, onward)
        return self.write(fields.ETH_TYPE, header.ethertype, onward)

    def _routes(self, table: chain.Routes) -> int:
        targets: dict[tuple[int, int], int] = {}
        rules = []
        for address, mask, gateway, output, place in sorted(table.routes, key=lambda r: -r.mask):
            if (gateway, output) not in targets:
                onward = self.out(output)
                if gateway:
                    onward = self.write(NEXT_HOP, gateway, onward)
                targets[gateway, output] = onward
            match = (masked(NEXT_HOP, address, mask),) if mask else ()
            rules.append(Rule(match, targets[gateway, output], place))
        return self.add(Test(tuple(rules), DROP))

    def _get_address(self, get: chain.GetAddress) -> int:
        if get.base == "ip":
            self.need_ip()
        offset = get.offset + (ETHERNET_BYTES if get.base == "ip" else self.layout.offset)
        source = next((f for f in (fields.SRC, fields.DST) if f.start == 8 * offset), None)
        if source is None:
            remedy = "after Strip(14), the source is at 12 and the destination at 16"
            raise self.refuse(f"reads byte {offset} of the frame, where no address starts", remedy)
        onward = self.write(NEXT_HOP, source, self.out(0))
        return onward if self.layout.marked else self.if_ipv4(onward)

    def _fragment(self, fragmenter: chain.Fragment) -> int:
        longest = fragmenter.mtu + (ETHERNET_BYTES if fragmenter.cuts else self.layout.offset)
        if longest >= fields.LENGTH.full:
            return self.out(0)
        self.builder.mtus.append(longest - ETHERNET_BYTES)
        cut = (
            self.add(graph.FragmentTo(fragmenter.mtu, self.out(0)))
            if fragmenter.cuts
            else self.out(1)
        )
        if fragmenter.honors_df:
            cut = self.when([masked(fields.IP_FLAGS, 1, 1)], self.out(1), cut)
        return self.when([between(fields.LENGTH, longest + 1)], cut, self.out(0))
