"""`diff`: its rules, and that its examples really change."""

import json

import pytest

from support.carrier import chain_text
from support.running import chainfold, example, replay

CHAIN = """\
functions:
  fw:
    firewall:
      outbound: {{rules: [{outbound}]}}
      inbound: {{rules: [{inbound}]}}
  rt:
    router:
      interfaces: {{inside: {{}}, outside: {{}}, side: {{}}}}
      routes: [10.0.0.0/8 inside, {route} default outside]
  nat:
    napt: {{address: {public}}}
"""
OLD = {
    "outbound": "deny tcp any any eq 25, permit ip any any",
    "inbound": "permit ip any any",
    "route": "",
    "public": "203.0.113.1",
}


@pytest.fixture
def chains(click):
    return lambda **new: (
        click(CHAIN.format(**OLD), "old.yaml"),
        click(CHAIN.format(**OLD | new), "new.yaml"),
    )


def changes(old, new):
    found = json.loads(chainfold("diff", old, new, "--json", status=1).stdout)["changes"]
    return {(each["entry"], each["replies"], each["change"]): each for each in found}


@pytest.mark.parametrize(
    ("edit", "change", "match"),
    [
        ({"outbound": "permit ip any any"}, "allowed", "part of tcp any > any:25"),
        ({"outbound": "deny udp any 192.0.2.0 0.0.0.255 range 50 60, " + OLD["outbound"]}, "dropped", "udp any > 192.0.2.0/24:50-60"),
        ({"route": "192.0.2.0/25 side,"}, "elsewhere", "part of icmp/tcp/udp any > 192.0.2.0/25"),
        ({"public": "203.0.113.2"}, "rewritten", "part of icmp/tcp/udp any > any"),
    ],
)  # fmt: skip
def test_a_change_is_said_as_a_rule_whose_example_really_changes(chains, edit, change, match):
    old, new = chains(**edit)
    found = changes(old, new)["fw.inside", False, change]
    assert [rule["match"].partition(", except")[0] for rule in found["rules"]] == [match]
    assert (
        change != "rewritten" or "and icmp/tcp/udp any > 10.0.0.0/8" in found["rules"][0]["match"]
    )
    inputs = [(p["port"], bytes.fromhex(p["frame"])) for p in found["rules"][0]["packets"]]
    before, after = (replay(chain, "software", inputs) for chain in (old, new))
    assert before.records != after.records
    assert (len(before.frames), len(after.frames)) == (change != "allowed", change != "dropped")


def test_replies_are_said_by_their_inside_addresses(chains):
    old, new = chains(inbound="deny ip any 10.9.0.0 0.0.255.255, permit ip any any")
    (rule,) = changes(old, new)["nat.outside", True, "dropped"]["rules"]
    assert rule["match"] == "part of icmp/tcp/udp any > 10.9.0.0/16"
    assert rule["packets"][-1]["text"].startswith("tcp ")
    said = chainfold("diff", old, new, status=1).stdout
    assert "newly dropped, replies into fw.inside or nat.outside or rt.side" in said
    assert "new.yaml:5: " in said


def test_chains_that_differ_only_in_form_are_alike(chains):
    old, new = chains(outbound="deny tcp any any range 25 25, deny tcp host 1.1.1.1 any eq smtp, permit ip any any")  # fmt: skip
    assert chainfold("diff", old, new).stdout == "the two chains treat every packet alike\n"
    assert json.loads(chainfold("diff", *[example("two-zones")] * 2, "--json").stdout)["same"]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"timeouts": {"udp": 600}}, ["timeouts.udp goes from 300 to 600", "no mapping ends"]),
        ({"pool": "203.0.113.0/29"}, ["pool goes from 203.0.113.0/30 to 203.0.113.0/29", "no mapping ends", "it keeps to 32 shards, so that its mappings can stay; `shards: 64` would end them, and spread the pool over more cores"]),
        ({"block": 256}, ["block goes from none to 256", "every mapping ends, since its `block` changes"]),
        ({"ports": "2048-65535"}, ["ports goes from 1024-65535 to 2048-65535", "the mappings on ports 1024-2047 end"]),
        ({"shards": 8}, ["shards goes from 32 to 8", "every mapping ends, since its shards go from 32 to 8"]),
    ],
)  # fmt: skip
def test_a_carrier_nats_settings_are_said_with_the_mappings_that_they_end(click, edit, said):
    old, new = click(chain_text(), "old.yaml"), click(chain_text(**edit), "new.yaml")
    found = json.loads(chainfold("diff", old, new, "--json", status=1).stdout)
    state = found["state"]
    assert bool(found["changes"]) == ("pool" in edit)  # Only that changes which packets go where.
    assert [line for line in state if "quotas" not in line] == [f"nat: {line}" for line in said]


@pytest.mark.parametrize(
    "text", [chain_text(routed=True), CHAIN.format(**OLD)], ids=["carrier", "napt"]
)
def test_a_renamed_function_is_compared_with_what_it_was(click, text):
    renamed = text.replace('"nat"', '"cgn"').replace("  nat:", "  cgn:")
    old, new = click(text, "old.yaml"), click(renamed, "new.yaml")
    assert chainfold("diff", old, new, status=1).stdout == "nat is renamed cgn\n"
