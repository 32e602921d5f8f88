"""A controller's answers, as text."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from chainfold.cli import filter_screens, route_screens
from chainfold.cli.tables import joined, table
from chainfold.common.errors import Place

_EVENTS, _CLASSES = 5, 12


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def on_vlan(name: str, at: dict[str, Any]) -> str:
    if at.get("last_vlan"):
        return f"{name}@{at['vlan']}-{at['last_vlan']}"
    return f"{name}@{at['vlan']}" if at["vlan"] else name


def _ports(chain: dict[str, Any]) -> str:
    return ", ".join(
        f"{port}={on_vlan(at['port'], at)}"
        for port, at in chain["ports"].items()
        if not at["port"].startswith("ring/")
    )


def _stale(chain: dict[str, Any]) -> list[str]:
    if not (stale := chain.get("stale")):
        return []
    outlook = "it is being rebuilt"
    if error := stale["obstacle"]:
        place = f"{error['place']}: " if error["place"] else ""
        outlook = f"it cannot be rebuilt: {place}{error['cause']}; {error['remedy']}"
    return [f"stale: {chain['name']}: {stale['why']}, and {outlook}"]


def _verdict(found: dict[str, Any]) -> str:
    """During an upgrade, the controller may be of a release that gives no `degraded`."""
    if found["faults"]:
        return f"unhealthy: {'; '.join(found['faults'])}"
    reasons = dict.fromkeys(concern["reason"] for concern in found.get("degraded", ()))
    if reasons.keys() - {"stale_build"}:
        return f"degraded: {', '.join(reasons)}"
    return "forwarding, but stale" if found.get("stale") else "healthy"


def _head(found: dict[str, Any]) -> list[str]:
    problems = [f"problem: {text}" for text in found["problems"]]
    if found["role"] == "standby":
        return [f"standby; the controller in charge is {found['leader'] or 'unknown'}", *problems]
    switch = found["switch"]
    entries = sum(each["entries"] for each in switch["tables"])
    stale = [line for chain in found["chains"] for line in _stale(chain)]
    return [
        _verdict(found),
        f"switch: {switch['target']} at {switch['address']}, "
        + (f"{entries:,} entries" if switch["connected"] else "not connected"),
        *(
            f"{concern['reason']}: {concern['text']}"
            for concern in found.get("degraded", ())
            if concern["reason"] != "stale_build" and concern["text"] not in found["problems"]
        ),
        *stale,
        *problems,
        *(f"problem: {r['name']}: {r['problem']}" for r in found["rewriters"] if r["problem"]),
        *(
            f"{chain['name']} is rolled back in {chain['confirm_within']:.0f} s unless confirmed"
            for chain in found["chains"]
            if chain["confirm_within"] is not None
        ),
        *([f"busy: {found['step']}"] if found["step"] else []),
    ]


def _pool(pool: dict[str, Any]) -> list[object]:
    counts = [pool[key] for key in ("name", "ports", "tcp", "udp", "icmp")]
    blocks = f"{pool['blocks_taken']:,}/{pool['blocks']:,}" if pool.get("blocks") else "-"
    return [*counts, blocks, f"{pool.get('fullest_shard', 0):.0%}", pool.get("refused_lately", 0)]


def _pools(found: dict[str, Any]) -> list[str]:
    rows = ((chain["name"], *_pool(pool)) for chain in found["chains"] for pool in chain["pools"])
    return table("CHAIN POOL PORTS TCP UDP ICMP BLOCKS FULLEST-SHARD REFUSED/MIN", rows)


def _connections(found: dict[str, Any]) -> list[str]:
    """During an upgrade, the controller may be of a release that has no such tables."""
    rows = (
        (
            chain["name"],
            *(own[key] for key in ("name", "connections", "capacity")),
            f"{own['fullest_core']:.0%}",
            ", ".join(f"{n:,} {why}" for why, n in own["refused"].items() if n) or "none",
        )
        for chain in found["chains"]
        for own in chain.get("connection_tables", ())
    )
    return table("CHAIN FIREWALL CONNECTIONS CAPACITY FULLEST-CORE REFUSED", rows)


def _workers(found: dict[str, Any]) -> list[str]:
    rows = (
        (
            chain["name"],
            w["name"],
            w["rewriter"],
            "yes" if w["attached"] else "no",
            *(w[key] for key in ("lent", "dropped", "unjudged")),
        )
        for chain in found["chains"]
        for w in chain["workers"]
    )
    return table("CHAIN WORKER REWRITER ATTACHED LENT DROPPED UNJUDGED", rows)


def _is_worth_a_row(device: dict[str, Any]) -> bool:
    """A lab's Linux interface is left out while all is well with it."""
    return (
        device["driver"] != "net_af_packet" or not device["link"] or any(device["drops"].values())
    )


def _devices(found: dict[str, Any]) -> list[str]:
    """During an upgrade, the controller may be of a release that gives no `devices`."""
    rows = (
        (
            rewriter["name"],
            device["name"],
            device["driver"],
            "up" if device["link"] else "down",
            "yes" if device["steers"] else "no",
            *(device["drops"][key] for key in ("imissed", "rx_nombuf", "ierrors", "oerrors")),
        )
        for rewriter in found["rewriters"]
        for device in rewriter.get("devices", ())
        if _is_worth_a_row(device)
    )
    return table("REWRITER DEVICE DRIVER LINK STEERS IMISSED RX_NOMBUF IERRORS OERRORS", rows)


def status_lines(found: dict[str, Any]) -> list[str]:
    if found["role"] == "standby":
        return _head(found)
    rewriters = (
        (
            r["name"],
            r["state"],
            r["port"],
            r["shards"],
            *(sum(c[key] for c in r["cores"]) for key in ("flows", "received")),
        )
        for r in found["rewriters"]
    )
    chains = (
        (c["name"], c["version"], c["entries"], c["flows"], _ports(c)) for c in found["chains"]
    )
    return joined(
        _head(found),
        table("REWRITER STATE PORT SHARDS FLOWS PACKETS", rewriters),
        _devices(found),
        table("CHAIN VERSION ENTRIES RECORDS PORTS", chains),
        _pools(found),
        _connections(found),
        _workers(found),
        route_screens.status_lines(found),
        filter_screens.status_lines(found["chains"]),
        [f"{_time(event['time'])} {event['text']}" for event in found["events"][-_EVENTS:]],
    )


def history_lines(chain: dict[str, Any]) -> list[str]:
    rows = ((v["number"], _time(v["time"]), v["build"][:12], v["note"]) for v in chain["history"])
    head = f"{chain['name']}: {chain['file']} on {_ports(chain)}"
    return joined([head, *_stale(chain)], table("VERSION TIME BUILD BY", rows))


def capacity_lines(found: dict[str, Any]) -> list[str]:
    free = (f"{n:,} {what.replace('_', ' ')}" for what, n in found["free"].items() if n is not None)
    ports = (
        (
            port["name"],
            ",".join(map(str, port["numbers"])),
            " ".join(on_vlan(u["chain"], u) for u in port["users"]),
        )
        for port in found["ports"]
    )
    tables = ((t["table"], t["name"], t["entries"], t["size"] or "") for t in found["tables"])
    return joined(
        [
            f"target {found['target']}, {'with' if found['vlans'] else 'without'} VLANs",
            f"functions: {', '.join(found['functions'])}",
            f"free: {', '.join(free)}",
        ],
        table("PORT NUMBERS CHAINS", ports),
        table("TABLE NAME ENTRIES SIZE", tables),
    )


def hit_lines(rules: list[dict[str, Any]]) -> list[str]:
    rows = ((rule["packets"], Place(rule["file"], rule["line"]), rule["rule"]) for rule in rules)
    return table("PACKETS LINE RULE", rows)


class Rates:
    """The screens of `top`. Each counter's rate is taken between its own last two readings, since
    the controller reads the switch and each rewriter at different times."""

    def __init__(self) -> None:
        self._last: dict[tuple[object, ...], tuple[float, int, float]] = {}

    def _rate(self, clock: float, count: int, *key: object) -> float:
        then, before, rate = self._last.get(key, (clock, count, 0))
        if clock != then:
            rate = max(0, count - before) / (clock - then) if clock > then else 0
        self._last[key] = clock, count, rate
        return rate

    def lines(self, found: dict[str, Any], now: float) -> list[str]:
        if found["role"] == "standby":
            return _head(found)
        cores: list[Sequence[object]] = []
        drops = Counter[str]()
        for rewriter in found["rewriters"]:
            name, clock = rewriter["name"], rewriter["seconds"]
            for number, core in enumerate(rewriter["cores"]):
                rates = (
                    self._rate(clock, core[key], name, number, key)
                    for key in ("received", "created")
                )
                cores.append((name, number, rewriter["state"], *rates, core["flows"]))
                for why, count in core["drops"].items():
                    drops[why] += round(self._rate(clock, count, name, number, "drops", why))
            for device in rewriter.get("devices", ()):
                for why, count in device["drops"].items():
                    drops[why] += round(self._rate(clock, count, name, device["name"], why))
        read = found["switch"]["read"] or now
        classes = [
            (self._rate(read, count, chain["name"], text), chain["name"], text)
            for chain in found["chains"]
            for text, count in chain["classes"].items()
        ]
        return joined(
            _head(found),
            table("REWRITER CORE STATE PACKETS/S NEW/S FLOWS", cores),
            table("DROPS/S REASON", ((count, why) for why, count in (+drops).most_common())),
            _pools(found),
            table("PACKETS/S CHAIN CLASS", sorted(classes, reverse=True)[:_CLASSES]),
        )
