"""A NAPT's connections across edits, rollbacks and moves, on a rack of two rewriters."""

import json

import pytest

from support.editing import PUBLIC, WEB, napt, unnamed
from support.holding import Holder, calls, outbound, saved, text_of
from support.isolating import isolated
from support.running import SLOW, chainfold
from support.tenancy import raw_rack

TARGETS = ["ovs", pytest.param("p4", marks=[pytest.mark.p4, SLOW])]


class OnRack(Holder):
    """`places` has the rack's port and VLAN for each of the chain's devices."""

    def __init__(self, wires, folder):
        super().__init__()
        self._wires, self._folder = wires, folder
        self.places = {"inside": ("inside", 10), "outside": ("outside", 20)}

    def send(self, port, frames):
        names = {place: name for name, place in self.places.items()}
        wire, vlan = self.places[port]
        left = []
        for at in range(0, len(frames), 16):  # So few overflow no queue.
            for frame in frames[at : at + 16]:
                self._wires.put(wire, frame, vlan)
            left += self._wires.take(len(frames[at : at + 16]), patience=1)
        return [(names[port, vlan], frame) for port, vlan, frame in left]

    def apply(self, chain, *more, status=0, **places):
        ports = [f"--port={name}={wire}@{vlan}" for name, (wire, vlan) in places.items()]
        path = saved(text_of(chain), self._folder)
        return chainfold("apply", path, *ports, *more, status=status)

    def ended_by(self, chain, *more, **places):
        return json.loads(self.apply(chain, "--json", *more, **places).stdout)["mappings"]["ended"]


def move_every_shard():
    for name in "r1", "r2":
        chainfold("drain", name)
        chainfold("drain", name, "--undo")


@SLOW
@pytest.mark.parametrize("target", TARGETS)
@isolated
def test_connections_outlive_a_new_port_a_rename_and_a_first_forward(folder, target):
    with raw_rack(folder, target) as (_, wires):
        rack = OnRack(wires, folder)
        rack.apply({"nat": napt()}, **rack.places)
        assert len(rack.open(outbound(48))) == 48

        # A third port takes the chain to other slots, and gives its outside to another function.
        scrubbed = {"nat": napt(), "fw": {"firewall": {"exits": ["scrubber"]}}}
        rack.apply(scrubbed, scrubber=("outside", 30))
        assert rack.broken() == {}

        # With a forward, ports choose the shards, so flows must go to the other rewriter.
        assert rack.ended_by({"edge": napt(forwards=[WEB])}) == 0
        assert rack.broken() == {}


@SLOW
@isolated
def test_moves_and_rollbacks_end_only_what_an_edit_said(folder):
    with raw_rack(folder) as (_, wires):
        rack = OnRack(wires, folder)
        rack.apply({"nat": napt()}, **rack.places)
        assert len(rack.open(outbound(48))) == 48
        assert rack.ended_by({"edge": napt(forwards=[WEB])}) == 0
        assert len(rack.open(calls(8, f"{PUBLIC}:80"))) == 8
        move_every_shard()
        assert rack.broken() == {}

        high = {c for c, seen in rack.held.items() if int(seen.source.split(":")[1]) > 40_000}
        narrow = {"edge": napt(forwards=[WEB], ports="1024-40000", udp_timeout=99)}
        said = rack.apply(narrow, "--dry-run").stdout
        assert "on ports 40001-65535 end" in said and "from 300 s to 99 s" in said
        assert rack.ended_by(narrow) == len(high) > 0
        chainfold("rollback")
        assert set(rack.broken()) == high

        chainfold("rollback", "--to", 1)
        assert {connection.port for connection in rack.broken()} == {"outside"}
        assert len(rack.held) == 48 - len(high)


@SLOW
@isolated
def test_an_unnamed_rewriter_keeps_its_flows_below_a_new_counter(folder):
    with raw_rack(folder) as (_, wires):
        rack = OnRack(wires, folder)
        rack.apply(unnamed(), **rack.places)
        assert len(rack.open(outbound(32))) == 32
        rack.apply(unnamed("-> Counter"))
        assert rack.broken() == {}
        move_every_shard()
        assert rack.broken() == {}


@SLOW
@isolated
def test_flows_follow_a_port_to_a_new_vlan_and_a_swap_is_refused(folder):
    with raw_rack(folder) as (_, wires):
        rack, chain = OnRack(wires, folder), {"nat": napt()}
        rack.apply(chain, **rack.places)
        assert len(rack.open(outbound(32))) == 32
        swapped = {"inside": rack.places["outside"], "outside": rack.places["inside"]}
        assert "would end 32 mappings" in rack.apply(chain, status=2, **swapped).stderr
        assert rack.broken() == {}
        rack.places["inside"] = "inside", 11
        assert rack.ended_by(chain, **rack.places) == 0
        assert rack.broken() == {}
