"""Runs the output of `chainfold probe` on a switch that already holds its entries.

PTF's ports must have the switch's port numbers, as in the folder's report.json. Test parameters:

probes     the folder
rewriters  their control sockets, in the order of their ports; start them with --manual-clock
quiet      the seconds without a frame after which a packet counts as done (0.03)
"""

import asyncio
from pathlib import Path

import ptf
from ptf import testutils
from ptf.base_tests import BaseTest

from chainfold.controller.rewriter.client import TICKS_PER_SECOND, RewriterClient
from chainfold.synthesizer.reference import expectations
from chainfold.synthesizer.reference.packet_text import packet_text
from chainfold.topologies.loaders.artefacts import read_artefacts
from chainfold.topologies.runtime.testbed import prepare

PATIENCE = 2  # Seconds to wait for a frame that should come.


class Probes(BaseTest):
    def setUp(self):
        super().setUp()
        self.dataplane = ptf.dataplane_instance
        given = testutils.test_params_get()
        file = Path(given["probes"], expectations.FILE)
        self.artefacts = artefacts = read_artefacts(file.parent)
        self.numbers = dict(zip(artefacts.ports, artefacts.rack.ports, strict=True))
        self.names = {number: name for name, number in self.numbers.items()}
        self.probes = expectations.from_json(file.read_bytes(), str(file), artefacts.ports)
        self.sockets, self.quiet = given.get("rewriters", ()), given.get("quiet", 0.03)
        needed = len(artefacts.rack.rewriters)
        self.assertEqual(len(self.sockets), needed, f"give the sockets of {needed} rewriters")

    def exchange(self, port, frame, is_enough):
        self.dataplane.send(0, self.numbers[port], frame)
        outputs = []
        while True:
            seen = self.dataplane.poll(timeout=self.quiet if is_enough(outputs) else PATIENCE)
            if not isinstance(seen, self.dataplane.PollSuccess):
                return outputs
            outputs.append((self.names[seen.port], bytes(seen.packet)))

    async def failures(self):
        rewriters = [await RewriterClient.connect(str(path), Path(path)) for path in self.sockets]
        await prepare(self.artefacts, rewriters)
        found = []
        for number, case in enumerate(self.probes.cases):
            for rewriter in rewriters:  # So that the flows of the probe before have expired.
                await rewriter.set_clock(number * self.probes.apart * TICKS_PER_SECOND)
            *openers, (port, frame) = case.packets
            for opener in openers:
                self.exchange(*opener, bool)
            if not case.accepts(outputs := self.exchange(port, frame, case.accepts)):
                seen = "; ".join(f"out of {p}, {packet_text(f)}" for p, f in outputs) or "nothing"
                found.append(
                    f"probe {number}, for {case.purpose}: {packet_text(frame)} gave {seen}"
                )
                if len(found) == 10:
                    break
        for rewriter in rewriters:
            rewriter.close()
        return found

    def runTest(self):
        self.dataplane.flush()
        failures = asyncio.run(self.failures())
        self.assertFalse(failures, "\n".join(failures))
        print(f"{len(self.probes.cases):,} probes gave what the chain says")
