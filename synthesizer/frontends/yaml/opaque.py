"""The `opaque` function: two wires, each from a neighbour to a port that faces the function."""

import re
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.yaml.building import Function, Request, Sketch
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.opaque import INNER, OUTER, Opaque, Ring, StandIn

_NUMBERS = ("threshold", "timeout_us", "stall_ms", "growth")
_INTERFACE = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,14}")


def build_opaque(request: Request) -> Function:
    settings, sketch = request.settings, Sketch(request)
    for link, port in ("inside", INNER), ("outside", OUTER):
        sketch.device(link)
        sketch.device(port)
        sketch.add(f"from@{link} -> to@{port}; from@{port} -> to@{link}")
    ring = _ring(settings) if "worker" in settings else None
    file = settings.members.get("patterns" if ring else "click")
    stand_in = StandIn(request.path(file), file.place) if file else None
    opaque = Opaque(request.name, settings.place, ring, stand_in, _interfaces(settings))
    return sketch.finish()._replace(opaque=opaque)


def _ring(settings: Node) -> Ring:
    for key in "click", "inside", "outside":
        if key in settings:
            cause = (
                f"'{key}' is for a function on switch ports, and 'worker' puts this one on a ring"
            )
            raise ChainfoldError(settings[key].place, cause, "keep one of them")
    numbers = {key: int(settings[key].text) for key in _NUMBERS if key in settings}
    ring = Ring(settings["worker"].text, settings.text_of("fail") == "open", **numbers)
    if ring.timeout_us >= 1000 * ring.stall_ms:
        cause = f"a frame may wait {ring.timeout_us:,} us, but after {ring.stall_ms} ms the worker counts as stalled"
        raise ChainfoldError(settings["stall_ms"].place, cause, "raise it, or lower 'timeout_us'")
    return ring


def _interfaces(settings: Node) -> tuple[str, str]:
    inside, outside = settings.text_of("inside") or "eth0", settings.text_of("outside") or "eth1"
    for side, name in ("inside", inside), ("outside", outside):
        if side in settings and (
            not _INTERFACE.fullmatch(name) or name == "lo" or inside == outside
        ):
            cause = f"'{side}' needs a name that an interface of its own can have"
            raise ChainfoldError(settings[side].place, cause, "write it like eth0")
    return inside, outside


def with_opaque(chain: Chain, functions: list[Opaque]) -> Chain:
    """Puts the opaque functions' ports last but for the twins', and the rings' last of all, so that no
    other port's number moves."""
    workers: dict[str, Opaque] = {}
    for function in functions:
        if function.ring and workers.setdefault(function.ring.worker, function) != function:
            cause = f"{workers[function.ring.worker].name} already has the worker '{function.ring.worker}'"
            raise ChainfoldError(function.place, cause, "give each function a worker of its own")
    ranks = {port: 3 if function.ring else 1 for function in functions for port in function.ports}
    ranks |= dict.fromkeys(chain.twin_ports, 2)
    ports, entries, exits = (
        tuple(sorted(names, key=lambda port: ranks.get(port, 0)))
        for names in (chain.ports, chain.entries, chain.exits)
    )
    if entries[0] in ranks:
        remedy = "leave a receiving device out of the links"
        place = chain.elements[chain.receivers[entries[0]]].place
        raise ChainfoldError(
            functions[0].place if functions else place, "no traffic enters this chain", remedy
        )
    return replace(chain, ports=ports, entries=entries, exits=exits, opaque=tuple(functions))
