"""How `block` and its kin read prefixes and times, and how they name them. No rack is needed."""

import io
from argparse import ArgumentTypeError
from pathlib import Path

import pytest

from chainfold.cli.main import main
from chainfold.cli.values import duration
from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import parse_prefix, refuse_masks
from chainfold.controller.api.diagnosis_causes import _dropped_by
from chainfold.controller.rack.filters.searching import is_filled, named
from chainfold.synthesizer.frontends.yaml.sets import read_set_file


def prefixes(text):
    return list(map(parse_prefix, text.split()))


@pytest.mark.parametrize("mask", ["255.255.255.0", "0.0.0.255"])
def test_a_mask_is_refused_with_the_prefix_that_was_meant(mask, tmp_path, capsys):
    (file := tmp_path / "list").write_text(f"11.0.0.0 {mask}\n")
    for command in ["block"], ["unblock"], ["set", "bad", "add"]:
        for given in ["11.0.0.0", "--json", mask], ["--file", str(file)]:
            assert main([*command, *given, "--api", f"unix:{tmp_path}/none"]) == 2
            assert "write 11.0.0.0/24" in capsys.readouterr().err


def test_real_addresses_are_not_taken_for_masks():
    words = "1.1.1.1 128.0.0.0 192.0.0.0 224.0.0.0 63.255.255.255 255.255.255.0/32"
    assert refuse_masks(words.split()) is None


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbf1.2.3.0/24\r\n")))
    assert read_set_file(Path("-")) == prefixes("1.2.3.0/24")
    with pytest.raises(ChainfoldError, match="empty"):
        read_set_file(Path("-"))


def test_a_missing_route_to_the_default_destination_names_it():
    line = {"function": "rt", "place": "c.yaml:3", "text": "", "kind": "route"}
    assert "was 192.0.32.8, and --to" in _dropped_by(line, "its packets", "192.0.32.8")
    assert "--to" not in _dropped_by(line, "its packets", None)


def test_durations():
    read = duration(86400, "a day")
    assert [*map(read, ["1h30m", "10", "0.5s"])] == [5400, 10, 0.5]
    for text in "1h30", "h", "", "0s", "1d1s", "-1":
        with pytest.raises(ArgumentTypeError):
            read(text)


def test_several_blocks_may_fill_a_prefix_between_them():
    pool = parse_prefix("10.0.0.0/24")
    assert is_filled(pool, prefixes("10.0.0.0/8"))
    assert is_filled(pool, prefixes("10.0.0.128/25 10.0.0.0/25 10.0.0.7"))
    assert not is_filled(pool, prefixes("10.0.0.0/25 10.0.0.192/26 11.0.0.0/8"))


def test_up_to_three_prefixes_are_named():
    assert named(prefixes("2.0.0.0/8 1.0.0.0/8")) == "1.0.0.0/8, 2.0.0.0/8"
    assert named(prefixes("1.1.1.1 2.2.2.2 3.3.3.3 4.4.4.4")) == "4 prefixes"
