"""Follows each worked example of an extension on a copy of the package."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import chainfold
from support.manual import blocks, commands, page, patch
from support.running import COMMAND, ROOT

PAGE = 75  # Lines.


def run(package, session):
    """Each line shown must be in the output. Only a command that shows an error may fail."""
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    environment["PATH"] = f"{Path(COMMAND).parent}:{environment['PATH']}"
    for _, command, shown in commands(session):
        if command.startswith("make"):  # The copy has no Makefile of its own.
            command = f"{command} -f {ROOT}/Makefile"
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
def test_a_worked_example_works_and_fits_a_page(name, tmp_path):
    text = page(name)
    package = shutil.copytree(Path(chainfold.__file__).parent, tmp_path / "chainfold")
    for block in blocks(text):
        (patch if block.language == "diff" else run)(package, block.text)
    assert {block.language for block in blocks(text)} == {"diff", "console"}
    assert text.count("\n") <= PAGE
