"""A rewriter whose log disk is full loses no entry, however it is taken out of service."""

import asyncio
import time
from contextlib import closing

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rewriter.client import RewriterClient
from chaos.hindered import kill, with_small_log_disk
from chaos.refusing import full
from support.carrier import X
from support.isolating import isolated
from support.packets import udp
from support.running import SLOW, chainfold
from support.tenancy import chain_file, raw_rack

LOG_NAME = "nat-20260101T000000Z-0123456789abcdef-000000.jsonl"


def open_flows(wires, port):
    assert all(
        wires.through("inside", udp(f"100.64.0.{n}:{port}", f"{X}:53")) for n in range(2, 18)
    )


def logged(folder, port):
    """The different `map` lines for an inside port."""
    lines = {line for path in folder.rglob("nat-*") for line in path.read_bytes().splitlines()}
    return [line for line in lines if b'"map"' in line and b'"inside_port":%d,' % port in line]


def ask(folder, command, body):
    async def once():
        with closing(await RewriterClient.connect("r1", folder / "r1.sock")) as link:
            return await link.command(command, body)

    return asyncio.run(once())


def until_full(rack):
    rack.until(lambda status: "cannot write its log" in str(status["problems"]))


@SLOW
@isolated
def test_a_lone_rewriter_takes_changes_and_its_entries_outlast_a_stop(folder):
    with raw_rack(folder, rewriters=1, prepare=with_small_log_disk("r1")) as (rack, wires):
        rack.apply(chain_file(folder, "chain"))
        with full(rack.logs / "r1"):
            until_full(rack)
            rack.apply(chain_file(folder, "chain", [1]))
            open_flows(wires, 4000)
            rack.stop("r1")
            assert not logged(rack.logs, 4000)
            assert "the log's end is in r1.sock.spare" in (folder / "r1.log").read_text()
            rack.start_rewriter("r1")
            until_full(rack)
        rack.settle()
        assert len(logged(rack.logs, 4000)) == 16 and not (folder / "r1.sock.spare").exists()

        for command in "fetch", "drop 0", "keep":
            for name in "../r1.log", f"../{LOG_NAME}", "nat-Z-/.jsonl", "n" * 5000, "":
                with pytest.raises(ChainfoldError, match="name of a log file"):
                    ask(folder, command, name.encode() + b"\nx" * (command == "keep"))
        for text in b"longer", b"short":
            ask(folder, "keep", f"{LOG_NAME}\n".encode() + text)
        assert (rack.logs / "r1" / LOG_NAME).read_bytes() == b"longer"


@SLOW
@isolated
def test_a_drain_saves_the_entries_that_wait_behind_a_full_spare_folder(folder):
    with raw_rack(folder, prepare=with_small_log_disk("r2")) as (rack, wires):
        rack.apply(chain_file(folder, "chain"))
        chainfold("drain", "r1")
        rack.stop("r1")
        spare = folder / "r2.sock.spare"
        with full(rack.logs / "r2"):
            rack.until(lambda _: any(spare.glob("nat-*")))
            with (spare / LOG_NAME).open("wb") as file:
                file.truncate(64 << 20)
            time.sleep(2)  # The rewriter measures the folder each second.
            open_flows(wires, 4000)
            rack.until(lambda status: status["rewriters"][1]["log"]["waiting"] == 16)

            rack.start_rewriter("r1")
            chainfold("drain", "r1", "--undo")
            rack.until(lambda status: status["rewriters"][0]["state"] == "up")
            chainfold("drain", "r2")
            kill(rack, "r2")
        # Each mapping is logged by r2 when it is made, and by r1 when it takes it over.
        assert len(logged(rack.logs, 4000)) == 32 and not (spare / LOG_NAME).exists()
