"""`verify`, `diff`, `probe` and assertions on a carrier NAT."""

import json
import shutil

import pytest

from support.carrier import chain_text
from support.running import chainfold, compile_to


@pytest.mark.parametrize(
    "change",
    [
        {"pool": "203.0.113.4/30"},
        {"subscribers": "100.64.0.0/11"},
        {"filtering": "address_dependent"},
        {"exempt": "198.51.100.53"},
        {"timeouts": {"udp": 301}},
        {"forwards": [{"public": "203.0.113.1:80", "to": "100.64.0.5"}]},
    ],
)
def test_a_program_with_other_settings_is_caught(change, click, tmp_path):
    chain, other = click(chain_text(), "chain.yaml"), click(chain_text(**change), "other.yaml")
    for path in chain, other:
        compile_to(tmp_path / path.stem, path, "software")
    shutil.copy(tmp_path / "other/rewriter.program", tmp_path / "chain")
    chainfold("verify", chain, "--compiled", tmp_path / "chain", status=1)


def test_a_switch_that_lets_a_subscriber_past_the_nat_is_caught(write, tmp_path):
    chain = write(chain_text())
    compile_to(tmp_path / "out", chain, "ovs")
    with (tmp_path / "out/flows.txt").open("a") as flows:
        flows.write("table=0,priority=999,in_port=1,ip,nw_src=100.64.0.77,actions=output:2\n")
    said = chainfold("verify", chain, "--compiled", tmp_path / "out", status=1).stdout
    assert "100.64.0.77" in said


def test_an_assertion_sees_that_an_exempt_destination_shows_inside_addresses(write, tmp_path):
    def compiled(status, **settings):
        never = {"never": {"to": "outside", "leaving": "src net 100.64.0.0/10"}}
        text = json.dumps(json.loads(chain_text(**settings)) | {"assertions": {"hidden": never}})
        given = write(text), "--target", "ovs", "-o", tmp_path / "out"
        return chainfold("compile", *given, status=status)

    compiled(0)
    assert "198.51.100.53" in compiled(2, exempt="198.51.100.53").stderr


def test_diff_names_a_new_exemption(click):
    old, new = click(chain_text(), "old.yaml"), click(chain_text(exempt="8.8.8.8"), "new.yaml")
    assert "8.8.8.8" in chainfold("diff", old, new, status=1).stdout
    chainfold("diff", old, old)


def test_probes_pass_on_a_real_switch(write, tmp_path):
    chain = write(chain_text(pool="203.0.113.1"))
    chainfold("probe", chain, "--target", "ovs", "-o", tmp_path / "probes")
    given = "--via", "ovs", "--probes", tmp_path / "probes", "-o", tmp_path / "out"
    assert json.loads(chainfold("replay", chain, *given, "--json").stdout)["failures"] == []


def test_a_traced_ping_is_answered_by_its_translated_identifier(write):
    said = chainfold(
        "trace", write(chain_text()), "inside", "icmp 100.64.0.2 > 198.51.100.7", "--reply"
    ).stdout
    assert said.count("out nat.inside: icmp 198.51.100.7 > 100.64.0.2") == 2
