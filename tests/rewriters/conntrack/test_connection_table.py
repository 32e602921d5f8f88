"""A firewall's table on the real rewriter: its quotas, its links to a NAT, and moves of its shards."""

import json

import pytest

from chainfold.controller.rewriter.client import ARRIVING, FROZEN
from support.carrier import Edge, X, Y, fragments, segment
from support.packets import ACK, RST, SYN, parse, udp
from support.resident import resident
from support.running import SLOW

HOST, OTHER, SERVER = "10.0.0.5", "10.0.0.6", "10.0.0.80"
ESTABLISHED = "permit ip any any state established,related"
NATS = {
    "napt": {"napt": {"address": "203.0.113.1"}},
    "carrier": {"carrier_nat": {"subscribers": "10.0.0.0/24", "pool": "203.0.113.0/30"}},
}


def firewall(first=(), nat=None, **connections):
    rules = {
        "outbound": {"rules": [*first, ESTABLISHED, "permit ip any any state new"]},
        "inbound": {"rules": [ESTABLISHED, f"permit tcp any host {SERVER} eq 80 state new"]},
    }
    functions = {"fw": {"firewall": rules | {"connections": connections}}}
    return json.dumps({"functions": functions | ({"nat": NATS[nat]} if nat else {})})


def syns(source, target, count):
    return [segment(source.format(n % 250 + 1, 2000 + n), target, SYN) for n in range(count)]


def talks(box, inside, remote):
    """Whether data crosses each way, on a connection that `connect` has opened."""
    sent = box.out(segment(inside, remote, ACK, 1001, 5001))
    return bool(sent and box.back(segment(remote, parse(sent[0]).source, ACK, 5001, 1001)))


def test_floods_from_both_sides_fill_the_table_and_cost_no_connection_anything(edge):
    box = edge(text=firewall(capacity=400))
    opened = [(f"{HOST}:{1000 + n}", f"{X}:443") for n in range(40)]
    for ends in opened:
        box.connect(*ends)
    assert len(box.back(*syns("192.0.2.{}:{}", f"{SERVER}:80", 1000))) == 200
    assert box.drops == {"quota": 800}
    box.connect(f"{OTHER}:1", f"{X}:443")  # The flood from outside has left the inside its room.
    assert len(box.out(*syns("10.0.1.{}:{}", f"{Y}:80", 1000))) == 400 - 200 - 41
    assert box.count("connections") == 400 and box.drops["table_full"] == 841
    assert all(talks(box, *ends) for ends in opened)
    box.at(122)
    assert box.count("connections") == 41 and all(talks(box, *ends) for ends in opened)


def test_one_host_gets_its_share_of_the_table_and_of_its_sides_unconfirmed_room(edge):
    box = edge(text=firewall(capacity=80, host_share=25))
    assert len(box.out(*syns(HOST + ":{1}", f"{X}:80", 50))) == 10
    for port in range(1, 21):
        box.connect(f"{OTHER}:{port}", f"{X}:80")
    assert not box.out(segment(f"{OTHER}:21", f"{X}:80", SYN))
    assert box.drops == {"host_share": 41}
    assert box.back(segment(f"{X}:80", f"{OTHER}:1", RST, 5001))
    box.at(12)
    box.connect(f"{OTHER}:21", f"{X}:80")


def test_a_packet_that_the_rules_drop_makes_no_connection(edge):
    box = edge(text=firewall(["deny udp any any eq 53 state new"]))
    assert not box.out(udp(f"{HOST}:5", f"{X}:53")) and not box.back(udp(f"{X}:53", f"{HOST}:5"))
    assert box.count("connections") == 0


def test_a_source_whose_datagrams_never_end_displaces_only_its_own(edge):
    box = edge(text=firewall())
    first, *others = fragments(udp(f"{HOST}:5", f"{X}:53", payload=bytes(3000)))
    assert not box.out(*others)
    hog = udp(f"{OTHER}:5", f"{X}:53", payload=bytes(100))
    assert not box.out(*(fragments(hog, 64, number)[1] for number in range(3000)))
    assert box.out(first) == [first, *others]
    assert box.drops == {"orphan_fragment": 3000 - 256}


@pytest.mark.parametrize("nat", NATS)
def test_links_to_a_nat_never_give_a_packet_another_flows_record(edge, nat):
    """The second round's flows take the records of the first's, in the opposite order."""
    box = edge(text=firewall(nat=nat))
    flows = [(f"10.0.0.{2 + n % 7}:{2000 + n // 2}", f"198.51.100.{n}:53") for n in range(100)]
    for seconds, order in (0, flows), (1000, flows[::-1]):
        box.at(seconds)
        requests = [udp(*ends) for ends in order]
        publics = [parse(frame).source for frame in box.out(*requests)]
        replies = [udp(ends[1], public) for ends, public in zip(order, publics, strict=True)]
        for _ in range(3):
            assert [parse(frame).target for frame in box.back(*replies)] == [e[0] for e in order]
            assert [parse(frame).source for frame in box.out(*requests)] == publics
    assert not box.back(udp("198.51.100.200:53", publics[0]))


@pytest.mark.parametrize("nat", [None, *NATS])
def test_a_packet_meets_its_connection_and_its_nat_on_one_core(edge, nat):
    box = edge(cores=2, text=firewall(nat=nat))
    flows = [(f"10.0.0.{2 + n}:2000", f"198.51.100.{1 + n // 2}:443") for n in range(32)]
    for ends in flows:
        box.connect(*ends)
    assert all(core["connections"] for core in box.state()["cores"])
    assert box.count("handed_in") == box.count("passed_on")  # None was handed on after a lookup.


@pytest.fixture
def two(tmp_path):
    """The owner of every shard, and a rewriter that awaits them."""
    with resident(1) as first, resident(1) as second:
        boxes = Edge(first, tmp_path), Edge(second, tmp_path)
        for box in boxes:
            box.at(0)
            box.load(firewall())
        boxes[1].ask("assign", [ARRIVING] * 64)
        yield boxes


def test_a_connection_moves_with_its_shard_and_catches_up_with_what_passed_meanwhile(two):
    old, new = two
    inside, remote = f"{HOST}:1", f"{X}:443"
    old.connect(inside, remote)
    assert old.out(udp(inside, remote)) and old.out(segment(f"{HOST}:2", remote, SYN, 7))
    old.ask("assign", [FROZEN] * 64)
    new.ask("adopt", old.ask("export", range(64)))
    # The next owner would refuse the ACK to a SYN-ACK that it has not seen, so that must wait.
    late = segment(remote, f"{HOST}:2", SYN | ACK, 9, 8)
    assert not old.back(late) and not old.out(udp(f"{HOST}:3", remote))
    assert old.drops == {"shard_moving": 2}
    new.ask("assign", [0] * 64)
    ahead = 3_000_000  # So much has crossed the old owner since the export.
    assert new.back(segment(remote, inside, ACK, 5001 + ahead, 1001 + ahead))
    assert new.out(segment(inside, remote, ACK, 1001 + ahead, 5001 + ahead))
    assert new.back(udp(remote, inside)) and new.back(late)
    assert new.out(segment(f"{HOST}:2", remote, ACK, 8, 10))
    assert not new.back(segment(remote, inside, RST, 5001 + 2 * ahead))
    assert not new.back(udp(remote, f"{HOST}:3"))


def test_a_shard_that_is_given_away_takes_its_connections_along(edge):
    box = edge(cores=2, text=firewall())
    box.ask("assign", [0] * 64)
    box.connect(f"{HOST}:1", f"{X}:443")
    box.ask("assign", [1] * 64)
    assert box.count("connections") == 0


def test_connections_outlive_a_change_of_rules_but_not_their_firewall(edge):
    box = edge(text=firewall())
    kept, denied = (f"{HOST}:1", f"{X}:443"), (f"{HOST}:1", f"{X}:22")
    box.connect(*kept)
    box.connect(*denied)
    box.load(firewall(["deny tcp any any eq 22"]))
    assert talks(box, *kept) and not talks(box, *denied)
    box.load(json.dumps({"functions": {"fw": {"firewall": {}}}}))
    box.at(1)
    assert box.count("connections") == 0


@SLOW
def test_a_stray_ack_opens_nothing_if_the_chain_says_so(edge):
    for setting, passes in ("new", True), ("invalid", False):
        box = edge(text=firewall(stray_acks=setting))
        assert bool(box.out(segment(f"{HOST}:1", f"{X}:443", ACK, 5, 6))) == passes
