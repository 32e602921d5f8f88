"""What a NIC needs that a virtual device does not: buffers, a look at its counters, and setting up."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.workloads import Workload
from chainfold.cli import rack_screens
from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from chainfold.topologies.runtime.links import add_links
from chainfold.topologies.runtime.rewriters import binary
from support.isolating import isolated
from support.nics import on_nics

ADDRESS = "0000:3b:00.0"


@pytest.fixture
def folder():
    with scratch_folder() as path:
        yield path


def test_jumbo_frames_go_on_once_the_transmit_queue_holds_all_that_it_can(folder, tools, click):
    wire = Workload("wire", click("FromDevice(a) -> Queue -> ToDevice(a);"), [])
    options = "--software", "--stepped", "--mtu", "9000"
    frames = [bytes(9014)] * 2500

    async def run():
        nics = on_nics(folder, tools, "net_i40e", cores=1, arriving=[frames], options=options)
        async with nics as rewriter:
            await rewriter.load(0, wire.program)
            return await rewriter.step(0, len(frames))

    (core,) = asyncio.run(run())["cores"]
    assert (core["transmitted"], core["drops"]["no_buffer"]) == (2500, 0)


@pytest.mark.parametrize("burst", [1, 7])
def test_a_small_burst_still_gets_frames_from_a_driver_that_uses_vectors(
    burst, folder, tools, click
):
    wire = Workload("wire", click("FromDevice(a) -> Queue -> ToDevice(a);"), [])
    options = "--software", "--burst", str(burst)

    async def run():
        nics = on_nics(folder, tools, "net_ice", 1, 1, [[bytes(60)] * 80], options, VECTORS="1")
        async with nics as rewriter, asyncio.timeout(30):
            await rewriter.load(0, wire.program)
            while (core := (await rewriter.state())["cores"][0])["received"] < 80:
                await asyncio.sleep(0.02)
            return core

    assert asyncio.run(run())["transmitted"] == 80


def test_a_pool_that_the_queues_could_empty_is_refused(folder, tools):
    async def run():
        async with on_nics(folder, tools, "net_i40e", options=["--buffers", "3000"]):
            pass

    with pytest.raises(ChainfoldError, match="can hold 5888 buffers; raise --buffers"):
        asyncio.run(run())


def test_a_nics_own_drops_and_its_link_are_reported(folder, tools):
    async def run():
        async with on_nics(folder, tools, "net_ice", cores=1) as rewriter, asyncio.timeout(30):
            (before,) = (await rewriter.state())["devices"]
            (folder / "counters").write_text("5000000000 2 3 4")
            (folder / "cut").touch()
            after = before
            while after["link"] or not after["drops"]["oerrors"]:
                await asyncio.sleep(0.02)
                (after,) = (await rewriter.state())["devices"]
            return before, after

    before, after = asyncio.run(run())
    assert before["link"] and not any(before["drops"].values())
    assert after["drops"] == {"imissed": 5_000_000_000, "rx_nombuf": 2, "ierrors": 3, "oerrors": 4}
    _, row = rack_screens._devices({"rewriters": [{"name": "r1", "devices": [after]}]})
    assert " ".join(row.split()) == "r1 net_pcap0 net_ice down no 5,000,000,000 2 3 4"


def refusal(folder, *devices, own=()):
    """What a rewriter says when it does not start with these options."""
    eal = f"--no-huge -m 64 --no-shconf --no-telemetry --lcores 0@{min(os.sched_getaffinity(0))}"
    done = subprocess.run(
        [binary(), *eal.split(), *devices, "--", "--control", "socket", *own],
        cwd=folder,
        env={"SYSFS_PCI_DEVICES": str(folder / "devices"), "RUNTIME_DIRECTORY": str(folder)},
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert done.returncode == 2
    return done.stderr


def complaint_about(folder, device, driver):
    """What the rewriter says of an Intel card that exists only in a made-up sysfs.

    The card has no registers there, so DPDK can never start it.
    """
    (folder / "devices").mkdir()
    if device:
        card = folder / "devices" / ADDRESS
        card.mkdir()
        (card / "vendor").write_text("0x8086\n")
        (card / "device").write_text(f"{device:#06x}\n")
        (card / "driver").symlink_to(f"../../drivers/{driver}")
    return refusal(folder, "-a", ADDRESS, "--vdev=net_null0")


@pytest.mark.parametrize(
    ("device", "driver", "words"),
    [
        (None, None, "there is no such PCI device"),
        (0x1572, "i40e", "it is bound to i40e; bind it to vfio-pci"),
        (0x1572, "vfio-pci", "no DPDK driver has started it; install its librte-net package"),
    ],
)
def test_a_nic_that_did_not_start_is_not_left_out_in_silence(folder, device, driver, words):
    assert f"NIC {ADDRESS}: {words}" in complaint_about(folder, device, driver)


@pytest.mark.skipif(
    any(Path("/lib/firmware").glob("**/ice/ddp/ice.pkg")), reason="this machine has the DDP file"
)
def test_an_ice_card_without_its_ddp_file_says_what_to_install(folder):
    said = complaint_about(folder, 0x1592, "vfio-pci")
    assert "needs its DDP file" in said and "install firmware-misc-nonfree" in said


@pytest.mark.parametrize("device", ["net_af_packet0,iface=missing", "net_pcap0,rx_pcap=missing"])
def test_a_virtual_device_that_did_not_start_is_not_left_out_in_silence(folder, device):
    said = refusal(folder, "--no-pci", f"--vdev={device}", "--vdev=net_null0")
    assert f"--vdev {device.partition(',')[0]} did not start" in said


@isolated
def test_an_mtu_that_a_linux_interface_cannot_take_names_the_remedy(folder):
    add_links([("server0", "switch0")], 9000)
    said = refusal(folder, "--no-pci", "--vdev=net_af_packet0,iface=server0", own=["--mtu", "1512"])
    assert "with --mtu 1512; leave that out" in said, said


def test_help_needs_neither_devices_nor_hugepages():
    assert "--control PATH" in subprocess.check_output([binary(), "--help"], text=True)
