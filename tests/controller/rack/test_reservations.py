"""A chain's share is kept for it, whatever other chains do."""

import json

import pytest

from chainfold.common.errors import ChainfoldError
from support.carrier import X
from support.isolating import isolated
from support.packets import udp
from support.running import SLOW, chainfold
from support.tenancy import chain_file, raw_rack

ROOM, SHARE = 200, 80


def small(rack):
    rack.rewriter_options = "--flows", str(ROOM)


def add(rack, folder, name, vlan, nat, **share):
    ports = {side: {"port": side, "vlan": vlan} for side in ("inside", "outside")}
    return rack.apply(chain_file(folder, name, nat=nat), name=name, ports=ports, share=share)


def opened(wires, vlan, count, hosts=10):
    """How many of so many flows get through."""
    passed = 0
    for start in range(0, count, 50):
        for n in range(start, min(count, start + 50)):
            wires.put("inside", udp(f"100.64.0.{2 + n % hosts}:{4000 + n}", f"{X}:53"), vlan)
        passed += sum(port == "outside" for port, *_ in wires.take(50, 0.5))
    return passed


def free_flows():
    return json.loads(chainfold("capacity", "--json").stdout)["free"]["flows"]


@SLOW
@pytest.mark.parametrize("nat", ["napt", "carrier_nat"])
@isolated
def test_a_chain_with_no_share_leaves_the_room_of_one_that_has(folder, nat):
    with raw_rack(folder, rewriters=1, prepare=small) as (rack, wires):
        add(rack, folder, "paying", 1, nat, flows=SHARE)
        add(rack, folder, "greedy", 2, nat)
        assert free_flows() == ROOM - SHARE
        # A carrier NAT has records for subscribers and slices too.
        overhead = 0 if nat == "napt" else 30
        assert ROOM - SHARE - overhead <= opened(wires, 2, 250) <= ROOM - SHARE
        assert SHARE - overhead <= opened(wires, 1, 100) <= SHARE

        with pytest.raises(ChainfoldError, match=r"only 8[0-5] flows on each core are not held"):
            add(rack, folder, "paying", 1, nat, flows=SHARE + 20)
        assert free_flows() < 6
        assert add(rack, folder, "paying", 1, nat, flows=SHARE)["how"] == "unchanged"
        assert opened(wires, 2, 50) == 50  # Nothing was evicted.


@SLOW
@isolated
def test_a_firewalls_connections_have_a_share_too(folder):
    def add_firewall(name, vlan, **share):
        rules = {"rules": ["permit ip any any state new"]}
        path = folder / f"{name}.yaml"
        path.write_text(json.dumps({"functions": {"fw": {"firewall": {"outbound": rules}}}}))
        ports = {side: {"port": side, "vlan": vlan} for side in ("inside", "outside")}
        rack.apply(path, name=name, ports=ports, share=share)

    with raw_rack(folder, rewriters=1, prepare=small) as (rack, wires):
        add_firewall("paying", 1, flows=SHARE)
        add_firewall("greedy", 2)
        # Half of each chain's room may be unconfirmed.
        assert opened(wires, 2, 100) == (ROOM - SHARE) // 2
        assert opened(wires, 1, 100) == SHARE // 2
        with pytest.raises(ChainfoldError, match="only 140 flows on each core are not held"):
            add_firewall("paying", 1, flows=141)


@SLOW
@isolated
def test_a_shard_does_not_move_into_promised_room(folder):
    with raw_rack(folder, prepare=small) as (rack, wires):
        add(rack, folder, "paying", 1, "napt", flows=SHARE)
        add(rack, folder, "greedy", 2, "napt")
        for n in range(160):
            wires.put("inside", udp(f"100.64.0.{2 + n % 10}:4000", f"198.51.100.{n}:53"), 2)
        assert len(wires.take(160)) == 160
        assert "no room for the state" in chainfold("drain", "r2", status=2).stderr
        assert opened(wires, 1, 100) == SHARE


@pytest.mark.p4
@SLOW
@isolated
def test_a_share_of_entries_is_kept_in_tables_that_have_a_size(folder):
    def apply(name, vlan, rules, *more, status=0):
        ports = [
            word for side in ("inside", "outside") for word in ("--port", f"{side}={side}@{vlan}")
        ]
        path = chain_file(folder, name, range(1, 2 * rules, 2))
        return chainfold("apply", path, "--name", name, *ports, *more, status=status).stderr

    with raw_rack(folder, "p4", rewriters=1):
        apply("paying", 1, 5)
        tables = json.loads(chainfold("capacity", "--json").stdout)["tables"]
        size = min(table["size"] for table in tables if "acl" in table["name"])
        assert "room for a share of" in apply("paying", 1, 5, "--entries", 2 * size, status=2)
        apply("paying", 1, 5, "--entries", size - 20)
        assert "has room for" in apply("greedy", 2, 200, status=2)
        apply("paying", 1, 200)
