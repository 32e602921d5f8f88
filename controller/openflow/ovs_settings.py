"""The settings that make Open vSwitch forward by other rules than its flow tables'.

OpenFlow shows none of them, so they are read, and where possible corrected, in its database.
"""

import asyncio
from collections.abc import Iterator
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.openflow.ovs_sockets import Sockets, no_database
from chainfold.controller.switch.driver import Inspection

_APPLY_S = 10  # For ovs-vswitchd to take up a change.


class Bridge(NamedTuple):
    name: str
    uuid: Any
    in_kernel: bool  # It uses the kernel's datapath.
    fail_mode: str
    in_band: list[str]  # The controllers and managers for which it has hidden flows.
    vlan_limit: str
    is_alone: bool  # The switch has no other bridge.


class _Flaw(NamedTuple):
    cause: str
    setting: str  # The cure, in the words of `ovs-vsctl set`.
    cure: dict[str, Any] | None  # None if it might harm something besides the rack.


async def read_bridge(sockets: Sockets | None, datapath_id: int) -> Bridge:
    if not sockets:
        raise no_database("the controller does not know where its database is")
    columns = "name", "datapath_id", "datapath_type", "fail_mode", "other_config", "controller"
    results = await sockets.transact(
        _select("Bridge", "_uuid", *columns),
        _select("Controller", "_uuid", "target", "connection_mode"),
        _select("Manager", "target", "connection_mode"),
        _select("Open_vSwitch", "other_config"),
    )
    bridges, controllers, managers, roots = (result["rows"] for result in results)
    found = [row for row in bridges if row["datapath_id"] == f"{datapath_id:016x}"]
    if len(found) != 1:
        raise sockets.failure(f"{len(found)} bridges have the datapath id {datapath_id:016x}")
    [row] = found
    peers = [peer for peer in controllers if peer["_uuid"] in _members(row["controller"])]
    peers += [peer for peer in managers if not _is_loopback(peer["target"])]
    in_band = [
        peer["target"]
        for peer in peers
        if peer["target"].startswith(("tcp:", "ssl:")) and peer["connection_mode"] != "out-of-band"
    ]
    return Bridge(
        row["name"],
        row["_uuid"],
        row["datapath_type"] in ("", "system"),
        "secure" if row["fail_mode"] == "secure" else "standalone",
        [] if _mapping(row["other_config"]).get("disable-in-band") == "true" else in_band,
        _mapping(roots[0]["other_config"]).get("vlan-limit", "1"),
        len(bridges) == 1,
    )


def _select(table: str, *columns: str) -> dict[str, Any]:
    return {"op": "select", "table": table, "where": [], "columns": columns}


def _members(column: Any) -> list[Any]:
    """The values of a set. A set with one member may be sent as just that member."""
    return list(column[1]) if column[0] == "set" else [column]


def _mapping(column: Any) -> dict[str, str]:
    return dict(column[1])


def _is_loopback(target: str) -> bool:
    return target.split(":")[1:2] == ["127.0.0.1"]


def _configure(table: str, where: list[Any], key: str, value: str) -> dict[str, Any]:
    mutations = [
        ["other_config", "delete", ["set", [key]]],
        ["other_config", "insert", ["map", [[key, value]]]],
    ]
    return {"op": "mutate", "table": table, "where": where, "mutations": mutations}


def _flaws(bridge: Bridge) -> Iterator[_Flaw]:
    own = [["_uuid", "==", bridge.uuid]]
    if bridge.fail_mode != "secure":
        yield _Flaw(
            "fail_mode=standalone makes Open vSwitch forward everything when it has no controller",
            f"bridge {bridge.name} fail_mode=secure",
            {"op": "update", "table": "Bridge", "where": own, "row": {"fail_mode": "secure"}},
        )
    if bridge.in_band:
        # A peer on another machine may really be reached through these flows.
        cure = _configure("Bridge", own, "disable-in-band", "true")
        yield _Flaw(
            f"Open vSwitch's hidden in-band flows for {bridge.in_band[0]} go round the chain",
            f"bridge {bridge.name} other_config:disable-in-band=true",
            cure if all(map(_is_loopback, bridge.in_band)) else None,
        )
    if bridge.vlan_limit != "1":
        # All bridges share the limit, and another may need it.
        yield _Flaw(
            f"vlan-limit={bridge.vlan_limit} makes Open vSwitch mishandle double-tagged frames",
            "Open_vSwitch . other_config:vlan-limit=1",
            _configure("Open_vSwitch", [], "vlan-limit", "1") if bridge.is_alone else None,
        )


async def secure(sockets: Sockets | None, datapath_id: int) -> tuple[Bridge | None, Inspection]:
    """Correct the settings that can be changed safely. A change of fail_mode may empty the bridge's flow tables."""
    try:
        bridge = await read_bridge(sockets, datapath_id)
    except ChainfoldError as error:
        return None, Inspection([], [error])
    assert sockets
    findings = Inspection([], [])
    for flaw in _flaws(bridge):
        if flaw.cure and await _change(sockets, flaw.cure):
            findings.repairs.append(f"{flaw.cause}; the controller has set {flaw.setting}")
        else:
            remedy = f"run 'ovs-vsctl set {flaw.setting}'"
            findings.hazards.append(ChainfoldError(None, flaw.cause, remedy))
    return bridge, findings


async def _change(sockets: Sockets, operation: dict[str, Any]) -> bool:
    """Returns whether the change took effect, which ovs-vswitchd shows by raising cur_cfg."""
    count = {
        "op": "mutate",
        "table": "Open_vSwitch",
        "where": [],
        "mutations": [["next_cfg", "+=", 1]],
    }
    progress = _select("Open_vSwitch", "cur_cfg", "next_cfg")
    try:
        async with asyncio.timeout(_APPLY_S):
            *_, result = await sockets.transact(operation, count, progress)
            awaited = result["rows"][0]["next_cfg"]
            while result["rows"][0]["cur_cfg"] < awaited:
                await asyncio.sleep(0.005)
                [result] = await sockets.transact(progress)
    except (ChainfoldError, TimeoutError):
        return False
    return True
