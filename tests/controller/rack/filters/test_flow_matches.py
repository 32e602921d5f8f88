"""FlowSpec rules as alternatives, against RFC 8955 read literally, and the sessions that they may not cut."""

import random
from ipaddress import IPv4Address

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import parse_prefix
from chainfold.controller.rack.filters.flow_matches import matches_frame, matches_of
from chainfold.controller.rack.filters.protection import protection_of
from chainfold.synthesizer.model.runtime import LiveRouter, RouterInterface
from support.packets import ipv4

DISCARD = {"text": "a rule", "action": "discard"}
OFFSETS = {
    0: 0,
    0x4000: 1,
    0x2000: 4,
    0x2010: 2,
    0x0010: 10,
}  # The IP header's word, and the RFC's bits.
CHOICES = {
    "protocols": [[[6, 6]], [[1, 1], [17, 17]], [[0, 255]], [[6, 47]]],
    "ports": [[[53, 53]], [[0, 65535]], [[0, 0], [80, 90]]],
    "source_ports": [[[53, 80]], [[0, 65535]]],
    "destination_ports": [[[80, 80], [81, 2048]], [[0, 52]]],
    "icmp_types": [[[8, 8]], [[0, 255]], [[0, 3]]],
    "icmp_codes": [[[0, 0]], [[53, 53]]],
    "dscps": [[[0, 0]], [[10, 12]]],
    "lengths": [[[0, 40]], [[41, 65535]]],
    "tcp_flags": [[[2, 0x12]], [[2, 2], [4, 4]], [[0, 0]]],
    "fragments": [[[2, 2]], [[4, 4], [2, 2]], [[0, 6]], [[0, 2]]],
}


def by_the_rfc(rule, proto, sport, dport, dscp, flags, word, length):
    def within(key, *values):
        return key not in rule or any(a <= v <= b for a, b in rule[key] for v in values)

    def masked(key, bits):
        return key not in rule or any(bits & mask == value for value, mask in rule[key])

    def carried(protocols, *keys):
        return not rule.keys() & keys or (proto in protocols and not word & 0x1FFF)

    return (
        carried((6, 17), "ports", "source_ports", "destination_ports")
        and carried((1,), "icmp_types", "icmp_codes")
        and carried((6,), "tcp_flags")
        and within("protocols", proto)
        and within("ports", sport, dport)
        and within("source_ports", sport)
        and within("destination_ports", dport)
        and within("icmp_types", sport >> 8)
        and within("icmp_codes", sport & 0xFF)
        and within("dscps", dscp)
        and within("lengths", length)
        and masked("tcp_flags", flags)
        and masked("fragments", OFFSETS[word])
    )


def test_a_rule_matches_what_the_rfc_says():
    draw, packets, hits = random.Random(2), [], 0
    for _ in range(60):
        values = (
            (1, 6, 17, 47),
            (0, 53, 80, 2048),
            (0, 53, 80),
            (0, 10),
            (2, 0x12, 4),
            list(OFFSETS),
        )
        proto, sport, dport, dscp, flags, word = parts = [draw.choice(each) for each in values]
        ends = f"10.0.0.1:{sport}", f"10.0.0.2:{dport}"
        frame = ipv4(proto, *ends, tos=dscp << 2, flags=flags, fragment=word)
        packets.append((frame, [*parts, len(frame) - 14]))
    for _ in range(150):
        keys = draw.sample(list(CHOICES), draw.randint(1, 3))
        rule = DISCARD | {key: draw.choice(CHOICES[key]) for key in keys}
        try:
            matches = matches_of(rule)
        except ChainfoldError as error:
            assert "no packet" in error.cause
            matches = ()
        for frame, parts in packets:
            wanted = by_the_rfc(rule, *parts)
            assert any(matches_frame(match, frame) for match in matches) == wanted, (rule, parts)
            hits += wanted
    assert hits > 500


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"action": "rate-limit"}, "its action is 'rate-limit'"),
        ({"problem": "it has the component 14"}, "it has the component 14"),
        ({"flow_label": [[1, 1]]}, "component 'flow_label'"),
        ({"fragments": [[1, 1]]}, "'dont-fragment'"),
        ({"fragments": [[8, 8]]}, "'last-fragment'"),
        ({"ports": [[80, 79]]}, "80 to 79 is no range of ports"),
        ({"dscps": [[0, 64]]}, "no range of dscps"),
        ({"tcp_flags": [[3, 1]]}, "no test of TCP flags"),
        ({"source": "2001:db8::/32"}, "IPv"),
        ({"ports": []}, "no packet"),
        ({"icmp_types": [[0, 254]], "icmp_codes": [[0, 254]]}, "over 512 alternatives"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(rule, words):
    with pytest.raises(ChainfoldError, match=words):
        matches_of(DISCARD | rule)


def interface(name, address, length, twin):
    return RouterInterface(name, int(IPv4Address(address)), length, 0, 0, (), name, twin)


INTERFACES = (
    interface("up1", "192.0.2.2", 30, "up1"),
    interface("ix", "198.51.100.9", 24, "ix"),
    interface("lan", "10.0.0.1", 30, ""),
)
PROTECTION = protection_of(
    [LiveRouter("border", INTERFACES, (), (), 1, 1, 1)],
    [int(IPv4Address("198.51.100.1"))],
    (parse_prefix("172.16.0.0/24"),),
)


def test_a_block_may_not_overlap_a_session_or_what_is_listed():
    cutting = {
        "192.0.2.2": "192.0.2.2, the address of border's up1",
        "192.0.2.0/31": "192.0.2.1, the far end of border's up1",
        "198.51.100.0/29": "198.51.100.1, a BGP peer of the rack",
        "172.16.0.7": "172.16.0.0/24, which the rack file protects",
        "172.0.0.0/8": "172.16.0.0/24, which the rack file protects",
    }
    harmless = "192.0.2.4/30", "198.51.100.128/25", "10.0.0.0/8", "172.16.1.0/24"
    found = PROTECTION.against_blocks(set(map(parse_prefix, [*cutting, *harmless])))
    assert found == {parse_prefix(text): what for text, what in cutting.items()}


@pytest.mark.parametrize(
    ("rule", "cut"),
    [
        ({"destination": "192.0.2.2"}, "BGP between 192.0.2.2 and 192.0.2.1"),
        ({"ports": [[179, 179]]}, "BGP between 192.0.2.2 and 192.0.2.1"),
        ({"source": "198.51.100.1", "protocols": [[17, 17]]}, "BFD between"),
        ({"source": "172.16.0.0/16"}, "BGP of 172.16.0.0/24, which the rack file protects"),
        ({"destination": "192.0.2.2", "source_ports": [[123, 123]]}, None),
        ({"destination": "203.0.113.0/24"}, None),
        ({"source": "198.51.100.77"}, None),
        ({"fragments": [[2, 2]]}, None),
        ({"tcp_flags": [[3, 3]]}, None),
    ],
)
def test_a_rule_is_stopped_only_if_it_could_cut_a_session(rule, cut):
    found = PROTECTION.against_rule(matches_of(DISCARD | rule))
    assert found.startswith(cut) if cut else found is None
