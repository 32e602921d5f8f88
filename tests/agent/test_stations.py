"""What the agent learns from the frames of a range of VLANs."""

from chainfold.agent.ports.stations import (
    MOST_ON_A_VLAN,
    PROBATION_S,
    UNASKED_PROBATION_S,
    Stations,
)
from support.packets import arp, udp, with_vlan

OWN, ALICE = bytes.fromhex("020000000001"), bytes.fromhex("02000000a11c")


def heard(stations, mac, vlan, now=0):
    frame = udp("10.0.0.5:1", "192.0.2.1:2")
    return stations.arrived(with_vlan(frame[:6] + mac + frame[12:], vlan), now)


def vlans(frames):
    return [int.from_bytes(frame[14:16]) for frame in frames]


def reply(mac):
    return mac + udp("192.0.2.1:2", "10.0.0.5:1")[6:]


def test_a_reply_goes_to_one_vlan_and_an_unknown_station_is_only_asked_for():
    stations = Stations(range(100, 104), OWN)
    asked = stations.leaving(reply(ALICE), 0)
    assert vlans(asked) == [100, 101, 102, 103]
    assert {frame[16:18] for frame in asked} == {b"\x08\x06"}
    assert stations.leaving(reply(ALICE), 0.5) == []
    heard(stations, ALICE, 102)
    assert stations.leaving(reply(ALICE), 1) == [with_vlan(reply(ALICE), 102)]
    assert stations.for_switch() == {int.from_bytes(ALICE): 102}


def test_arp_goes_first_to_the_vlan_that_had_the_address():
    stations = Stations(range(100, 104), OWN)
    heard(stations, ALICE, 102)
    request = arp(1, "10.0.0.1", "10.0.0.5")
    assert vlans(stations.leaving(request, 0)) == [102]
    assert len(stations.leaving(request, 1)) == 4


def test_another_vlan_cannot_take_the_mac_address_of_a_station_that_answers():
    stations = Stations(range(100, 104), OWN)
    heard(stations, ALICE, 102)
    assert vlans(heard(stations, ALICE, 103, 1)) == [102]
    assert stations.for_switch() == {}
    assert vlans(stations.leaving(reply(ALICE), 1)) == [102]
    heard(stations, ALICE, 102, 1.1)
    for now in range(2, 30):
        heard(stations, ALICE, 103, now)
    assert stations.for_switch() == {int.from_bytes(ALICE): 102}


def test_a_station_that_has_left_its_vlan_moves():
    stations = Stations(range(100, 104), OWN)
    heard(stations, ALICE, 102)
    heard(stations, ALICE, 103, 1)
    heard(stations, ALICE, 103, 1 + PROBATION_S)
    assert stations.for_switch() == {int.from_bytes(ALICE): 103}


def test_a_flood_of_mac_addresses_displaces_only_its_own_vlans():
    stations = Stations(range(100, 104), OWN)
    heard(stations, ALICE, 102)
    for n in range(5000):
        heard(stations, b"\x06\0" + n.to_bytes(4), 103, n / 100)
    known = stations.for_switch()
    assert (len(known), known[int.from_bytes(ALICE)]) == (MOST_ON_A_VLAN + 1, 102)


def test_a_quiet_station_that_cannot_be_asked_keeps_its_vlan_for_minutes():
    stations = Stations(range(100, 104), OWN)
    stations.adopt({int.from_bytes(ALICE): 102})
    for now in 0, PROBATION_S, UNASKED_PROBATION_S - 1:
        heard(stations, ALICE, 103, now)
        assert vlans(stations.leaving(reply(ALICE), now)) == [102]
    heard(stations, ALICE, 103, UNASKED_PROBATION_S)
    assert stations.for_switch() == {int.from_bytes(ALICE): 103}


def test_a_station_is_asked_even_when_no_more_may_be_flooded():
    stations = Stations(range(100, 1100), OWN)
    heard(stations, ALICE, 102)
    while stations.leaving(arp(1, "10.0.0.1", "10.0.0.77"), 1):
        pass
    assert vlans(heard(stations, ALICE, 103, 1)) == [102]
