"""A real switch with a rack's layout and driver, but no controller. The test plays every neighbour."""

import asyncio
import time
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import NamedTuple

from chainfold.common.prefixes import parse_prefix
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.testbed import software_switch, switch_end
from support.packets import udp, with_vlan

PORTS = range(1, 10)
FIREWALL = """
sets: {bad: {}, good: {}}
functions:
  fw:
    firewall:
      outbound:
        rules:
          - permit ip set good any
          - deny ip set bad any
          - deny udp any set bad range 1000 2000
          - permit ip any any
"""
WIRE = (
    "functions: {fw: {firewall: {outbound: {rules: [deny tcp any any eq 9, permit ip any any]}}}}"
)
ROUTER = """
functions:
  border:
    router:
      live: {}
      interfaces:
        inside: {address: 100.64.0.1/10, mac: "02:00:00:00:aa:01"}
        up1: {address: 192.0.2.2/30, mac: "02:00:00:00:aa:02", twin: up1}
        up2: {address: 192.0.2.6/30}
"""
LINK, AGENT = 7, 9
WIRING = Wiring((LINK,), frozenset(), (LINK,) * 64)
A, X = "100.64.0.9", "198.51.100.7"
OUT, BACK = udp(f"{A}:4000", f"{X}:53"), udp(f"{X}:53", f"{A}:4000")


def allocation(base, *bindings, bank=0, set_space=0):
    own = tuple(PortBinding(base + n, *b)._replace(base=base) for n, b in enumerate(bindings))
    return Allocation(base, 1 << (len(own) - 1).bit_length(), own, bank, bank, set_space)


def flows(make, count=64):
    return [make(f"{A}:{5000 + n}", f"{X}:80", payload=n.to_bytes(4)) for n in range(count)]


class Seen(NamedTuple):
    port: int
    vlans: tuple  # The outermost first.
    frame: bytes  # Without those tags.


def compiled(folder, text, target, **options):
    (path := folder / "chain.yaml").write_text(text)
    return compile_chain(read_chain(path), Options(target, rewriters=0, **options))


class BareSwitch:
    def __init__(self, folder, source, runner, cleanup):
        self.run, self._source, self._cleanup = runner.run, source, cleanup
        links.add_links([(switch_end(n), f"wire{n}") for n in PORTS], 1520)
        self._software = software_switch(source.options, folder)
        self.run(self._software.launch({n: switch_end(n) for n in PORTS}, cleanup))
        self.connect()
        self._taps = {n: links.Tap(f"wire{n}") for n in PORTS}

    def connect(self):
        """As a controller does that knows nothing of the switch yet."""
        self.driver = self.run(self._software.connect(self._source, self._cleanup))
        self.tables, self.layout = ShadowTables(self.driver, None), self.driver.layout
        self.run(self.tables.read())

    def settled(self, writing):
        self.run(writing)
        self.run(self.driver.settle())

    def install(self, wiring, *chains, more=None):
        """Each chain is a pipeline and its allocation."""
        wanted = {
            key: does for chain in chains for key, does, _ in self.layout.whole(*chain, wiring)
        }
        self.run(self.tables.switch_over(wanted | (more or {})))

    def hold(self, owner, entries):
        self.settled(self.tables.hold(owner, entries))

    def edit(self, table, edits):
        parsed = {parse_prefix(text): value for text, value in edits.items()}
        self.settled(self.tables.prefixes.write(table, parsed))

    def reads_back(self):
        """Whether a reading of the switch finds just what was written."""
        written = dict(self.tables.held)
        self.run(self.tables.read())
        assert written == self.tables.held, written.items() ^ self.tables.held.items()
        return True

    def put(self, port, frame, *vlans):
        for vlan in reversed(vlans):
            frame = with_vlan(frame, vlan)
        self._taps[port].send(frame)

    def take(self, count=1, patience=2):
        """All that has come out, once there are so many frames."""
        found, deadline = [], time.monotonic() + patience
        while True:
            for port, tap in self._taps.items():
                with suppress(OSError):  # The test has cut this link.
                    found += [_untagged(port, frame) for frame in tap.waiting()]
            if len(found) >= count or time.monotonic() > deadline:
                return found
            time.sleep(0.002)

    def through(self, port, frame, *vlans):
        self.put(port, frame, *vlans)
        [seen] = self.take()
        return seen

    def finished(self, link, slot, frame):
        """What becomes of a frame that a rewriter has done with."""
        return self.through(link, frame, tags.EXIT | slot)

    def drops(self, port, frame, *vlans):
        self.put(port, frame, *vlans)
        return not self.take(patience=0.08)

    def spread(self, port, frames, *vlans):
        """What becomes of each frame. Their last four bytes must tell them apart."""
        found = {}
        for start in range(0, len(frames), 16):
            for frame in (some := frames[start : start + 16]):
                self.put(port, frame, *vlans)
            found |= {seen.frame[-4:]: seen for seen in self.take(len(some))}
        return [found[frame[-4:]] for frame in frames]


def _untagged(port, frame):
    vlans = ()
    while frame[12:14] == b"\x81\0":
        vlans, frame = (*vlans, int.from_bytes(frame[14:16]) & 0xFFF), frame[:12] + frame[16:]
    return Seen(port, vlans, frame)


@contextmanager
def bare_switch(folder, source):
    cleanup = AsyncExitStack()
    with asyncio.Runner() as runner:
        try:
            yield BareSwitch(folder, source, runner, cleanup)
        finally:
            runner.run(cleanup.aclose())
