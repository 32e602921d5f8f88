"""The package, installed away from the checkout."""

import errno
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from chainfold.topologies.replay.captures import read_capture
from support.running import ROOT, SLOW


def run(*command, **more):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, folder, *more):
    """Into a new environment that borrows only the dependencies from this one."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    site = next((folder / "env").glob("lib/*/site-packages"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "env/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--ignore-installed",
        source,
        *more,
    )
    command = folder / "env/bin/chainfold"
    chain = next(
        Path(line)
        for line in run(command, "examples", cwd=folder).splitlines()
        if "isp-edge" in line
    )
    assert chain.is_relative_to(site)
    assert "traffic classes" in run(
        command, "compile", chain, "--target", "ovs", "-o", "tables", cwd=folder
    )
    return [
        command,
        "replay",
        chain,
        "--in",
        f"inside={chain.parent / 'inside.pcap'}",
        "-o",
        "out",
        "--via",
    ]


@SLOW
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_compile_and_replay_work_on_a_bundled_example(source, tmp_path):
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT)
    replay = install(
        next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}", tmp_path
    )
    for via in ("software", "ovs"):
        run(*replay, via, cwd=tmp_path)
        assert len(read_capture(tmp_path / "out/NF_3.outside.pcap")) == 4
    package = next(tmp_path.glob("env/lib/*/site-packages/chainfold"))
    (tmp_path / "short.c").write_text(
        re.search(r"(?s)```c\n(.*?)```", (ROOT / "docs/foreign.md").read_text())[1]
    )
    run(
        "cc",
        "short.c",
        f"-I{package}/include",
        f"-L{package}/lib",
        "-lchainfold-worker",
        "-pthread",
        cwd=tmp_path,
    )
    assert subprocess.run([tmp_path / "a.out", tmp_path / "none"]).returncode == errno.ENOENT
    assert os.access(package / "bin/chainfold-matcher", os.X_OK)


@pytest.mark.slow
def test_without_dpdk_it_compiles_and_says_what_replay_needs(tmp_path):
    replay = install(ROOT, tmp_path, "--config-settings=setup-args=-Drewriter=disabled")
    done = subprocess.run([*replay, "software"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert "install DPDK" in done.stderr
