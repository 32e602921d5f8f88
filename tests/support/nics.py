"""A rewriter on virtual devices that pass for NICs: see nic_stand_in.c and flow_recorder.c."""

import asyncio

from chainfold.topologies.replay.captures import Record, capture_bytes
from chainfold.topologies.runtime.rewriters import Launch, running_rewriter

_TWO_READINGS_S = 0.6  # A rewriter looks at its devices four times a second.


def on_nics(folder, tools, driver, devices=1, cores=2, arriving=(), options=(), **environment):
    """`arriving` has the frames for each receive queue."""
    for queue in range(cores):
        frames = arriving[queue] if queue < len(arriving) else []
        (folder / f"in{queue}").write_bytes(capture_bytes(Record(0, frame) for frame in frames))
    queues = "".join(f",rx_pcap=in{queue},tx_pcap=out" for queue in range(cores))
    preloaded = f"{tools}/rewriters/libflow-recorder.so {tools}/rewriters/libnic-stand-in.so"
    launch = Launch(
        [f"net_pcap{n}{queues}" for n in range(devices)],
        ["--sleep", "--flows", "1024", *options],
        cores,
        buffers=16384,
        environment={"LD_PRELOAD": preloaded, "DRIVER": driver, **environment},
    )
    return running_rewriter("rewriter", folder, launch)


async def settled(rewriter, frames):
    """The rewriter's state, once it has received so many frames and has looked at its devices."""
    async with asyncio.timeout(30):
        while sum(core["received"] for core in (await rewriter.state())["cores"]) < frames:
            await asyncio.sleep(0.01)
    await asyncio.sleep(_TWO_READINGS_S)
    return await rewriter.state()
