"""Follows each tutorial on a copy of the package: its diffs are made, and its commands run."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import chainfold
from support.running import COMMAND, ROOT

PAGE = 75  # Lines.


def patch(package, diff):
    for name, body in re.findall(r"(?m)^--- (.+)\n((?:(?!--- ).*\n)+)", diff):
        old, new = (
            "".join(line[1:] for line in body.splitlines(keepends=True) if line[0] != other)
            for other in "+-"
        )
        text = (package / name).read_text()
        assert text.count(old) == 1, f"{name} no longer has this once:\n{old}"
        (package / name).write_text(text.replace(old, new))


def run(package, session):
    """Each line shown must be in the output. Only a command that shows an error may fail."""
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    environment["PATH"] = f"{Path(COMMAND).parent}:{environment['PATH']}"
    for command, shown in re.findall(r"(?m)^\$ (.+)\n((?:(?!\$ ).*\n)*)", session):
        if command.startswith("make"):  # The copy is what runs, so it needs no build.
            command = f"{command} -f {ROOT}/Makefile -o build"
        done = subprocess.run(
            command, shell=True, cwd=package, env=environment, capture_output=True, text=True
        )
        said = done.stdout + done.stderr
        assert bool(done.returncode) == shown.startswith("chainfold:"), f"{command}\n{said}"
        for line in shown.splitlines():
            assert re.search(".*".join(map(re.escape, line.split("..."))), said), said


@pytest.mark.parametrize(
    "name", ["adding-an-element", pytest.param("adding-a-p4-field", marks=pytest.mark.p4)]
)
def test_a_tutorial_works_and_fits_a_page(name, tmp_path):
    text = (ROOT / "docs" / f"{name}.md").read_text()
    package = shutil.copytree(Path(chainfold.__file__).parent, tmp_path / "chainfold")
    blocks = re.findall(r"(?ms)^```(diff|console)\n(.*?)^```", text)
    for kind, block in blocks:
        (patch if kind == "diff" else run)(package, block)
    assert {kind for kind, _ in blocks} == {"diff", "console"}
    assert text.count("\n") <= PAGE
