"""Reads report.json back: the ports, and what the switch's entries rely on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.verify.machines import deviations
from chainfold.synthesizer.verify.machines.switch import SetNames

REPORT = "report.json"
ENTRY_FILES = {
    "openflow13": "flows.txt",
    "ovs": "flows.txt",
    "p4": "entries.txtpb",
    "tofino": "bfrt.json",
    "onos": "flows.json",
}


class RouteClaim(NamedTuple):
    """The switch may forward a class by this router's live routes, through any of these interfaces."""

    router: str
    exits: tuple[tuple[str, str], ...]  # Each interface, with the chain's port.


class Report(NamedTuple):
    target: str
    ports: dict[str, int]
    links: list[int]  # The switch's port for each rewriter.
    deviations: list[dict[str, Any]]
    sets: SetNames
    routed: dict[int, RouteClaim]  # By the number of the class.


def content(files: Mapping[str, bytes], folder: Path, name: str) -> bytes:
    if name not in files:
        raise ChainfoldError(None, f"'{folder / name}' is missing", "compile the chain again")
    return files[name]


def read_report(files: Mapping[str, bytes], folder: Path) -> Report:
    data, file = content(files, folder, REPORT), str(folder / REPORT)
    try:
        found = json.loads(data)
        ports = {name: int(number) for name, number in found["ports"].items()}
        links = [int(number) for number in found["rewriter_ports"]]
        claimed = [
            {key: d[key] for key in ("name", "description")}
            for d in found["deviations"]
            if d["name"] in deviations.NAMES
        ]
        in_switch = found.get("switch_sets", {})
        sets = SetNames(*(tuple(map(str, in_switch.get(side, ()))) for side in SetNames._fields))
        routed = {
            int(number): _claim(offload)
            for offload in found.get("route_offloads", ())
            for number in offload["classes"]
        }
        if found["format"] == 1 and found["target"] in (*ENTRY_FILES, "software"):
            return Report(found["target"], ports, links, claimed, sets, routed)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise ChainfoldError(Place(file), "this is not a report of format 1", "compile the chain again")


def _claim(offload: dict[str, Any]) -> RouteClaim:
    exits = tuple((interface, str(port)) for interface, port in offload["exits"].items())
    return RouteClaim(str(offload["router"]), exits)
