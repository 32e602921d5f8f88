"""Whether each chain forwards. Operators withdraw a pool on this verdict, so it names a fault only
where the evidence shows that the chain's traffic is lost. All else that is wrong is in `degradation`.

docs/health.md lists the faults, and the evidence for each.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from chainfold.controller.rack.evidence import ChainEvidence, GatewayEvidence
from chainfold.controller.rack.health import degradation
from chainfold.controller.rack.health.degradation import Degradation
from chainfold.controller.rack.health.faults import faults_of, gateways_of
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.server import DEAD_S, Server

_HOLD_S = 0.5  # A fault must last this long, which a switch-over or a repair does not.
_DEAF_S = 1  # Of heartbeats that report no frame. A software switch may stall for less.
_FIRST_EVIDENCE_S = 3.5  # The longest wait for the first evidence. A silent gateway takes 2.5 s.
_POLL_S = 0.025


class Verdict(NamedTuple):
    faults: dict[str, list[str]]  # For every chain, by name. Empty while it forwards.
    partial: list[Degradation]  # The faults that stop only some of a chain's traffic.


async def await_evidence(rack: Rack) -> Verdict:
    """Waits for the first evidence after a start, or on a new chain. A guess would make the answer flap."""
    evidence = rack.evidence
    while True:
        verdict = judge(rack)
        starting = time.monotonic() - evidence.began < _FIRST_EVIDENCE_S and _is_connecting(rack)
        if not starting and all(progress.is_judged for progress in evidence.chains.values()):
            return verdict
        evidence.wanted.set()
        await asyncio.sleep(_POLL_S)


def answer(rack: Rack, name: str | None = None, verdict: Verdict | None = None) -> dict[str, Any]:
    """The API's answer for one chain, or for the rack, which has faults only if no chain forwards.

    `verdict` saves judging again, if that has just been done.
    """
    by_chain, partial = verdict or judge(rack)
    found = [*partial, *degradation.of_rack(rack)]
    if name is not None:
        by_chain = {name: by_chain[name]} if name in by_chain else {}
        found = [item for item in found if item.chain in (None, name)]
    if not by_chain:
        missing = "no chain is live" if name is None else "no chain of that name is live"
        faults = [] if rack.evidence.has_unknown_chains else [missing]
    elif all(by_chain.values()):
        faults = list(dict.fromkeys(text for own in by_chain.values() for text in own))
    else:
        faults = []
        down = {chain: "; ".join(own) for chain, own in by_chain.items() if own}
        found[:0] = [
            Degradation("chain_down", c, f"{c} cannot forward: {t}") for c, t in down.items()
        ]
    chains = {
        chain: {
            "state": _condition(own, [c for c in found if c.chain in (None, chain)]),
            "faults": own,
        }
        for chain, own in by_chain.items()
    }
    return {
        "state": _condition(faults, found),
        "faults": faults,
        "degraded": [item._asdict() for item in found],
        "stale": [item.chain for item in found if item.reason == "stale_build"],
        "chains": chains,
    }


def _condition(faults: Sequence[str], found: Sequence[Degradation]) -> str:
    if faults:
        return "unhealthy"
    return "degraded" if found else "healthy"


def judge(rack: Rack) -> Verdict:
    evidence, now, live = rack.evidence, time.monotonic(), rack.live
    for server in rack.servers.values():
        _note_heartbeats(rack, server, now)
    if rack.tables or rack.has_unknown_chains or rack.state.last_id:
        evidence.has_unknown_chains = rack.has_unknown_chains
    numbers = [tenant.program.chain for tenant in live]
    evidence.chains = {n: evidence.chains.get(n) or ChainEvidence(now) for n in numbers}
    verdict = Verdict({}, [])
    for tenant in live:
        progress, found = evidence.chains[tenant.program.chain], list(faults_of(rack, tenant))
        faults = [fault.text for fault in found if fault.is_fatal]
        if not progress.is_judged:
            is_late = now - progress.first_seen >= _FIRST_EVIDENCE_S
            progress.is_judged = is_late or not _awaits_evidence(rack, tenant, bool(faults))
        if faults:
            progress.failing_since = min(progress.failing_since, now)
        else:
            progress.failing_since = math.inf
            if progress.is_judged:
                progress.has_forwarded = True
        if progress.has_forwarded and now - progress.failing_since < _HOLD_S:
            faults = []
        verdict.faults[tenant.name] = faults
        verdict.partial.extend(
            Degradation(fault.reason, tenant.name, fault.text)
            for fault in found
            if not fault.is_fatal
        )
    return verdict


def _note_heartbeats(rack: Rack, server: Server, now: float) -> None:
    """Missing heartbeats prove nothing by themselves. `sensors` then asks the switch."""
    seen, liveness = rack.evidence.rewriters[server.name], server.liveness
    if (link := server.link) and link.last:
        seen.state = link.last
    if now - liveness.ran > DEAD_S:
        seen.heartbeats_since = math.inf
        if server.name in rack.state.fenced:
            seen.forwards, seen.is_deaf = False, False
        return
    seen.heartbeats_since = min(seen.heartbeats_since, now)
    if now - liveness.last_sign < DEAD_S:
        # A rewriter that was dead may have restarted, so it must first report what it holds.
        if link or seen.forwards is not False:
            seen.forwards, seen.is_deaf = True, False
    elif liveness.ran - max(liveness.last_sign, seen.heartbeats_since) > _DEAF_S:
        seen.forwards, seen.is_deaf = False, True


def _is_connecting(rack: Rack) -> bool:
    """Whether the switch, or a rewriter with shards, has yet to be heard from for the first time."""
    evidence = rack.evidence
    if evidence.switch_heard < evidence.began and "switch" not in rack.problems:
        return True
    unknown = [s for s in rack.owners if evidence.rewriters[s.name].forwards is None]
    return any(rack.tables or server.link or not server.problem for server in unknown)


def _awaits_evidence(rack: Rack, tenant: Tenant, has_faults: bool) -> bool:
    if _is_connecting(rack):
        return True
    if has_faults:
        return bool(rack.step)  # It is still being installed.
    keys = [(tenant.program.chain, address) for address in gateways_of(tenant)]
    unknown = any(
        rack.evidence.gateways.get(key, GatewayEvidence()).answers is None for key in keys
    )
    return unknown and any(server.link for server in rack.owners)
