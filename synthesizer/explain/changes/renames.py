"""Recognises functions that have only been renamed, so that two chains can be compared port by port."""

from dataclasses import replace

from chainfold.synthesizer.model.chain import Chain, Input, find_renames
from chainfold.synthesizer.model.nat_history import carrier_nats, with_carrier_nats
from chainfold.synthesizer.model.operations import Related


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

    if not names:
        return chain
    nats = [nat for nat in carrier_nats(chain) if nat.name in names]
    chain = with_carrier_nats(chain, {nat: replace(nat, name=names[nat.name]) for nat in nats})
    elements = {}
    for element in chain.elements.values():
        does, name = element.behaviour, new(element.name, "/")
        if isinstance(does, Related):
            does = replace(does, rewriter=new(does.rewriter, "/"))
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
    )
