"""MRT dumps: which path wins, how they are packed, and how they reach a rack."""

import bz2
import contextlib
import gzip
import json
import random
import struct
from pathlib import Path

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.files import BINARY, confined
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.frontends.routes import mrt as reader
from support.route_files import attributes, fates, mrt, record

FIRST, SECOND = "192.0.2.2", "192.0.2.3"
DUMP = mrt({"0.0.0.0/0": [attributes(FIRST)], "8.8.8.0/23": [attributes("10.0.0.9")]})
PACKINGS = {"plain": bytes, "gzip": gzip.compress, "bzip2": bz2.compress}


@pytest.fixture
def fate(tmp_path):
    def read(data, address="8.8.8.8"):
        (tmp_path / "rib").write_bytes(data)
        return fates(tmp_path / "rib", [address])[address]

    return read


@pytest.mark.parametrize("add_path", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [
        ({}, {"preference": 101, "path": (1, 2, 3)}, SECOND),
        ({"preference": 99}, {}, SECOND),
        ({"path": (1, 2)}, {"origin": 2}, SECOND),
        ({"origin": 1}, {"med": 9}, SECOND),
        ({"med": 5}, {"med": 4}, SECOND),
        ({"med": 5}, {"med": 4, "path": (64501,)}, FIRST),  # Two ASes' MEDs are not compared.
        ({}, {}, FIRST),
    ],
)
def test_the_best_path_is_used(first, second, winner, add_path, fate):
    paths = [attributes(FIRST, **first), attributes(SECOND, **second)]
    assert fate(mrt({"8.0.0.0/8": paths}, add_path)) == winner


def test_the_first_version_has_a_record_for_each_path(fate):
    def entry(prefix, *more):
        path = attributes(*more, as_size=2)
        return record(12, 1, struct.pack("!4x4sB11xH", bytes(prefix), 8, len(path)) + path)

    data = (
        entry([8, 0, 0, 0], FIRST, (1, 2))
        + entry([8, 0, 0, 0], SECOND)
        + entry([9, 0, 0, 0], FIRST)
    )
    assert [fate(data, f"{n}.1.1.1") for n in (7, 8, 9)] == ["none", SECOND, FIRST]


def test_ipv6_routes_and_the_routers_own_networks_are_not_in_the_way(fate):
    data = mrt({"10.0.0.0/24": [attributes("0.0.0.0")]}) + record(13, 4, bytes(20))
    assert fate(data, "10.0.0.7") == "lan"


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_dump_reaches_a_rack_unchanged(packing, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rib").write_bytes(PACKINGS[packing](DUMP))
    interfaces = "{inside: {address: 10.0.0.1/24}, outside: {address: 192.0.2.1/24}}"
    write(f"functions:\n  rt: {{router: {{routes: {{file: rib}}, interfaces: {interfaces}}}}}")
    local = read_chain(Path("chain.yaml"))
    sent = json.loads(json.dumps(bundle_of(Path("chain.yaml"), {}).as_request()))["files"]
    Path("rib").unlink()
    with confined(sent):
        assert read_chain(Path("chain.yaml")).elements == local.elements
        assert fates(Path("rib"), ["8.8.9.1", "8.8.10.1"]) == {
            "8.8.9.1": "10.0.0.9",
            "8.8.10.1": FIRST,
        }
    with confined(sent | {"rib": BINARY + "é"}), pytest.raises(ChainfoldError, match="base64"):
        read_chain(Path("chain.yaml"))


REFUSED = {
    "ends within record 3": DUMP[:-1],
    "ends within record 4": DUMP + b"\0",
    "record 1 is a BGP update": record(16, 4, bytes(40)),
    "record 4 is damaged": DUMP + record(13, 2, b"\0\0\0\0\x08\x09\0\1"),
    "record 4 has over 16 MiB": DUMP + struct.pack("!IHHI", 0, 13, 2, 2**31),
    "a second dump": DUMP * 2,
    "does not say where 8.0.0.0/8 leads": mrt({"8.0.0.0/8": [attributes("0.0.0.0")]}),
    "no interface leads to the next hop 9.9.9.9": mrt({"8.0.0.0/8": [attributes("9.9.9.9")]}),
    "is no IPv4 address": mrt({"8.0.0.0/8": [b"\x80\x0e\x11\x10" + bytes(range(16))]}),
    "cannot be unpacked": gzip.compress(DUMP)[:-9],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_dump_that_cannot_be_used_is_refused(message, fate):
    with pytest.raises(ChainfoldError, match=message):
        fate(REFUSED[message])


def test_what_unpacks_to_too_much_is_refused(fate, monkeypatch):
    monkeypatch.setattr(reader, "MAX_UNPACKED", 1 << 20)
    with pytest.raises(ChainfoldError, match="the dump has over 1 MiB"):
        fate(gzip.compress(DUMP + record(13, 4, bytes(1000)) * 1100))


@pytest.mark.parametrize("rounds", [200, pytest.param(30_000, marks=pytest.mark.slow)])
def test_damaged_dumps_are_read_or_refused(rounds, fate):
    rng, read = random.Random(3), 0
    whole = mrt({f"{n}.0.0.0/8": [attributes(FIRST, med=n), attributes(SECOND)] for n in (8, 9)})
    for _ in range(rounds):
        data = bytearray(
            rng.choice([whole, whole, gzip.compress(whole, mtime=0), bz2.compress(DUMP)])
        )
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 12, 14, 255, rng.randrange(256)])
        with contextlib.suppress(ChainfoldError):
            read += bool(fate(bytes(data)))
    assert 0 < read < rounds
