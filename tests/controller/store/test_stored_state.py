"""The stored state keeps its keys, opens as earlier releases wrote it, and is refused if damaged."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.store.state import Attachment, PendingConfirm, Quota, decoded, encoded

RELEASED = Path(__file__).parents[1] / "rack/released/state.db"
VERSION = {
    "number": 2,
    "build": "b2",
    "time": 1700000000.5,
    "note": "apply",
    "ports": [{"port": "inside", "vlan": 10, "last_vlan": 0}],
    "share": {"entries": 500, "flows": None},
    "sources": "sources-2",
    "keep_rules": True,
    "names": ["fw.inside"],
    "heritage": "",
}
LIVE = {"version": VERSION, "base": 0, "size": 1, "slots": [0], "bank": 1, "generation": 1}
LIVE |= {"set_space": 1}
TRIAL = {"deadline": 90.0, "fallback": 1}
STATE = {
    "format": 2,
    "chains": {"edge": {"id": 1, "live": LIVE, "history": [VERSION], "trial": TRIAL}},
    "term": 5,
    "epoch": 7,
    "last_id": 1,
    "owners": ["r1", None] * 32,
    "fenced": ["r2"],
    "drained": ["r3"],
    "clock": {"seconds": 60.0, "boot": "a-boot", "monotonic": 12.5},
}
TEXT = json.dumps(STATE).encode()


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_format_2_is_written_as_it_was_read():
    state = decoded(TEXT)
    assert state.chains["edge"].trial == PendingConfirm(90, 1)
    assert json.loads(encoded(state)) == STATE


def test_format_1_opens_whole():
    with closing(sqlite3.connect(f"{RELEASED.as_uri()}?immutable=1", uri=True)) as database:
        [(data,)] = database.execute("SELECT data FROM state")
    stored = json.loads(data)
    assert stored.pop("format") == 1 and stored["chains"]
    written = json.loads(encoded(decoded(data)))
    assert holds(written, stored) and written.keys() == STATE.keys()
    for chain in written["chains"].values():
        assert all(version.keys() == VERSION.keys() for version in chain["history"])


def test_a_whole_number_may_be_spelled_with_a_point():
    text = TEXT.replace(b'"vlan": 10', b'"vlan": 10.0').replace(b": 500,", b": 500.0,")
    version = decoded(text).chains["edge"].live.version
    assert repr((version.ports, version.share)) == repr(((Attachment("inside", 10),), Quota(500)))


@pytest.mark.parametrize(
    "data",
    [
        TEXT[:-20],
        b"\xff\xfe",
        b"[]",
        b"null",
        b"{}",
        TEXT.replace(b'"format": 2', b'"format": 3'),
        TEXT.replace(b'"live"', b'"dead"'),
        TEXT.replace(b'"term": 5', b'"term": "five"'),
        TEXT.replace(b'"slots": [0]', b'"slots": 0'),
        TEXT.replace(b"apply", b"app\xffy"),
    ],
    ids=range(10),
)
def test_a_damaged_state_is_refused(data):
    with pytest.raises(ChainfoldError, match="is damaged, or is not of format 1 or 2"):
        decoded(data)
