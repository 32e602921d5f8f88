"""Makes the PTF cases part of `make test`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.running import BMV2, SLOW, chainfold, example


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


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["ovs", BMV2])
@pytest.mark.parametrize(
    ("kind", "case"), [("port-range", "classes.RangeEdges"), ("return", "tags.TagAndReturn")]
)
def test_a_case_fails_when_its_table_is_broken(switch, kind, case):
    status, said = ptf(switch, "--break", kind, case)
    assert status == 1
    assert "Expected packet was not received" in said


@pytest.mark.slow
@pytest.mark.parametrize("switch", [pytest.param("ovs", marks=SLOW), BMV2])
def test_probes_pass_until_an_entry_is_wrong(switch, tmp_path):
    target, file = {"ovs": ("ovs", "flows.txt"), "bmv2": ("p4", "entries.txtpb")}[switch]
    chainfold("probe", example("isp-edge"), "--target", target, "-o", tmp_path)
    status, said = ptf(switch, "--probes", tmp_path)
    assert status == 0, said
    assert re.search(r"\d\d+ probes gave what the chain says", said)

    smtp = {"ovs": "tcp_dst=25,", "bmv2": r'value: "\031" mask: "\377\377"'}[switch]
    lines = (tmp_path / file).read_text().splitlines(keepends=True)
    (tmp_path / file).write_text("".join(line for line in lines if smtp not in line))
    status, said = ptf(switch, "--probes", tmp_path)
    assert status == 1
    assert re.search(r":25 .* gave out of NF_\d.outside", said), said
