"""Decides what a mutant is: caught, harmless, outside the proof, or a failure of the verifier."""

import itertools
from ipaddress import IPv4Address

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.synthesizer.verify.machines.effects import ACTIONS
from chainfold.synthesizer.verify.machines.related_effects import RELATED
from chainfold.synthesizer.verify.proof import verify
from support import packets
from support.mutation.equivalence import described, difference
from support.mutation.frames import ARRIVING, ICMP, TCP, VARIABLES
from support.mutation.mutators import with_tie_broken
from support.mutation.rack_model import Rack
from support.mutation.terms import between, both, equals, no

# OUTSIDE changes only the fate of TCP segments that end before their checksum.
CAUGHT, HARMLESS, OUTSIDE, FAILED = "caught", "harmless", "outside", "failed"
_ARP_IS_STALE = 100  # Seconds. Flows last longer.
_NOT_SHORT = no(both(equals(ARRIVING.proto, TCP), between(ARRIVING.depth, 2 + 8, 2 + 17)))


def _listed(finding):
    return [(port, frame.rstrip(b"\0").hex(), len(frame)) for port, frame in finding.packets]


def _meets_a_flows_service(finding):
    """Such an example is a lone fragment, or ICMP about no flow, so the service drops it as well."""
    if any(_is_icmp_error(frame) for _, frame in finding.packets):
        return True
    return any(ACTIONS[name] in str(finding) for name in RELATED)


def _is_icmp_error(frame):
    if frame[12:14] + frame[23:24] != bytes([8, 0, ICMP]):
        return False
    return frame[packets.transport_at(frame) :][:1] in (b"\x03", b"\x0b", b"\x0c")


def _has_broken_headers(frame):
    """z3's OpenFlow switch takes no IPv4 packet whose length cuts a header, or exceeds the frame."""
    if frame[12:14] != b"\x08\0" or len(frame) < 34:
        return frame[12:14] == b"\x08\0"
    headers_end = packets.transport_at(frame)
    if not int.from_bytes(frame[20:22]) & 0x1FFF:
        headers_end += 20 if frame[23] == TCP else 8
    return not headers_end <= 14 + int.from_bytes(frame[16:18]) <= len(frame)


class Judge:
    def __init__(self, chain, files, real):
        self._chain, self._files, self._real = chain, files, real
        self._model = Rack(files)
        assert not verify(chain, files).findings, "the verifier refuses the original"
        assert difference(self._model, self._model) is None, "z3 does not model the original"

    def verdict(self, mutant):
        """With the reason for a failure."""
        files = self._files | {mutant.file: mutant.content}
        model = Rack(files)
        witness = difference(self._model, model)
        try:
            proof = verify(self._chain, files)
        except ChainfoldError as error:
            return FAILED, f"the verifier refuses files that load: {error}"
        findings = proof.findings
        shown = [finding for finding in findings if finding.kind == "fate"]
        shown = shown or [f for f in findings if f.kind == "state" and f.packets]
        if not shown and witness is None:
            return HARMLESS, ""
        if (
            not shown
            and difference(self._model, model, True) is None
            and self._opens_a_flow(witness)
        ):
            return HARMLESS, ""
        excluded = not shown and proof.as_json()["unproved"]
        if excluded and difference(self._model, model, among=_NOT_SHORT) is None:
            return OUTSIDE, described(witness, self._model, model)
        if not shown and any(finding.kind == "overlap" for finding in findings):
            return CAUGHT, "as entries that tie, of which a switch may pick either"
        if not shown:
            kinds = sorted({finding.kind for finding in findings})
            return (
                FAILED,
                f"missed, with findings {kinds}: {described(witness, self._model, model)}",
            )
        if same := self._unchanged(mutant, shown[0], 0):
            if witness is not None and any(map(_meets_a_flows_service, findings)):
                return CAUGHT, "at a service"
            # z3 follows no packet past ARP, and so has no opinion of a neighbour that is asked again.
            if not self._unchanged(mutant, shown[0], _ARP_IS_STALE):
                return CAUGHT, "after a pause"
            opinion = "no difference" if witness is None else described(witness, self._model, model)
            return FAILED, f"{_listed(shown[0])} gives {same} with both; z3 finds {opinion}"
        if "flows.txt" in files and _has_broken_headers(shown[0].packets[-1][1]):
            return CAUGHT, "on the real switch alone"
        # The verifier also answers for deviating frames, where a rewriter classifies them afresh.
        if witness is None and difference(Rack(self._files, True), Rack(files, True)) is None:
            return FAILED, f"z3 finds no difference, but {_listed(shown[0])} shows one"
        return CAUGHT, ""

    def _opens_a_flow(self, witness):
        """Whether z3's packet, which a mutant drops only after its lookup, leaves a flow in Click too."""
        proto, src, dst, sport, dport, ttl, entry = (
            witness.eval(VARIABLES[name], model_completion=True).as_long()
            for name in ("proto", "src", "dst", "sport", "dport", "ttl", "entry")
        )
        ends = f"{IPv4Address(src)}:{sport}", f"{IPv4Address(dst)}:{dport}"
        interpreter = Interpreter(self._chain)
        outputs = interpreter.send(self._chain.ports[entry], packets.ipv4(proto, *ends, ttl=ttl))
        return not outputs and bool(interpreter.entries)

    def _unchanged(self, mutant, finding, pause):
        """What the packets give, if that is the same with the change as without it."""

        def result(changed):
            outputs, created = self._real.run(self._files | changed, finding.packets, pause)
            return {
                "outputs": [[f.hex() for f in out] for out in outputs],
                "flows": created * (finding.kind == "state"),
            }

        expected = result({})
        if self._real.is_reused:
            assert result({}) == expected, f"the original does not repeat {expected}"
        orders = (True, False) if mutant.line is not None else ()
        contents = itertools.chain(
            [mutant.content], (with_tie_broken(mutant, wins) for wins in orders)
        )
        return expected if all(result({mutant.file: c}) == expected for c in contents) else None
