"""What a switch is given of a chain with address sets and live routes."""

import pytest

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import Decision, Edit, Emit, Invoke, Lookup, Unclassified
from chainfold.synthesizer.model.fields import DST
from chainfold.synthesizer.reference.field_values import value_of
from support.live_shapes import ACCESS, FIREWALL, SHAPES, UP1, UP2, router, text_of
from support.packets import SYN, tcp, udp
from support.running import SLOW, slow_but

MTU = {"mtu": 1500}
WEB = tcp("100.64.0.7:5000", "8.8.8.8:80", flags=SYN)


@pytest.fixture
def compiled(write):
    def compile_for(target, functions, **more):
        return compile_chain(read_chain(write(text_of(functions, **more))), Options(target))

    return compile_for


def leaf_for(compiled, port, frame):
    """Where the switch's rules take a packet that is in no set."""

    def first(rules, default):
        for match, target, _ in rules:
            if all(c.holds(0 if c.field.address else value_of(frame, c.field)) for c in match):
                return target
        return default

    entry = compiled.plan.ports.index(port), "ipv4"
    [start] = (start for start in compiled.placement.starts if start[:2] == entry)
    node = first(start.guards, start.node)
    while isinstance(node, Decision):
        node = first(node.rules, node.default)
    return node


@pytest.mark.parametrize("target", slow_but(["ovs", "p4"], "ovs"))
@pytest.mark.parametrize(
    ("shape", "uplink", "twin"),
    [
        ("alone", "rt.up1", "rt.up1_twin"),
        ("inside a carrier NAT", "nat.outside", "rt.outside_twin"),
    ],
)
def test_the_switch_carries_bgp_and_bfd_by_itself(target, shape, uplink, twin, compiled):
    built = compiled(target, SHAPES[shape])
    for entry, out, source, to in (
        (uplink, twin, "192.0.2.1", "192.0.2.2"),
        (twin, uplink, "192.0.2.2", "192.0.2.1"),
    ):
        for frame in (
            tcp(f"{source}:40000", f"{to}:179", flags=SYN, ttl=1),
            tcp(f"{source}:179", f"{to}:40000", ttl=1),
            udp(f"{source}:49152", f"{to}:3784", ttl=255),
        ):
            assert leaf_for(built, entry, frame) == Emit(Edit(), built.plan.ports.index(out))


@pytest.mark.parametrize(
    ("target", "inside", "up1", "up2", "exits"),
    [
        ("ovs", {}, {}, {}, {"up1", "up2"}),
        ("ovs", {}, MTU, {}, {"up2"}),
        ("ovs", MTU, MTU, MTU, {"up1", "up2"}),
        ("ovs", MTU, {"mtu": 1400}, MTU, {"up2"}),
        ("p4", {}, MTU, {}, {"up1", "up2"}),
        ("openflow13", {}, {}, {}, set()),
    ],
)
def test_the_switch_routes_only_where_nothing_is_left_to_do(
    target, inside, up1, up2, exits, compiled
):
    """The interface `inside` leads to a firewall, so it is never among them."""
    rt = router(live={}, inside=ACCESS | inside, up1=UP1 | up1, up2=UP2 | up2)
    built = compiled(target, {"fw": FIREWALL, "rt": rt})
    ports = {name: built.plan.ports.index(f"rt.{name}") for name in exits}
    assert built.placement.route_exits == ({"rt": ports} if exits else {})
    assert (leaf_for(built, "fw.inside", WEB) in built.placement.routed) == bool(exits)


@pytest.mark.parametrize(
    "shape", ["inside a carrier NAT", pytest.param("inside a NAPT", marks=SLOW)]
)
def test_a_route_lookup_goes_to_the_rewriter_that_has_the_state_after_it(shape, compiled):
    built = compiled("ovs", SHAPES[shape])
    leaf, leaves = leaf_for(built, "fw.inside", WEB), built.program.classes
    assert leaf.action.op is ActionType.ROUTE and leaf not in built.placement.routed
    if any(isinstance(other, Lookup) for other in leaves):
        assert built.placement.shard_fields[leaf] is DST
    else:
        actions = (other.action for other in leaves if isinstance(other, Invoke))
        out = next(action for action in actions if action.op is ActionType.CARRIER_NAT_OUT)
        assert built.placement.shard_fields[leaf] == out.owners


@pytest.mark.parametrize(("target", "seen"), [("ovs", "bcde"), ("p4", "bcde"), ("onos", "")])
def test_packets_that_meet_a_set_which_the_switch_lacks_go_to_a_rewriter(target, seen, compiled):
    rules = [f"deny tcp set {name} any eq {port}" for port, name in enumerate("edcba", 1)]
    firewall = {"firewall": {"outbound": {"rules": [*rules, "permit ip any any"]}}}
    built = compiled(target, {"fw": firewall}, sets=dict.fromkeys("abcde"))
    assert built.placement.sets == (tuple(seen), ())
    leaves = [leaf_for(built, "fw.inside", tcp("1.1.1.1:9", f"2.2.2.2:{n}")) for n in range(1, 7)]
    assert [leaf == Unclassified() for leaf in leaves] == [not seen] * 4 + [True, False]


@pytest.mark.parametrize(
    ("outbound", "inbound", "by_destination"),
    [
        (["deny ip set s any", "deny tcp any set s"], [], ("s",)),
        (
            ["permit tcp any set s", "deny tcp any any"],
            ["permit tcp set s any", "deny tcp any any"],
            ("s",),
        ),
        (["permit ip set s set s", "deny ip any set s"], [], ()),
        (["deny ip set s set s"], [], ()),
    ],
)
def test_no_verdict_needs_the_switch_to_edit_both_of_a_sets_tables_at_once(
    outbound, inbound, by_destination, compiled
):
    rules = {"outbound": outbound, "inbound": inbound}
    firewall = {way: {"rules": [*own, "permit ip any any"]} for way, own in rules.items()}
    built = compiled("ovs", {"fw": {"firewall": firewall}}, sets={"s": None})
    assert built.placement.sets[1] == by_destination
