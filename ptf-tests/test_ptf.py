"""Makes the PTF cases part of `make test`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.running import BMV2


def ptf(*arguments):
    command = [sys.executable, Path(__file__).with_name("run.py"), *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


@pytest.mark.parametrize("switch", ["ovs", BMV2])
def test_every_case_passes(switch):
    status, said = ptf(switch)
    assert status == 0, said
    cases = "".join(path.read_text() for path in Path(__file__).with_name("cases").glob("*.py"))
    count = len(re.findall(r"^class \w+\(ChainTest\)", cases, re.MULTILINE))
    assert said.count(" ... ok\n") == count > 10


@pytest.mark.parametrize("switch", ["ovs", BMV2])
@pytest.mark.parametrize(
    ("kind", "case"), [("port-range", "classes.RangeEdges"), ("return", "tags.TagAndReturn")]
)
def test_a_case_fails_when_its_table_is_broken(switch, kind, case):
    status, said = ptf(switch, "--break", kind, case)
    assert status == 1
    assert "Expected packet was not received" in said
