"""Reads a YAML chain: builds its functions, links them, and names its ports."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends import wiring
from chainfold.synthesizer.frontends.click.refusals import read_each
from chainfold.synthesizer.frontends.wiring import Devices
from chainfold.synthesizer.frontends.yaml import document, schema, values
from chainfold.synthesizer.frontends.yaml.assertions import read_assertions
from chainfold.synthesizer.frontends.yaml.building import Function, Request
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.ipv6 import check_no_filter_is_bypassed, with_ipv6_policy
from chainfold.synthesizer.frontends.yaml.kinds import KINDS
from chainfold.synthesizer.frontends.yaml.live import with_live_routers
from chainfold.synthesizer.frontends.yaml.opaque import with_opaque
from chainfold.synthesizer.frontends.yaml.sets import check_sets, read_sets
from chainfold.synthesizer.frontends.yaml.twins import twin_devices
from chainfold.synthesizer.model.chain import Chain, Element, Receive, Send, device_name, find_port
from chainfold.synthesizer.model.opaque import INNER, OUTER


def read_yaml(text: str, path: Path, defines: Mapping[str, str] | None = None) -> Chain:
    """Read `text`, which is the file at `path`. `defines` set variables in `click` functions."""
    whole = Place(str(path))
    if len(text) > document.MAX_BYTES:
        cause = f"a YAML chain may have at most {document.MAX_BYTES >> 20} MiB"
        raise ChainfoldError(whole, cause, "put long lists of rules and routes in files")
    root = document.load(text, whole.file)
    schema.validate(root)
    readers, firewalls = {}, []
    for name, node in root["functions"].members.items():
        [(kind, settings)] = node.members.items()
        request = Request(name, settings, path.parent, defines or {}, root)
        readers[name] = partial(KINDS[kind], request)
        if kind == "firewall":
            firewalls.append(request)
    functions = dict(zip(readers, read_each(readers.values()), strict=True))
    elements = {key: e for function in functions.values() for key, e in function.elements.items()}
    devices = wiring.find_devices(elements)
    links = _listed(root, devices) if "links" in root else _in_order(root, functions, devices)
    names = _port_names(root, devices, links)
    elements = {key: _renamed(element, names) for key, element in elements.items()}
    devices = wiring.find_devices(elements)
    entries = [device for device in devices.receivers if device not in links]
    if not entries:
        remedy = "leave a receiving device out of the links"
        raise ChainfoldError(whole, "no traffic enters this chain", remedy)
    chain = wiring.assemble(elements, devices, links, entries, whole)
    chain = with_live_routers(chain, root, functions, names)
    chain = replace(chain, sets=read_sets(root, path.parent))
    check_sets(root, chain)
    chain = with_opaque(chain, [f.opaque for f in functions.values() if f.opaque])
    for key, hosts in root.pairs("lab"):
        port = find_port(names.get(key.text, key.text), chain.ends(chain.ports), "port", key.place)
        chain.hosts[port] = tuple(int(values.address(host)) for host in hosts.items())
    chain = with_ipv6_policy(root, chain, names)
    check_no_filter_is_bypassed(chain, firewalls, names)
    warnings = {f"{place}: {text}": None for f in functions.values() for place, text in f.warnings}
    return replace(chain, assertions=read_assertions(root, chain, names), warnings=tuple(warnings))


def _device(node: Node, root: Node, devices: Devices) -> str:
    function, dot, device = node.text.partition(".")
    if not dot or function not in root["functions"]:
        remedy = f"write FUNCTION.device; the functions are {', '.join(root['functions'].members)}"
        raise ChainfoldError(node.place, f"{quoted(node.text)} is not a device", remedy)
    if "opaque" in root["functions"][function] and device in (INNER, OUTER):
        cause = (
            f"{function}.{device} faces the function itself, so it takes no link and no other name"
        )
        raise ChainfoldError(node.place, cause, f"write {function}.inside or {function}.outside")
    if device in twin_devices(root["functions"][function]):
        cause = f"{function}.{device} leads to a twin, so it takes no link and no other name"
        raise ChainfoldError(node.place, cause, "name the interface itself")
    return devices.named(function, device, node.place)


def _listed(root: Node, devices: Devices) -> dict[str, str]:
    links: dict[str, str] = {}
    for pair in root.each("links"):
        first, second = (_device(end, root, devices) for end in pair.items())
        wiring.link(links, (first, second), devices, pair.place)
    functions = root["functions"].members
    for name, node in functions.items():
        if len(functions) > 1 and not any(end.startswith(name + ".") for end in links):
            raise ChainfoldError(node.place, f"{name} is in no link", "link it, or remove it")
    return links


def _in_order(root: Node, functions: dict[str, Function], devices: Devices) -> dict[str, str]:
    def end(name: str, device: str) -> str:
        try:
            return devices.named(name, device, root["functions"][name].place)
        except ChainfoldError as error:
            remedy = f"{error.remedy}, so list the chain's 'links'"
            raise ChainfoldError(error.place, f"{error.cause} to be joined by", remedy) from None

    links: dict[str, str] = {}
    for before, after in pairwise(functions):
        ends = end(before, functions[before].outside), end(after, functions[after].inside)
        wiring.link(links, ends, devices, root["functions"][after].place)
    return links


def _port_names(root: Node, devices: Devices, links: dict[str, str]) -> dict[str, str]:
    """The new name of each device that `ports` renames, both as "FUNCTION.device"."""
    names: dict[str, str] = {}
    for key, node in root.pairs("ports"):
        device = _device(node, root, devices)
        if device in links or device in names:
            cause = f"{device} is {'in a link' if device in links else 'named twice'}"
            raise ChainfoldError(node.place, cause, "name each unlinked device at most once")
        names[device] = f"{device.partition('.')[0]}.{key.text}"
    kept = [device for device in devices.names if device not in names]
    for (key, _), name in zip(root.pairs("ports"), names.values(), strict=True):
        for other in kept:
            if other == name or (other not in links and other.partition(".")[2] == key.text):
                cause = f"'{key.text}' already names {other}"
                raise ChainfoldError(key.place, cause, "choose another name")
    return names


def _renamed(element: Element, names: dict[str, str]) -> Element:
    behaviour = element.behaviour
    if isinstance(behaviour, Receive | Send) and (
        name := names.get(device_name(element.name, behaviour.device))
    ):
        return replace(element, behaviour=replace(behaviour, device=name.partition(".")[2]))
    return element
