"""One switch and two rewriters for the whole run. Each case installs its chain in the idle bank,
through the layout and the driver of a rack's controller."""

import asyncio
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path

import ptf
from ptf import testutils
from ptf.base_tests import BaseTest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

from chainfold.synthesizer.backends.openflow.flows import RETURN
from chainfold.synthesizer.backends.p4.entries import RETURNS
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.runtime.testbed import running_testbed

IN, OUT, SIDE = range(3)
SUBSCRIBER, SERVER, PUBLIC = "10.0.0.2", "198.51.100.2", "203.0.113.1"
# Every chain has the same three ports. A case's source joins these elements.
DEVICES = """
    from_in :: FromDevice(in); from_out :: FromDevice(out); from_side :: FromDevice(side);
    to_in :: ToDevice(in); to_out :: ToDevice(out); to_side :: ToDevice(side);
"""
NAPT = f"""
    nat :: IPRewriter(pattern {PUBLIC} 1024-65535 - - 0 1, drop);
    nat [0] -> DecIPTTL -> to_out;
    from_out -> MarkIPHeader(14) -> [1] nat [1] -> DecIPTTL -> to_in;
"""

_runner = asyncio.Runner()
_cleanup = AsyncExitStack()  # Never closed: the namespace ends with the run.


def _compile(source):
    given = testutils.test_params_get()
    unused = "".join(
        f"from_{name} -> Discard;" for name in ("in", "out", "side") if f"from_{name}" not in source
    )
    path = Path(given["folder"], "case.click")
    path.write_text(DEVICES + source + unused)
    target = {"bmv2": "p4", "ovs": "ovs"}[given["switch"]]
    return compile_chain(read_chain(path), Options(target, rewriters=2))


def _tables_of_kind(kind, compiled, testbed):
    """Their ids in the switch, in the bank that the chain runs in."""
    layout, allocation = testbed.tables.layout, compiled.rack.allocation(testbed.bank)
    if kind == "return":
        return {RETURN, RETURNS}
    return {layout.table_at(t.id, allocation) for t in compiled.pipeline.tables if t.kind == kind}


@cache
def _testbed():
    given = testutils.test_params_get()
    starting = running_testbed(_compile(""), Path(given["folder"]), given["mtu"])
    return _runner.run(_cleanup.enter_async_context(starting))


def frame(transport, src=SUBSCRIBER, dst=SERVER, **ip):
    return (
        Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
        / IP(src=src, dst=dst, **ip)
        / transport
        / (b"x" * 20)
    )


def tcp(sport=40000, dport=80, flags="A", **ip):
    return frame(TCP(sport=sport, dport=dport, flags=flags), **ip)


def udp(sport=40000, dport=9000, **ip):
    return frame(UDP(sport=sport, dport=dport), **ip)


@testutils.disabled
class ChainTest(BaseTest):
    """Packets are compared whole, and nothing else may leave by any port."""

    def __init_subclass__(cls):
        cls._disabled = False

    def setUp(self):
        super().setUp()
        self.dataplane = ptf.dataplane_instance
        self.dataplane.flush()
        self.switch = testutils.test_param_get("switch")

    def install(self, source):
        testbed = _testbed()
        self.compiled = _compile(source)
        _runner.run(testbed.install(self.compiled))
        broken = _tables_of_kind(testutils.test_param_get("broken"), self.compiled, testbed)
        # OpenFlow's entries for a table miss stay.
        kept = {
            k: v
            for k, v in testbed.tables.held.items()
            if k.table not in broken or (self.switch == "ovs" and not k.priority)
        }
        _runner.run(testbed.tables.switch_over(kept))
        self._before = self._received()

    def passes(self, packet, out=OUT, becomes=None, port=IN):
        testutils.send_packet(self, port, packet)
        testutils.verify_packet(self, bytes(packet if becomes is None else becomes), out)

    def drops(self, *packets, port=IN):
        for packet in packets:
            testutils.send_packet(self, port, packet)
        testutils.verify_no_other_packets(self)

    def tearDown(self):
        testutils.verify_no_other_packets(self)
        super().tearDown()

    def _received(self):
        return [counters["received"] for counters in _runner.run(_testbed().counters())]

    def rewriter_packets(self):
        """How many each rewriter has taken in since `install`, once the pipeline is quiet."""
        testutils.verify_no_other_packets(self)
        return [now - before for now, before in zip(self._received(), self._before, strict=True)]

    def switch_packets(self, kind):
        tables = _tables_of_kind(kind, self.compiled, _testbed())
        readings = _runner.run(_testbed().tables.driver.read())
        return sum(reading.packets for key, reading in readings.items() if key.table in tables)
