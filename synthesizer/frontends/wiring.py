"""Joins functions into a `Chain`, whichever kind of file listed them."""

from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.broadcasts import refuse_group_addressing
from chainfold.synthesizer.model.chain import Chain, Element, Receive, Send, device_name

MAX_PORTS = 127  # The tag has seven bits for the entry port.


class Devices(NamedTuple):
    receivers: dict[str, str]
    senders: list[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.receivers, *self.senders]))

    def named(self, function: str, name: str, place: Place) -> str:
        """The full name of a function's device, which must exist."""
        if f"{function}.{name}" not in self.names:
            own = [d.partition(".")[2] for d in self.names if d.startswith(function + ".")]
            remedy = (
                f"its devices are {', '.join(own)}" if own else "give it a FromDevice or ToDevice"
            )
            raise ChainfoldError(place, f"{function} has no device {quoted(name)}", remedy)
        return f"{function}.{name}"


def find_devices(elements: dict[str, Element]) -> Devices:
    devices = Devices({}, [])
    for element in elements.values():
        if isinstance(element.behaviour, Send):
            devices.senders.append(device_name(element.name, element.behaviour.device))
        elif isinstance(element.behaviour, Receive):
            name = device_name(element.name, element.behaviour.device)
            if devices.receivers.setdefault(name, element.name) != element.name:
                raise ChainfoldError(element.place, f"two elements read {name}", "keep one of them")
    return devices


def link(links: dict[str, str], ends: tuple[str, str], devices: Devices, place: Place) -> None:
    for end, peer in (ends, ends[::-1]):
        if end in links:
            raise ChainfoldError(place, f"{end} is linked twice", "a device takes one link")
        links[end] = peer
    if not any(a in devices.senders and b in devices.receivers for a, b in (ends, ends[::-1])):
        cause = f"nothing can pass between {ends[0]} and {ends[1]}"
        raise ChainfoldError(place, cause, "link a ToDevice to a FromDevice")


def assemble(
    elements: dict[str, Element],
    devices: Devices,
    links: dict[str, str],
    entries: list[str],
    place: Place,
) -> Chain:
    if not entries:
        remedy = (
            "it needs a FromDevice, which a chain file must list under [ENTRY_POINTS] as DOMAINS"
        )
        raise ChainfoldError(place, "no traffic enters this chain", remedy)
    exits = tuple(dict.fromkeys(d for d in devices.senders if d not in links))
    ports = tuple(dict.fromkeys([*entries, *exits]))
    if len(ports) > MAX_PORTS:
        raise ChainfoldError(place, f"the chain has {len(ports)} ports", f"the most is {MAX_PORTS}")
    chain = Chain(elements, devices.receivers, links, ports, tuple(dict.fromkeys(entries)), exits)
    refuse_group_addressing(chain)
    return chain
