"""Puts flows.json through ONOS's own codec, with the program in tests/synthesizer/backends/onos."""

import fcntl
import json
import os
import shutil
import subprocess
from functools import cache

from support.running import ROOT, need

SOURCE, BUILD = ROOT / "tests/synthesizer/backends/onos", ROOT / "build/onos"


def _run(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@cache
def _class_path():
    need("mvn", "java")
    BUILD.mkdir(parents=True, exist_ok=True)
    stamp, sources = BUILD / "built", [SOURCE / "pom.xml", *SOURCE.glob("src/*.java")]
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another of pytest's workers may be building it.
        if not stamp.exists() or any(s.stat().st_mtime > stamp.stat().st_mtime for s in sources):
            _run("mvn", "-B", "-q", "-f", SOURCE, "compile", "dependency:copy-dependencies")
            stamp.touch()
    return f"{BUILD / 'classes'}{os.pathsep}{BUILD / 'dependency'}/*"


def decode(batch, flows, echo):
    """Write the entries that ONOS would send a switch to `flows`, and its GET /flows to `echo`."""
    _run("java", "-XX:TieredStopAtLevel=1", "-cp", _class_path(), "Decode", batch, flows, echo)


def as_installed(compiled):
    """A folder for target openflow13, with the entries that ONOS makes of those in `compiled`."""
    folder = compiled.with_name(f"{compiled.name}-installed")
    folder.mkdir()
    decode(compiled / "flows.json", folder / "flows.txt", folder / "echo.json")
    shutil.copy(compiled / "rewriter.program", folder)
    report = json.loads((compiled / "report.json").read_text())
    (folder / "report.json").write_text(json.dumps(report | {"target": "openflow13"}))
    return folder
