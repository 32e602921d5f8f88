"""Proves that a chain's compiled files do what it says."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from chainfold.common.paths import PACKAGE
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.synthesizer.verify.compare.findings import Findings, ProofFinding
from chainfold.synthesizer.verify.compare.lockstep import Lockstep
from chainfold.synthesizer.verify.machines.rack import RackModel
from chainfold.synthesizer.verify.source.chain import Source
from chainfold.synthesizer.verify.symbolic.space import bounded_memory

_SHORT_TCP = {
    "name": "short-tcp",
    "description": "A TCP segment that ends before its checksum, once a rewriter has translated it.",
}


_ON_A_RACK = (
    {
        "name": "table-filling",
        "description": "That the controller puts the same members and routes in the switch and the rewriters.",
    },
    {
        "name": "blocks",
        "description": "Blocks and FlowSpec rules, which lie outside the chain's entries and only drop.",
    },
)


def _unseen(function: Opaque) -> dict[str, str]:
    text = f"What {function.name} does. The proof holds for any frame that it may send from either side."
    return {"name": "opaque", "description": text}


class Proof(NamedTuple):
    findings: list[ProofFinding]  # Empty if all is proved. Differences of fate come first.
    rack: RackModel
    search: Lockstep

    def as_json(self) -> dict[str, Any]:
        rack, chain = self.rack, self.search.source.chain
        unproved = [_unseen(function) for function in chain.opaque]
        if chain.sets or chain.live_routers:
            unproved += _ON_A_RACK
        return {
            "format": 1,
            "target": rack.report.target,
            "proved": not self.findings,
            "entries": len(rack.switch.entries) if rack.switch else 0,
            "nodes": len(rack.program.nodes),
            "mappings": len({flows.mapping.identity for flows in self.search.flows.values()}),
            "any_contents": {
                "sets": [own.name for own in chain.sets],
                "routers": [router.name for router in chain.live_routers],
            },
            "deviations": rack.report.deviations,
            "unproved": [_SHORT_TCP, *unproved] if self.search.flows else unproved,
            "findings": [
                vars(finding)
                | {"packets": [{"port": p, "frame": f.hex()} for p, f in finding.packets]}
                for finding in self.findings
            ],
        }


def p4info_in(p4src: Path | None) -> Path:
    return (p4src or (PACKAGE / "p4src")) / "v1model.p4info.txt"


def verify(
    chain: Chain,
    files: Mapping[str, bytes],
    folder: Path = Path(),
    p4src: Path | None = None,
    generation: int = 0,
    announce: Callable[[str], None] = lambda _phase: None,
) -> Proof:
    """`files` are those of a compile, by name. `folder` is where messages say that they are."""
    with bounded_memory():
        announce("reading the compiled files")
        rack = RackModel(chain, files, folder, p4info_in(p4src), generation)
        findings = Findings(chain, rack)
        announce("proving")
        search = Lockstep(Source(rack.space, chain), rack, findings)
        search.run()
        findings.add_table_faults()
        findings.add_attachment_faults()
    return Proof(findings.found, rack, search)
