"""The `napt` and `load_balancer` functions, each a bump in the wire around an IPRewriter.

The IPRewriter translates TCP and UDP. On each side, a `Related` element before it takes what else
belongs to its flows, such as ICMP errors and later fragments.
"""

from dataclasses import replace
from ipaddress import IPv4Address

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.yaml import nat_order, values
from chainfold.synthesizer.frontends.yaml.building import Function, Request, Sketch
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.chain import Translator
from chainfold.synthesizer.model.operations import Related

_PORTS = 1024, 65535
_HOST_SHARE = 50  # Percent. The most that still leaves the other hosts as much as one takes.
_LIMITS = {
    "tcp_timeout": "TCP_TIMEOUT",
    "udp_timeout": "UDP_TIMEOUT",
    "capacity": "MAPPING_CAPACITY",
}
_PING = "icmp type echo and ip unfrag"


class _Translator(Sketch):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.address: IPv4Address = values.address(request.settings["address"])
        self._related: dict[str, Related] = {}
        self.device("inside")
        self.device("outside")

    def rewriter(self, name: str, specs: list[str]) -> None:
        settings = self._request.settings
        limits = [
            f"{word} {settings[key].text}" for key, word in _LIMITS.items() if key in settings
        ]
        self.add(f"{name} :: IPRewriter({', '.join(specs + limits)})")

    def related(
        self, name: str, side: str, rewriter: str, output: int, pings: bool = False
    ) -> None:
        """Declare the element for packets from `side` whose flows leave `rewriter` by `output`."""
        self.add(f"{name} :: Idle")  # A placeholder, which `finish` replaces.
        table = f"{self._request.name}/{rewriter}"
        self._related[name] = Related(table, output, int(self.address), side == "outside", pings)

    def answer_pings(self, side: str) -> None:
        """Declare `ping@SIDE`, which sends the answer back to that side."""
        self.add(
            f"ping@{side} :: DropBroadcasts -> answer@{side} :: ICMPPingResponder"
            f" -> back@{side} :: EtherMirror -> to@{side}"
        )

    def function(self, host_share: int = 100) -> Function:
        elements = self.finish().elements
        for name, element in elements.items():
            if isinstance(element.behaviour, Translator):  # Click's IPRewriter has no such setting.
                limited = replace(element.behaviour, host_share=host_share)
                elements[name] = replace(element, behaviour=limited)
        for name, does in self._related.items():
            full = f"{self._request.name}/{name}"
            elements[full] = replace(elements[full], kind="RelatedPackets", behaviour=does)
        return Function(elements)


def build_napt(request: Request) -> Function:
    settings, sketch = request.settings, _Translator(request)
    public = sketch.address
    low, high = values.port_range(settings["ports"]) if "ports" in settings else _PORTS
    forwards = settings.each("forwards")
    _check_forwards(forwards, low, high)
    specs = [f"pattern {public} {low}-{high} - - 0 1", "drop"]
    specs += [f"pattern {_towards(forward['to'])} 1 0" for forward in forwards]
    sketch.rewriter("flows", specs)
    for output, side in enumerate(("inside", "outside")):
        sketch.related(f"related@{side}", side, "flows", output, pings=True)
        sketch.answer_pings(side)

    # Only a hairpin that has been translated goes from the public address to itself.
    own = f"dst host {public}"
    rules = f"deny src host {public} and {own}, 0 {own} and {_PING}, 1 {own}, 2 all"
    onward = "ping@inside, turning :: Paint(1), related@inside; turning -> related@inside"
    sketch.add(f"outbound :: IPFilter({rules}) => {onward}", settings["address"])
    # Paint is settled when compiling, so no other packet is tested again after its lookup.
    sketch.add("leaving :: PaintSwitch")
    sketch.add("related@inside => leaving, unrelated :: Discard, flows")
    # A hairpin is translated going out and then coming in, so each end sees the other's public port.
    sketch.add("flows => leaving, to@inside")
    sketch.add("leaving => to@outside, hairpin :: EtherMirror; hairpin -> related@outside")
    sketch.bump("inside", "outside", "outbound")

    rules = f"deny src host {public} and {own}, 0 {own} and {_PING}, 1 {own}"
    sketch.add(
        f"inbound :: IPFilter({rules}) => ping@outside, related@outside", settings["address"]
    )
    if forwards:
        tests = ", ".join(map(_service, forwards))
        sketch.add(f"forwards :: IPClassifier({tests}, -)", settings["forwards"])
        for number in range(len(forwards)):
            sketch.add(f"forwards [{number}] -> [{number + 2}] flows")
        sketch.add(f"forwards [{len(forwards)}] -> [1] flows")
    sketch.add(
        f"related@outside => to@inside, unrelated, {'forwards' if forwards else '[1] flows'}"
    )
    sketch.bump("outside", "inside", "inbound")
    function = sketch.function(values.number(settings, "host_share", _HOST_SHARE))
    lost = nat_order.lost_replies(request, (int(public), int(public)), settings["address"].place)
    return function._replace(warnings=tuple(lost))


def build_load_balancer(request: Request) -> Function:
    settings, sketch = request.settings, _Translator(request)
    clients, servers = "inside", "outside"
    if settings.text_of("clients") == "outside":
        clients, servers = servers, clients
    for backend in settings.each("backends"):
        if values.endpoint(backend).port and "port" not in settings:
            cause = "a back end has a port, but the service has none"
            raise ChainfoldError(backend.place, cause, "give the load balancer a 'port'")
    sketch.add("unrelated :: Discard")
    sketch.answer_pings(clients)
    sketch.answer_pings(servers)
    _balance_hairpins(sketch, settings, servers)
    _balance(sketch, settings, clients, servers)
    return sketch.function()


def _balance(sketch: _Translator, settings: Node, clients: str, servers: str) -> None:
    backends, own = settings.each("backends"), f"dst host {sketch.address}"
    patterns = ", ".join(f"{_towards(backend)} 0 1" for backend in backends)
    sketch.add(f"backends :: RoundRobinIPMapper({patterns})", settings["backends"])
    sketch.rewriter("flows", ["backends", "pass 2"])
    sketch.related(f"related@{clients}", clients, "flows", 0)
    sketch.related(f"related@{servers}", servers, "flows", 1)
    sketch.add(f"flows => to@{servers}, to@{clients}, [1] related@{servers}")

    rules = f"0 {own} and {_PING}, 1 {own}, 2 all"
    if clients == "inside":
        # Replies to the service's own address are taken for hairpins. If a flow could come from that
        # address, every reply from a NAPT further out would have to be tested for it.
        rules = f"deny src host {sketch.address} and (tcp or udp), {rules}"
    onward = f"ping@{clients}, related@{clients}, to@{servers}"
    sketch.add(f"requests :: IPFilter({rules}) => {onward}", settings["address"])
    sketch.add(f"service :: IPFilter(allow {_service(settings)}) -> flows", settings["address"])
    sketch.add(f"related@{clients} => to@{servers}, unrelated, service")
    sketch.bump(clients, servers, "requests")

    sources = dict.fromkeys(f"src host {values.endpoint(backend).address}" for backend in backends)
    rules = f"0 {own} and {_PING}, 1 {own}, 2 icmp or {' or '.join(sources)}, 3 all"
    onward = f"ping@{servers}, related@hairpins, related@{servers}, to@{clients}"
    sketch.add(f"replies :: IPFilter({rules}) => {onward}", settings["backends"])
    sketch.add(f"related@{servers} => to@{clients}, to@{clients}, [1] flows")
    sketch.bump(servers, clients, "replies")


def _balance_hairpins(sketch: _Translator, settings: Node, servers: str) -> None:
    """Gives a caller on the back ends' side the service's address as its source, so that replies
    come back through the balancer."""
    source = f"{sketch.address} {_PORTS[0]}-{_PORTS[1]}"
    endpoints = map(values.endpoint, settings.each("backends"))
    patterns = ", ".join(f"{source} {address} {port or '-'} 0 0" for address, port in endpoints)
    sketch.add(f"neighbours :: RoundRobinIPMapper({patterns})", settings["backends"])
    sketch.rewriter("hairpins", ["neighbours", "drop"])
    sketch.related("related@hairpins", servers, "hairpins", 0)
    sketch.add(f"calls :: IPClassifier({_service(settings)}, -)", settings["address"])
    sketch.add(f"calls => hairpins, [1] hairpins; hairpins -> back@{servers}")
    sketch.add(f"related@hairpins => back@{servers}, unrelated, calls")


def _towards(node: Node) -> str:
    address, port = values.endpoint(node)
    return f"- - {address} {port or '-'}"


def _service(node: Node) -> str:
    """The test for a `protocol` and a `port`, either of which may be left out."""
    protocol = node.text_of("protocol")
    if "port" in node:
        return f"{protocol or ''} dst port {node['port'].text}"
    return protocol or "(tcp or udp)"


def _check_forwards(forwards: list[Node], low: int, high: int) -> None:
    taken: dict[tuple[str, int], Node] = {}
    for forward in forwards:
        port = int(forward["port"].text)
        if low <= port <= high:
            cause = f"port {port} is forwarded, but the NAPT hands out {low}-{high}"
            raise ChainfoldError(forward.place, cause, "give 'ports' a range without it")
        for protocol in [forward["protocol"].text] if "protocol" in forward else ["tcp", "udp"]:
            if first := taken.get((protocol, port)):
                cause = f"{protocol} port {port} is already forwarded on line {first.place.line}"
                raise ChainfoldError(forward.place, cause, "keep one of them")
            taken[protocol, port] = forward
