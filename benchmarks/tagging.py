"""Makes the frames that a switch would send a rewriter."""

import tempfile
from pathlib import Path

from benchmarks.workloads import Workload
from chainfold.controller.rewriter.client import ELSEWHERE
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.ir.plan import SHARDS
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from chainfold.topologies.runtime.rewriters import Launch, running_rewriter


async def tagged_frames(workload: Workload, parent: Path) -> list[bytes]:
    """Those of the workload's frames that need state, with their tags.

    A rewriter that owns no shard classifies each and steers it away under the tag that a switch
    would write. Only the marks of that steering have to be cleared.
    """
    unsorted = b"\x81\x00" + tags.unclassified(0, 0).to_bytes(2)
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        records = (Record(0, frame[:12] + unsorted + frame[12:]) for frame in workload.frames)
        (folder / "in").write_bytes(capture_bytes(records))
        launch = Launch(
            ["net_pcap0,rx_pcap=in,tx_pcap=out"], ["--stepped", "--sleep", "--flows", "1"]
        )
        async with running_rewriter("the tagger", folder, launch) as rewriter:
            await rewriter.load(0, workload.program)
            await rewriter.assign([ELSEWHERE] * SHARDS)
            await rewriter.step(0, len(workload.frames))
        frames = [frame for _, frame in read_capture(folder / "out")]
    steered = (f for f in frames if int.from_bytes(f[14:16]) & tags.KIND_MASK == tags.SHARD)
    return [frame[:20] + bytes([frame[20] & 0xF1, 64]) + frame[22:] for frame in steered]


def untagged(frame: bytes) -> bytes:
    return frame[:12] + b"\x08\x00" + frame[22:]


def shard_of(frame: bytes) -> int:
    return frame[15]
