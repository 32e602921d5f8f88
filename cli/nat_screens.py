"""What `whois` and `sessions` print."""

from collections.abc import Iterator, Sequence
from typing import Any

from chainfold.common.errors import counted


def answer_lines(found: dict[str, Any]) -> Iterator[str]:
    if found["answer"] == "subscriber":
        yield found["holders"][0]["subscriber"]
    else:
        yield f"{found['answer']}: {found['why']}"
    for h in found["holders"]:
        yield (
            f"  {h['subscriber']}"
            + (f":{h['inside_port']}" if h["inside_port"] is not None else "")
            + (f" ({h['protocol']})" if h["protocol"] != "any" else "")
            + (f" to {h['remote']}" if "remote" in h else "")
            + (f" in {h['chain']}" if h["chain"] not in ("", "default") else "")
            + f", by {h['by']}, from {h['since']} to {h['until']}"
        )
    yield from (f"  note: {note}" for note in found["notes"])


def report_lines(found: dict[str, Any]) -> Iterator[str]:
    """The answer to one row of a file, after the question as it was understood."""
    verdict, *details = answer_lines(found)
    asked = ""
    if found["answer"] != "unreadable":
        protocol = f" {found['protocol']}" if found["protocol"] else ""
        asked = f"{found['address']}:{found['port']}{protocol} at {found['from']}: "
    yield f"line {found['line']}: {asked}{verdict}"
    yield from details


def session_lines(mappings: Sequence[dict[str, Any]], cleared: bool) -> Iterator[str]:
    for m in mappings:
        ends = f"{m['protocol']:<4} {m['inside']:<21} as {m['public']:<21}"
        yield f"{ends} by {m['by']}, {m['seconds']} s left"
        for p in m["peers"]:
            yield f"       with {p['remote']} {p['phase']}".rstrip() + f", {p['seconds']} s left"
    total = counted(len(mappings), "mapping")
    yield f"{total} cleared" if cleared else total
