"""Recognises functions that have only been renamed, so that two chains can be compared port by port."""

from dataclasses import replace

from chainfold.synthesizer.model.chain import Branch, Case, Chain, Input, find_renames
from chainfold.synthesizer.model.expressions import InSet
from chainfold.synthesizer.model.nat_history import carrier_nats, with_carrier_nats
from chainfold.synthesizer.model.operations import LiveRoutes, Related


def renames(old: Chain, new: Chain) -> dict[str, str]:
    """The new name of each renamed function, which is known by the kinds of its elements."""
    return find_renames(_kinds(old), _kinds(new))


def _kinds(chain: Chain) -> dict[str, set[str]]:
    """The kinds of each function's elements."""
    found: dict[str, set[str]] = {}
    for element in chain.elements.values():
        found.setdefault(element.function, set()).add(element.kind)
    return found


def renamed(chain: Chain, names: dict[str, str]) -> Chain:
    """`chain` with its elements, wires and ports renamed. A diff reads no assertions or lab hosts."""

    def new(name: str, separator: str) -> str:
        function, _, rest = name.partition(separator)
        return f"{names[function]}{separator}{rest}" if function in names else name

    def ports(devices: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(new(device, ".") for device in devices)

    def with_new_hint(case: Case) -> Case:
        if isinstance(test := case.condition, InSet) and "/" in test.name:
            return case._replace(condition=replace(test, name=new(test.name, "/")))
        return case

    if not names:
        return chain
    nats = [nat for nat in carrier_nats(chain) if nat.name in names]
    chain = with_carrier_nats(chain, {nat: replace(nat, name=names[nat.name]) for nat in nats})
    live = {router.name: names.get(router.name, router.name) for router in chain.live_routers}
    elements = {}
    for element in chain.elements.values():
        does, name = element.behaviour, new(element.name, "/")
        if isinstance(does, Related):
            does = replace(does, rewriter=new(does.rewriter, "/"))
        elif isinstance(does, LiveRoutes):
            does = replace(does, router=live[does.router])
        elif isinstance(does, Branch) and element.function in live:
            does = replace(does, cases=tuple(map(with_new_hint, does.cases)))
        outputs = tuple(Input(new(to.element, "/"), to.number) for to in element.outputs)
        elements[name] = replace(element, name=name, behaviour=does, outputs=outputs)
    return replace(
        chain,
        elements=elements,
        receivers={new(device, "."): new(name, "/") for device, name in chain.receivers.items()},
        links={new(one, "."): new(other, ".") for one, other in chain.links.items()},
        ports=ports(chain.ports),
        entries=ports(chain.entries),
        exits=ports(chain.exits),
        ipv6=tuple((new(port, "."), to and new(to, ".")) for port, to in chain.ipv6),
        live_routers=tuple(
            router._replace(name=live[router.name]) for router in chain.live_routers
        ),
    )
