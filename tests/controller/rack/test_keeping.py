"""A change says how many mappings it ends, and ends no valid one unless it is told to."""

import json

import pytest

from support.carrier import X, Y, address, chain_text, port, segment
from support.isolating import isolated
from support.packets import SYN, parse, reply_to, udp
from support.releases import history
from support.running import SLOW, chainfold
from support.tenancy import raw_rack

HOSTS = [f"100.64.0.{n}" for n in range(2, 34)]


def chain(folder, **settings):
    (path := folder / "chain.yaml").write_text(chain_text(**settings))
    return path


def opened(wires, own_port=4000):
    return [wires.through("inside", udp(f"{host}:{own_port}", f"{X}:53")) for host in HOSTS]


def answered(wires, sent, expected):
    """How many of those flows a reply still comes back on."""
    for frame in sent:
        wires.put("outside", reply_to(frame))
    return len(wires.take(expected)) + len(wires.take(1, patience=0.2))


@pytest.mark.parametrize("target", ["ovs", pytest.param("p4", marks=[pytest.mark.p4, SLOW])])
@isolated
def test_what_a_change_ends_is_said_first_and_valid_mappings_need_consent(folder, target):
    with raw_rack(folder, target) as (rack, wires):
        rack.apply(chain(folder))
        sent = opened(wires)

        grown = chain(folder, pool="203.0.113.0/29", timeouts={"udp": 600})
        said = chainfold("apply", grown, "--dry-run").stdout
        assert "nat: pool goes from 203.0.113.0/30 to 203.0.113.0/29" in said
        assert "nat: timeouts.udp goes from 300 to 600" in said
        assert "mappings: 0 of 32 would end" in said
        rack.apply(grown)
        assert answered(wires, sent, 32) == 32

        blocks = chain(folder, pool="203.0.113.0/29", block=256)
        dry = chainfold("apply", blocks, "--dry-run")
        assert "nat: every mapping ends, since its `block` changes" in dry.stdout
        assert "mappings: 32 of 32 would end" in dry.stdout
        assert "it needs --disruptive" in dry.stdout + dry.stderr
        refusal = chainfold("apply", blocks, status=2).stderr
        assert "would end 32 mappings whose address and port stay valid" in refusal
        assert answered(wires, sent, 32) == 32

        # The operator has taken an address away, so its mappings need no consent.
        found = rack.apply(chain(folder, pool="203.0.113.0-203.0.113.2"))
        kept = [frame for frame in sent if address(parse(frame).source) != "203.0.113.3"]
        assert found["mappings"] == {"live": 32, "ended": 8, "needless": 0, "uncounted": []}
        assert "nat: the mappings on 203.0.113.3/32, 203.0.113.4/30 end" in found["diff"]
        assert answered(wires, sent, 24) == len(kept) == 24
        assert all(opened(wires, 5000))

        assert json.loads(chainfold("rollback", "--json").stdout)["mappings"]["ended"] == 0
        assert answered(wires, kept, 24) == 24


@SLOW
@isolated
def test_connections_that_would_go_round_the_nat_are_counted(folder):
    def counts(path, **more):
        found = rack.apply(path, dry_run=True, **more)["mappings"]
        return found["live"], found["ended"], found["needless"]

    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(chain(folder))
        for server in X, X, Y:
            assert wires.through("inside", segment(f"{HOSTS[0]}:4000", f"{server}:80", SYN))
        assert wires.through("inside", udp(f"{HOSTS[1]}:4000", f"{Y}:53"))
        assert counts(chain(folder, exempt=X)) == (3, 1, 1)
        assert counts(chain(folder, routed=True)) == (3, 0, 0)
        swapped = {"inside": {"port": "outside"}, "outside": {"port": "inside"}}
        assert counts(chain(folder), ports=swapped) == (3, 3, 3)
        rules = [f"deny tcp any host {Y}", "permit ip any any"]
        functions = {"fw": {"firewall": {"outbound": {"rules": rules}}}}
        functions |= json.loads(chain_text())["functions"]
        (folder / "denying.yaml").write_text(json.dumps({"functions": functions}))
        assert counts(folder / "denying.yaml") == (3, 1, 0)


@SLOW
@pytest.mark.parametrize("detour", ["a smaller pool", "other shards"])
@isolated
def test_blocks_rest_though_a_change_gives_them_to_another_rewriter(folder, detour):
    def blocks(frames):
        ends = [parse(frame).source for frame in frames if frame]
        return {(address(end), port(end) // 1024) for end in ends}

    settings = {"pool": "203.0.113.0/31", "block": 1024}
    with raw_rack(folder) as (rack, wires):
        rack.apply(chain(folder, **settings))
        before = blocks(opened(wires))
        if detour == "other shards":
            rack.apply(chain(folder, **settings, shards=4), disruptive=True)
        else:
            rack.apply(chain(folder, **settings | {"pool": "203.0.113.0"}))
            chainfold("rollback")
        others = (udp(f"100.64.1.{n}:4000", f"{X}:53") for n in range(48))
        after = blocks(wires.through("inside", frame) for frame in others)
        assert (len(before), len(after), before & after) == (32, 48, set())


@SLOW
@isolated
def test_a_rollback_at_its_deadline_is_never_refused(folder):
    with raw_rack(folder) as (rack, wires):
        rack.apply(chain(folder))
        rack.apply(chain(folder, block=256), disruptive=True)
        assert all(opened(wires))
        assert "would end 32 mappings" in chainfold("rollback", status=2).stderr
        rack.apply(chain(folder), disruptive=True, confirm_within=2)
        assert all(opened(wires, 5000))
        rack.until(lambda status: status["chains"][0]["version"] == 4)
        assert history(rack)[-1]["note"] == "rollback to 2"


@SLOW
@isolated
def test_options_stay_and_their_changes_are_shown(folder):
    with raw_rack(folder, rewriters=1) as (rack, _):
        chainfold("apply", chain(folder), "--keep-rules")
        chainfold("apply", chain(folder, mss=1400))
        assert rack.client.ask("GET", "chains", "default")["keep_rules"]
        swapped = "--port", "inside=outside", "--port", "outside=inside"
        said = chainfold("apply", folder / "chain.yaml", *swapped, "--dry-run").stdout
        assert "nat.inside moves from the rack's inside to its outside" in said
        assert "alike" not in said
        said = chainfold("apply", folder / "chain.yaml", "--no-keep-rules").stdout
        assert "--keep-rules is turned off" in said
