"""Says, for all of a chain's elements at once, which cannot be synthesized and what to do."""

import difflib
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.click.flatten import Instance
from chainfold.synthesizer.frontends.click.queues import PACING_VARIABLE, SHAPERS

T = TypeVar("T")

MOST_LISTED = 40
_APART = "run it in Click, as `opaque: {click: FILE}` in a YAML chain"
_REASONS = {
    f"reads or rewrites payloads: {_APART}": (
        "FTPPortMapper StringMatcher RegexClassifier WordMatcher PayloadCheck IPReassembler "
        "Search TCPReorder IPsecESPEncap IPsecESPUnencap IPsecAES IPsecDES IPsecAuthSHA1 IPsecAuthHMACSHA1"
    ),
    "makes packets by itself: put a FromDevice there, and send them in": (
        "InfiniteSource RatedSource TimedSource RandomSource FromDump FromIPSummaryDump "
        "ICMPPingSource ICMPSendPings FastUDPSource FastUDPFlows FastTCPFlows ARPFaker"
    ),
    "decides by rates, queue lengths or chance: let the switch's meters and queues do that": (
        "RED AdaptiveRED CoDel RatedSplitter BandwidthRatedSplitter Meter BandwidthMeter "
        "RandomSample RandomSwitch RandomBitErrors"
    ),
    (
        f"paces packets, and chainfold does not: {_APART}, or let it pass everything at once "
        f"with -D {PACING_VARIABLE}=drop, or `pacing: drop` in its YAML function"
    ): " ".join(SHAPERS),
    "writes to a file or a socket: put a ToDevice there, and capture that port": (
        "ToDump ToIPSummaryDump Socket ToSocket FromSocket"
    ),
    "makes a device of the kernel's: use FromHost and ToHost": "KernelTun KernelTap",
}
_REASON_OF = {kind: reason for reason, kinds in _REASONS.items() for kind in kinds.split()}


class _Refusal(ChainfoldError):
    pass


def read_each(readers: Iterable[Callable[[], T]]) -> list[T]:
    """Read a chain's functions, and report the problems of all. Their refused elements share a message."""
    problems = Problems()
    results: list[T] = []
    refusals: dict[Place | None, _Refusal] = {}
    for read in readers:
        try:
            results.append(read())
        except _Refusal as refusal:
            refusals[refusal.place] = refusal
        except ChainfoldError as error:
            problems.add(error)
    if refusals:
        problems.add(_joined(refusals))
    problems.check()
    return results


def _joined(refusals: dict[Place | None, _Refusal]) -> ChainfoldError:
    first, *others = refusals.values()
    cause = first.cause + "".join(f", and at {other.place} {other.cause}" for other in others)
    remedies = (part for refusal in refusals.values() for part in refusal.remedy.split("; "))
    return ChainfoldError(first.place, cause, "; ".join(dict.fromkeys(remedies)))


def refuse_unknown(instances: Iterable[Instance], known: Collection[str]) -> None:
    by_line: dict[tuple[str, int], Instance] = {}
    for instance in instances:
        if instance.kind not in known:
            by_line.setdefault((instance.kind, instance.place.line), instance)
    unknown = list(by_line.values())
    if len(unknown) == 1 and unknown[0].kind not in _REASON_OF:
        cause = f"unknown element class {quoted(unknown[0].kind)}"
        raise _Refusal(unknown[0].place, cause, _remedy(unknown[0], known))
    if unknown:
        shown = unknown[:MOST_LISTED]
        listed = ", ".join(f"{quoted(i.kind)} (line {i.place.line})" for i in shown)
        more = f", and {len(unknown) - len(shown):,} more" if len(unknown) > len(shown) else ""
        remedies = {
            i.kind: f"{i.kind} {_REASON_OF.get(i.kind) or 'is unknown: ' + _remedy(i, known)}"
            for i in shown
        }
        cause = f"cannot synthesize {listed}{more}"
        raise _Refusal(unknown[0].place, cause, "; ".join(remedies.values()))


def _remedy(instance: Instance, known: Collection[str]) -> str:
    if instance.kind[0].islower() and not instance.arguments:
        return "if it names an element, declare it before this use"
    close = difflib.get_close_matches(instance.kind[:100], list(known), n=1, cutoff=0.8)
    return (
        f"did you mean {close[0]}?"
        if close
        else f"docs/chains.md lists those that chainfold has, or {_APART}"
    )
