"""Runs a random chain, unsynthesized, under FastClick."""

import re
import subprocess

import pytest

from chainfold.synthesizer.reference import frames
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from support import random_chains
from support.allowed import Run
from support.conversations import IncomparableError

# What a device does to the annotations. FastClick does not always start with them clear.
_RECEIVE = """elementclass Receive {
    input -> MarkMACHeader -> Paint(0, 19) -> SetIPAddress(0.0.0.0) -> c :: Classifier(0/01%01, -);
    c [0] -> SetPacketType(BROADCAST) -> output; c [1] -> SetPacketType(HOST) -> output };"""


def draft(rng, services):
    """A random chain whose meaning in Click is sound."""
    while _is_miscompiled(drawn := random_chains.draft(rng, services)):
        pass
    # In front of a later fragment, Unstrip finds whatever the buffer last held.
    bare, wrapped = (
        r"(IPFragmenter\(\d+\)) -> Unstrip\(14\)",
        r"\1 -> EtherEncap(0x0800, 2:0:0:0:0:1, 2:0:0:0:0:2)",
    )
    return drawn._replace(functions=tuple(re.sub(bare, wrapped, text) for text in drawn.functions))


def _is_miscompiled(drawn):
    """Click gets an order test under a mask wrong if the value has bits outside the mask."""
    tests = re.findall(r"& (\d+) [<>]=? (\d+)", "".join(drawn.functions))
    return any(int(value) & ~int(mask) for mask, value in tests)


class Clicked:
    """A device for `conversations`. Each frame runs its whole episode again, in a new process."""

    def __init__(self, draft, chain, folder):
        self._chain = chain
        self._folder = folder
        self._dumps = []  # The port of each file.
        # A frame's first byte in the capture names its entry.
        sorter = f"Classifier({', '.join(f'0/{n:02x}' for n in range(len(chain.entries)))})"
        lines = [_RECEIVE, "RandomSeed(1);"]
        lines += [self._function(f"NF_{n}", text) for n, text in enumerate(draft.functions, 1)]
        lines.append(f"FromDump(in.pcap, BURST 1, STOP true) -> entries :: {sorter};")
        for n, port in enumerate(chain.entries):
            lines.append(f"entries [{n}] -> Strip(1) -> [{port[-1]}] {port[:-3]};")
        for port in re.findall(r"NF_\d\.d\d", " ".join([*chain.links, *chain.entries])):
            peer = chain.links.get(port)
            onward = f"[{peer[-1]}] {peer[:-3]}" if peer else self._dump(port)
            lines.append(f"{port[:-3]} [{port[-1]}] -> {onward};")
        (folder / "whole.click").write_text("\n".join(lines))

    def _function(self, name, text):
        text = re.sub(r"FromDevice\(d(\d)\)", r"input [\1] -> Receive", text)
        text = re.sub(r"Queue -> ToDevice\(d(\d)\)", r"[\1] output", text)
        text = re.sub(r"ToDevice\((\w+)\)", lambda m: self._dump(f"{name}.{m[1]}"), text)
        return f"{name} :: {{ {text} }};"

    def _dump(self, port):
        self._dumps.append(port)
        return f"ToDump(out{len(self._dumps)}.pcap)"

    def forget(self):
        self._records = []
        self._tables = [{}, {}]  # If flows get the first back end, and the last.
        self._counts = [0] * len(self._dumps)

    def _never_ends(self, port, frame):
        runs = [
            Run(self._chain, lambda options, own, n=n: own or options[-n], entries, as_click=True)
            for n, entries in enumerate(self._tables)
        ]
        for run in runs:
            run.send(port, frame)
        return any(run.endless for run in runs)

    def send(self, port, frame):
        """Click would read any frame as IPv4, and follow a loop for ever."""
        if not frames.is_ipv4(frame) or self._never_ends(port, frame):
            raise IncomparableError
        self._records.append(Record(1, bytes([self._chain.entries.index(port)]) + frame))
        (self._folder / "in.pcap").write_bytes(capture_bytes(self._records))
        done = subprocess.run(
            ["click", "whole.click"], cwd=self._folder, capture_output=True, text=True, timeout=20
        )
        if "vector.hh" in done.stderr:  # As on `icmp and dst port != 1` with another rule.
            pytest.skip("FastClick aborts on one of this chain's filters")
        assert done.returncode == 0, done.stderr
        outputs = []
        for n, name in enumerate(self._dumps):
            records = read_capture(self._folder / f"out{n + 1}.pcap")
            outputs += [(name, out) for _, out in records[self._counts[n] :]]
            self._counts[n] = len(records)
        return outputs
