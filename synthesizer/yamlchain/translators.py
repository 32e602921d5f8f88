"""The `napt` and `load_balancer` functions: one IPRewriter each, in a bump in the wire."""

from chainfold.synthesizer.errors import ChainfoldError
from chainfold.synthesizer.yamlchain import values
from chainfold.synthesizer.yamlchain.building import Function, Request, Sketch
from chainfold.synthesizer.yamlchain.document import Node

_PORTS = 1024, 65535
_LIMITS = {
    "tcp_timeout": "TCP_TIMEOUT",
    "udp_timeout": "UDP_TIMEOUT",
    "capacity": "MAPPING_CAPACITY",
}


def build_napt(request: Request) -> Function:
    settings, sketch = request.settings, Sketch(request)
    public = values.address(settings["address"])
    low, high = values.port_range(settings["ports"]) if "ports" in settings else _PORTS
    forwards = settings.each("forwards")
    _check_forwards(forwards, low, high)
    specs = [f"pattern {public} {low}-{high} - - 0 1", "drop"]
    specs += [f"pattern {_towards(forward['to'])} 1 0" for forward in forwards]
    _rewriter(sketch, settings, specs, "inside", "outside")
    sketch.bump("inside", "outside", "flows")
    if forwards:
        tests = [f"dst host {public} and {_service(forward)}" for forward in forwards]
        sketch.add(f"forwards :: IPClassifier({', '.join(tests)}, -)", settings["forwards"])
        for number in range(len(forwards)):
            sketch.add(f"forwards [{number}] -> [{number + 2}] flows")
        sketch.add(f"forwards [{len(forwards)}] -> [1] flows")
    sketch.bump("outside", "inside", "forwards" if forwards else "[1] flows")
    return sketch.finish()


def build_load_balancer(request: Request) -> Function:
    settings, sketch = request.settings, Sketch(request)
    service = values.address(settings["address"])
    clients, servers = "inside", "outside"
    if settings.text_of("clients") == "outside":
        clients, servers = servers, clients
    patterns = []
    for backend in settings.each("backends"):
        if values.endpoint(backend).port and "port" not in settings:
            cause = "a back end has a port, but the service has none"
            raise ChainfoldError(backend.place, cause, "give the load balancer a 'port'")
        patterns.append(f"{_towards(backend)} 0 1")
    sketch.add(f"backends :: RoundRobinIPMapper({', '.join(patterns)})", settings["backends"])
    _rewriter(sketch, settings, ["backends", "pass 1"], clients, servers)
    rules = f"0 dst host {service} and {_service(settings)}, deny dst host {service}, 1 all"
    sketch.add(f"service :: IPFilter({rules}) => flows, to@{servers}", settings["address"])
    sketch.bump(clients, servers, "service")
    sketch.bump(servers, clients, "[1] flows")
    return sketch.finish()


def _rewriter(sketch: Sketch, settings: Node, specs: list[str], near: str, far: str) -> None:
    """Declare `flows`, whose output 0 leads to `far` and output 1 to `near`."""
    limits = [f"{word} {settings[key].text}" for key, word in _LIMITS.items() if key in settings]
    sketch.device("inside")
    sketch.device("outside")
    sketch.add(f"flows :: IPRewriter({', '.join(specs + limits)}) => to@{far}, to@{near}")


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
