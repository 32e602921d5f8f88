"""Picks, from what `diagnosis` has gathered, each thing that would keep a subscriber offline."""

from collections.abc import Iterator
from typing import Any

from chainfold.common.errors import counted

Json = dict[str, Any]
_RECENT_S = 60  # Older drops are listed, but are no cause.
# The drop reasons that refuse a subscriber's new connections, or all of its packets.
_MEANINGS = {
    "quota": "it is at one of its quotas",
    "setup_rate": "it opens connections faster than its `rate` quota",
    "no_free_port": "the pool had no port for it",
    "host_share": "it has its whole share of the NAPT's ports or table",
    "table_full": "the rewriter's table is full",
    "log_full": "the rewriter cannot write its log",
    "other_protocol": "the NAT translates only TCP, UDP, ICMP, ESP and GRE",
    "tunnel_taken": "another subscriber on its public address has a tunnel to the same remote address",
}


def causes(found: Json, foreign_nats: list[str], example: str | None = None) -> Iterator[str]:
    """`foreign_nats` are the carrier NATs whose `subscribers` lack the address.

    `example` is the connection's destination, if that is the default one.
    """
    yield from found["faults"]
    if all(port["down"] for port in found["ports"]):
        yield f"its port {found['ports'][0]['port']} is down"
    if owner := found["owner"]:
        if not owner["rewriter"]:
            yield f"no rewriter owns its shard, {owner['shard']}"
        elif owner["state"] not in ("up", "drained"):
            yield f"its rewriter {owner['rewriter']} is {owner['state']}"
    dropping = {line["function"] for line in found["outbound"]["lines"] if line["drops"]}
    if refusing := dropping.intersection(foreign_nats):
        yield f"{refusing.pop()} drops its packets, since it is not among that NAT's `subscribers`"
    else:
        yield from _on_the_way(found["outbound"], "its packets", example)
    if reply := found["reply"]:
        if reply["exit"] and reply["exit"] not in found["ports"]:
            yield f"the replies leave by {reply['exit']['name']}, since no route leads back to it"
        else:
            yield from _on_the_way(reply, "the replies")
    if found["nat"]:
        yield from _at_quota(found["nat"])
    for drop in found["drops"]:
        if drop["reason"] in _MEANINGS and drop["last"] <= _RECENT_S:
            dropped = counted(drop["packets"], "packet")
            yield f"{dropped} dropped as {drop['reason']}: {_MEANINGS[drop['reason']]}"


def notes(found: Json) -> Iterator[str]:
    """What the rack has seen of the subscriber itself, which tells whether to look beyond the rack."""
    if found["unanswered"]:
        silent = ", ".join(found["unanswered"])
        yield f"{silent} gave no counts, so its mappings, drops and ARP entries may be missing here"
        return
    hop, nat = found["reply"] and found["reply"]["next_hop"], found["nat"]
    is_idle = nat and not any(use["live"] for use in nat["mappings"].values())
    if is_idle and not found["drops"]:
        yield (
            "it has no mapping, so it may be switched off, not reach the rack, "
            "or send only what the chain's rules drop"
        )
    if hop and hop["address"] == found["subscriber"] and hop["state"] == "resolved":
        yield f"it last answered ARP {hop['heard']:.0f} s ago"
    elif hop and hop["address"] == found["subscriber"] and hop["state"] == "unknown":
        yield "it has no ARP entry, so nothing has been sent to it lately"


def _on_the_way(leg: Json, packets: str, example: str | None = None) -> Iterator[str]:
    if not leg["exit"]:
        line = next((line for line in leg["lines"] if line["drops"]), None)
        yield _dropped_by(line, packets, example) if line else f"the chain drops {packets}"
    elif leg["exit"]["down"]:
        yield f"{packets} leave by the port {leg['exit']['port']}, which is down"
    elif leg["next_hop"] and leg["next_hop"]["state"] == "silent":
        yield f"{packets} go to {leg['next_hop']['address']}, which does not answer ARP"


def _dropped_by(line: Json, packets: str, example: str | None) -> str:
    function, place = line["function"], line["place"]
    if line["text"]:
        return f"{function} drops {packets}, by {place}: {line['text']}"
    if line["kind"] == "route":
        cause = f"{function} has no route for {packets}, in the table at {place}"
        if example:
            cause += f"; the destination tried was {example}, and --to names another"
        return cause
    return f"{function} drops {packets}, since no line of the ACL at {place} permits them"


def _at_quota(nat: Json) -> Iterator[str]:
    for protocol, use in nat["mappings"].items():
        if use["live"] >= use["quota"]:
            yield f"it has its whole quota of {use['quota']:,} {protocol} mappings"
        elif use["live"] + use["resting"] >= 2 * use["quota"]:
            yield f"its live and resting {protocol} ports have reached twice its quota"
    if spent := [protocol for protocol, use in nat["mappings"].items() if use["free"] == 0]:
        yield f"the pool has no free port for it ({', '.join(spent)})"
    if nat["sessions"]["live"] >= nat["sessions"]["quota"]:
        yield f"it has its whole quota of {nat['sessions']['quota']:,} sessions"
