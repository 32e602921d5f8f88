"""Reads an SNF chain file (.prop): Click functions, the links between them, and the entry points."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.files import locate, read_text
from chainfold.synthesizer.frontends.click import arguments
from chainfold.synthesizer.frontends.click.function import read_function
from chainfold.synthesizer.frontends.click.lexer import Text
from chainfold.synthesizer.frontends.click.refusals import read_each
from chainfold.synthesizer.frontends.click.values import Addresses
from chainfold.synthesizer.frontends.wiring import assemble, find_devices, link
from chainfold.synthesizer.model.chain import Chain, find_port

_SECTIONS = ("GENERIC", "NF_MODULES", "NF_TOPO", "ENTRY_POINTS", "LAB")
_ONLY_KEYS = {"NF_TOPO": "TOPOLOGY", "ENTRY_POINTS": "DOMAINS"}
_FUNCTION = r"[A-Za-z]\w{0,63}"
_END = rf"\[\s*([^\]\s]+)\s*\]\s*({_FUNCTION})"
_LINK = re.compile(rf"({_FUNCTION})\s*\[\s*([^\]\s]+)\s*\]\s*->\s*{_END}", re.ASCII)
_ENTRY = re.compile(_END, re.ASCII)


def read_snf(text: str, path: Path, defines: Mapping[str, str] | None) -> Chain:
    whole = Place(str(path))
    sections = _sections(text, whole.file)
    modules = sections.get("NF_MODULES")
    if not modules:
        raise ChainfoldError(whole, "no function is listed", "add [NF_MODULES] with NF_1 = FILE")
    readers = []
    for name, (file, place) in modules.items():
        if not re.fullmatch(_FUNCTION, name, re.ASCII):
            raise ChainfoldError(
                place, f"{quoted(name)} cannot name a function", "use NF_1, NF_2..."
            )
        source = locate(file.strip().strip('"'), path.parent)
        readers.append(partial(read_function, name, read_text(source, place), str(source), defines))
    elements = {key: e for function in read_each(readers) for key, e in function.items()}
    devices = find_devices(elements)

    def device(function: str, name: str, place: Place) -> str:
        if function not in modules:
            raise ChainfoldError(
                place, f"there is no function '{function}'", "list it in [NF_MODULES]"
            )
        return devices.named(function, name, place)

    links: dict[str, str] = {}
    for item, place in _items(sections.get("NF_TOPO", {}).get("TOPOLOGY")):
        found = _LINK.fullmatch(item)
        if not found and len(modules) == 1:  # A lone function lists its output devices instead.
            lone = re.fullmatch(rf"(?:{_FUNCTION}\s*)?\[\s*(\S+?)\s*\](?:\s*{_FUNCTION})?", item)
            device(next(iter(modules)), lone[1] if lone else item, place)
            continue
        if not found:
            remedy = "write NF_1[eth1] -> [eth0]NF_2, with ';' between links"
            raise ChainfoldError(place, f"syntax error: {quoted(item)} is not a link", remedy)
        ends = device(found[1], found[2], place), device(found[4], found[3], place)
        link(links, ends, devices, place)
    for name, (_, place) in modules.items():
        if len(modules) > 1 and not any(end.startswith(name + ".") for end in links):
            raise ChainfoldError(place, f"{name} is in no link", "add it to TOPOLOGY, or remove it")

    entries = []
    for item, place in _items(sections.get("ENTRY_POINTS", {}).get("DOMAINS")):
        if not (found := _ENTRY.fullmatch(item)):
            cause = f"syntax error: {quoted(item)} is not an entry point"
            raise ChainfoldError(place, cause, "write [eth0]NF_1, with ',' between entries")
        entry = device(found[2], found[1], place)
        if entry in links or entry not in devices.receivers:
            reason = "is in a link" if entry in links else "has no FromDevice"
            raise ChainfoldError(
                place, f"{entry} {reason}, so it is no entry", "name another device"
            )
        entries.append(entry)
    chain = assemble(elements, devices, links, entries, whole)
    for name, (words, place) in sections.get("LAB", {}).items():
        found_addresses = (
            arguments.convert(word, place, Addresses({}).ip, "an IPv4 address")
            for word in words.replace(",", " ").split()
        )
        chain.hosts[find_port(name, chain.ports, "port", place)] = tuple(found_addresses)
    return chain


def _sections(text: str, file: str) -> dict[str, dict[str, Text]]:
    sections: dict[str, dict[str, Text]] = {}
    name = key = ""
    for number, raw in enumerate(text.split("\n"), 1):
        line, place = raw.strip(), Place(file, number)
        if header := re.fullmatch(r"\[\s*(\w+)\s*\]", line):
            name, key = header[1], ""
            if name not in _SECTIONS:
                remedy = f"the sections are {', '.join(_SECTIONS)}"
                raise ChainfoldError(place, f"unknown section {quoted(line)}", remedy)
            sections.setdefault(name, {})
        elif not line or not (line[0].isalpha() or line[0] == "["):
            _check_comment(line, name, place)
        elif name and "=" in line:
            key, _, value = (part.strip() for part in line.partition("="))
            _check_key(key, name, sections[name], place)
            sections[name][key] = Text(value, place)
        elif key:
            value, start = sections[name][key]
            gap = number - start.line - value.count("\n")
            sections[name][key] = Text(value + "\n" * gap + line, start)
        else:
            raise ChainfoldError(
                place, f"syntax error at {quoted(line)}", "expected [SECTION], then KEY = value"
            )
    return sections


def _check_comment(line: str, section: str, place: Place) -> None:
    """SNF skips a line that starts with a digit or punctuation. Refuse one that may say something."""
    if line.startswith(("#", "//")):
        return
    is_setting = section != "GENERIC" and not line.startswith(";") and re.search(r"\w\W*=", line)
    is_address = section == "LAB" and line[:1].isdigit()
    if "[" in line or is_setting or is_address:
        remedy = "start a comment with #, and a key or a continued line with a letter or ["
        raise ChainfoldError(place, f"{quoted(line)} may be a comment or not", remedy)


def _check_key(key: str, section: str, earlier: dict[str, Text], place: Place) -> None:
    if key != _ONLY_KEYS.get(section, key):
        cause = f"[{section}] has no key {quoted(key)}"
        raise ChainfoldError(place, cause, f"put it all in {_ONLY_KEYS[section]}")
    if key in earlier and section != "GENERIC":
        cause = f"{quoted(key)} is already given on line {earlier[key].place.line}"
        raise ChainfoldError(place, cause, "keep one of them, or join them")


def _items(value: Text | None) -> list[Text]:
    if value is None:
        return []
    return [
        item
        for item in arguments.split(Text(value.text.replace(";", ","), value.place))
        if item.text
    ]
