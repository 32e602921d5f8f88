"""The P4 program, its entries, and the P4Runtime controller."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from finsy.proto import p4r
from google.protobuf import text_format

from support.packets import udp
from support.running import (
    ROOT,
    SLOW,
    chainfold,
    compile_to,
    corpus,
    example,
    replay,
    scenario,
    slow_but,
)

ISP = example("isp-edge")
P4SRC = ROOT / "p4src"


def entries(report, *kinds):
    return sum(table["entries"] for table in report["tables"] if table["kind"] in kinds)


def edited(folder, file, *changes):
    shutil.copytree(P4SRC, folder / "p4src", dirs_exist_ok=True)
    text = (P4SRC / file).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "p4src" / file).write_text(text)
    return folder / "p4src"


@pytest.mark.p4
def test_p4c_has_no_warning_and_the_bundled_p4info_is_current(tmp_path):
    command = [
        "p4c-bm2-ss",
        "--Werror",
        "v1model.p4",
        "-o",
        tmp_path / "out.json",
        "--p4runtime-files",
        tmp_path / "p4info.txt",
    ]
    done = subprocess.run(command, cwd=P4SRC, capture_output=True, text=True)
    # p4c says this of every table with an action selector, and no option quiets it.
    said = re.sub(r".*not support default_action.*action profiles.*\n.*\n.*\n", "", done.stderr)
    assert (done.returncode, said) == (0, "")
    assert (tmp_path / "p4info.txt").read_text() == (P4SRC / "v1model.p4info.txt").read_text(), (
        "run make p4info"
    )


@pytest.mark.p4
def test_the_tofino_program_type_checks():
    if not os.environ.get("CHAINFOLD_TNA_INCLUDE"):
        pytest.skip("CHAINFOLD_TNA_INCLUDE does not name the folder of tna.p4")
    command = [
        "p4test",
        "--Werror",
        "-D__TARGET_TOFINO__=1",
        f"-I{os.environ['CHAINFOLD_TNA_INCLUDE']}",
        "./tna.p4",
    ]
    done = subprocess.run(command, cwd=P4SRC, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_entries_are_a_write_request_and_need_no_p4c(tmp_path):
    chainfold("compile", ISP, "--target", "p4", "-o", tmp_path, env={"PATH": ""})
    report = json.loads((tmp_path / "report.json").read_text())
    request = text_format.Parse((tmp_path / "entries.txtpb").read_text(), p4r.WriteRequest())
    assert len(request.updates) == sum(table["entries"] for table in report["tables"])
    assert request.updates[-1].entity.table_entry.is_default_action
    assert report["deviations"] == []


@pytest.mark.slow
@pytest.mark.parametrize("target", slow_but(["p4", "tofino"], "p4"))
def test_the_largest_acl_costs_an_entry_a_rule_and_fits(target, tmp_path):
    report = compile_to(tmp_path, corpus("snf", "acl_8550", "chain.prop"), target)
    assert entries(report, "acl", "route") <= 8550 + 50
    assert 0 < entries(report, "port-range") < 20
    assert target == "p4" or report["tofino"]["stages"] <= 12


def test_tofino_entries_rank_the_first_rule_lowest(click, tmp_path):
    chain = click(
        "FromDevice(in) -> MarkIPHeader(14) -> IPFilter(deny src 10.0.0.1, allow src net 10/8) -> ToDevice(out)"
    )
    report = compile_to(tmp_path / "out", chain, "tofino")
    rows = json.loads((tmp_path / "out/bfrt.json").read_text())["entries"]
    rules = sorted(
        (r for r in rows if r["table_name"].endswith("stage_1.acl") and "src" in r["key"]),
        key=lambda r: r["key"]["$MATCH_PRIORITY"]["value"],
    )
    assert [(r["key"]["src"]["mask"], bool(r["data"]["class"])) for r in rules] == [
        (0xFFFFFFFF, False),
        (0xFF000000, True),
    ]
    assert report["tofino"]["tcam_blocks_by_table"]["stage_1.acl"] == 5


@SLOW
def test_a_list_too_long_for_tofino_is_refused_with_the_numbers(click, tmp_path):
    rules = ", ".join(f"allow src 10.0.{n // 250}.{n % 250}" for n in range(15000))
    chain = click(f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({rules}) -> ToDevice(out)")
    command = "compile", chain, "--target", "tofino", "-o", tmp_path / "out"
    assert (
        "stage_1.acl needs 15,001 entries and holds 13,824" in chainfold(*command, status=2).stderr
    )
    roomy = edited(tmp_path, "shared/sizes.p4", ("13824", "99999"))
    assert "Tofino has 12" in chainfold(*command, "--p4src", roomy, status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.p4
def test_edited_p4_is_what_runs(click, tmp_path):
    source = edited(
        tmp_path, "shared/forwarding.p4", ("hdr.ipv4.ttl - hops", "hdr.ipv4.ttl - hops - hops")
    )
    chain = click("FromDevice(in) -> MarkIPHeader(14) -> DecIPTTL -> ToDevice(out)")
    result = replay(chain, "bmv2", [("in", udp("1.1.1.1:1", "2.2.2.2:2"))], "--p4src", source)
    assert result["out"] == [udp("1.1.1.1:1", "2.2.2.2:2", ttl=62)]


@pytest.mark.p4
@pytest.mark.slow
def test_the_lab_names_what_an_edit_broke(tmp_path):
    def complaint(file, *changes):
        return chainfold(
            "lab",
            ISP,
            "--switch",
            "bmv2",
            "--p4src",
            edited(tmp_path, file, *changes),
            input="",
            status=2,
        ).stderr

    said = complaint(
        "shared/stage.p4",
        ('@name("proto")', '@name("protocol")'),
        ("view.dport: ternary", "view.dport: range"),
    )
    assert "table stage_1.acl has no ternary key proto" in said
    assert "table stage_1.acl has no ternary key dport" in said
    assert "shared/stage.p4:22: p4c says:" in complaint(
        "shared/stage.p4", ("verdict.generation:", "verdict.age:")
    )


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["ovs", pytest.param("p4", marks=pytest.mark.p4)])
def test_a_full_table_names_the_rule_and_leaves_the_old_program(switch):
    found = scenario("controller_scenarios", "full_table", switch)
    assert "large.click:" in found["error"]
    assert {"ovs": "is full", "p4": "stage_1.acl"}[switch] in found["error"]
    assert found["forwarded"] == [True, True]


def test_without_bmv2_the_commands_say_what_to_install(tmp_path):
    bare = {"PATH": str(tmp_path)}
    assert (
        "github.com/p4lang/behavioral-model"
        in chainfold("lab", ISP, "--switch", "bmv2", env=bare, status=2).stderr
    )
    findings = {f["name"]: f for f in json.loads(chainfold("doctor", "--json", env=bare).stdout)}
    assert {"p4c", "BMv2", "Open vSwitch", "DPDK", "hugepages", "privileges"} <= findings.keys()
    assert findings["DPDK"]["present"]
    assert not findings["p4c"]["present"]
    assert "github.com/p4lang/p4c" in findings["p4c"]["detail"]


@pytest.mark.parametrize(
    ("required", "status", "said"),
    [("", 0, "P4 is not tested"), ("1", 1, "CHAINFOLD_REQUIRE_P4=1, but")],
)
def test_a_missing_p4c_is_a_loud_skip_or_a_failure(required, status, said):
    command = [
        sys.executable,
        "-P",
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "p4c_has_no_warning",
    ]
    done = subprocess.run(
        command, env={"PATH": "", "CHAINFOLD_REQUIRE_P4": required}, capture_output=True, text=True
    )
    assert (done.returncode, said in done.stdout) == (status, True)
