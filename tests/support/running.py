"""Runs the command, as a user would."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from chainfold.common import programs
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture

ROOT = Path(__file__).resolve().parents[2]
COMMAND = str(Path(sys.executable).with_name("chainfold"))
BMV2 = pytest.param("bmv2", marks=pytest.mark.p4)
SLOW = pytest.mark.slow
SWITCHES = ["ovs", "openflow13", BMV2]
VIAS = ["software", *SWITCHES]
# For what the rewriter decides, where the two OpenFlow targets hardly differ.
OPENFLOW13 = pytest.param("openflow13", marks=SLOW)
STATE_VIAS = [pytest.param("software", marks=SLOW), "ovs", OPENFLOW13, BMV2]


def slow_but(values, *quick):
    """Leaves all but `quick` to `make slow`. A value that has marks of its own keeps to those."""
    assert all(value in values for value in quick)
    marked = type(BMV2)
    return [
        value if value in quick or isinstance(value, marked) else pytest.param(value, marks=SLOW)
        for value in values
    ]


def example(name):
    return next((ROOT / "examples" / name).glob("chain.*"))


def corpus(*parts):
    if not os.environ.get("CHAINFOLD_CORPUS"):
        pytest.skip("CHAINFOLD_CORPUS is not set")
    return Path(os.environ["CHAINFOLD_CORPUS"], *parts)


def need(*names):
    for program in names:
        if not shutil.which(program, path=programs.search_path()):
            pytest.skip(f"{program} is not on PATH")


def chainfold(*arguments, status=0, **more):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **more
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def scenario(module, name, *arguments):
    """What a function of a module in this folder returns, in a process and namespaces of its own."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"support.{module}", name, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
            ),
        },
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def compile_to(folder, chain, target, *more):
    chainfold("compile", chain, "--target", target, "-o", folder, *more)
    return json.loads((folder / "report.json").read_text())


class Result(NamedTuple):
    records: dict[str, list[Record]]  # By port, without the function's name where that is unique.
    stats: dict

    def __getitem__(self, port):
        return [frame for _, frame in self.records[port]]

    @property
    def frames(self):
        return [frame for records in self.records.values() for _, frame in records]

    @property
    def packets(self):
        return [rewriter["packets"] for rewriter in self.stats["rewriters"]]

    def drops(self, reason):
        return sum(rewriter["drops"].get(reason, 0) for rewriter in self.stats["rewriters"])


def replay_files(chain, via, files, *more, env=None):
    with tempfile.TemporaryDirectory() as out:
        inputs = [word for port, file in files.items() for word in ("--in", f"{port}={file}")]
        chainfold(
            "replay",
            chain,
            "--via",
            via,
            *inputs,
            "-o",
            out,
            *more,
            env={**os.environ, **(env or {})},
        )
        records = {path.stem: read_capture(path) for path in Path(out).glob("*.pcap")}
        devices = [name.partition(".")[2] for name in records]
        names = [d if devices.count(d) == 1 else n for n, d in zip(records, devices, strict=True)]
        stats = json.loads(Path(out, "stats.json").read_text())
        return Result(dict(zip(names, records.values(), strict=True)), stats)


def replay(chain, via, inputs, *more, env=None):
    """`inputs` are (port, frame), a millisecond apart, or (port, frame, time)."""
    captures = {}
    for index, (port, frame, *time) in enumerate(inputs):
        captures.setdefault(port, []).append(Record(time[0] if time else 1 + index / 1000, frame))
    with tempfile.TemporaryDirectory() as folder:
        files = {port: Path(folder, f"{n}.pcap") for n, port in enumerate(captures)}
        for port, records in captures.items():
            files[port].write_bytes(capture_bytes(records))
        return replay_files(chain, via, files, *more, env=env)
