"""Recognises functions that have only been renamed, so that two chains can be compared port by port."""

from dataclasses import replace

from chainfold.synthesizer.model.chain import Chain, Input
from chainfold.synthesizer.model.nat_history import carrier_nats, with_carrier_nats
from chainfold.synthesizer.model.operations import Related


def renames(old: Chain, new: Chain) -> dict[str, str]:
    """A function that has gone is taken for one that has come, if no other has the same elements."""
    before, after = _kinds(old), _kinds(new)
    gone = {name: kinds for name, kinds in before.items() if name not in after}
    come = {name: kinds for name, kinds in after.items() if name not in before}
    found = {}
    for name, kinds in gone.items():
        heirs = [other for other, own in come.items() if own == kinds]
        if len(heirs) == 1 and list(gone.values()).count(kinds) == 1:
            found[name] = heirs[0]
    return found


def _kinds(chain: Chain) -> dict[str, set[str]]:
    """The kinds of each function's elements."""
    found: dict[str, set[str]] = {}
    for element in chain.elements.values():
        found.setdefault(element.name.partition("/")[0], set()).add(element.kind)
    return found


def renamed(chain: Chain, names: dict[str, str]) -> Chain:
    """Its elements, wires and ports. Assertions and the lab's hosts are left out of a diff anyway."""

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
