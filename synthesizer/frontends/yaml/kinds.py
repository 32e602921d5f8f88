"""The kinds of function. A new one needs a builder here, and an entry in the schema's `function`."""

from collections.abc import Callable

from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.click.function import read_function
from chainfold.synthesizer.frontends.click.queues import PACING_VARIABLE
from chainfold.synthesizer.frontends.wiring import find_devices
from chainfold.synthesizer.frontends.yaml.building import Function, Request
from chainfold.synthesizer.frontends.yaml.carrier_nat import build_carrier_nat
from chainfold.synthesizer.frontends.yaml.firewall import build_firewall
from chainfold.synthesizer.frontends.yaml.opaque import build_opaque
from chainfold.synthesizer.frontends.yaml.router import build_router
from chainfold.synthesizer.frontends.yaml.translators import build_load_balancer, build_napt


def _build_click(request: Request) -> Function:
    settings = request.settings
    path = request.path(settings["file"])
    defines = {key.text: value.text for key, value in settings.pairs("defines")}
    if "pacing" in settings:
        defines[PACING_VARIABLE] = settings["pacing"].text
    text = read_text(path, settings["file"].place)
    elements = read_function(request.name, text, str(path), {**defines, **request.defines})
    for node in settings.each("inside") + settings.each("outside"):
        find_devices(elements).named(request.name, node.text, node.place)
    inside, outside = (settings.text_of(side) or side for side in ("inside", "outside"))
    return Function(elements, inside, outside)


KINDS: dict[str, Callable[[Request], Function]] = {
    "firewall": build_firewall,
    "router": build_router,
    "napt": build_napt,
    "carrier_nat": build_carrier_nat,
    "load_balancer": build_load_balancer,
    "click": _build_click,
    "opaque": build_opaque,
}
