"""Which firewalls keep their connections from one version of a chain to the next."""

import json

import pytest

from chainfold.controller.build.heritage import following
from chainfold.synthesizer.explain.changes.compare import compare
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.firewall_history import connection_tables


@pytest.fixture
def chain(click):
    def read(*names, rule="permit ip any any state new,established", **connections):
        settings = {"outbound": {"rules": [rule]}} | (
            {"connections": connections} if connections else {}
        )
        functions = {name: {"firewall": settings} for name in names}
        return read_chain(click(json.dumps({"functions": functions}), "chain.yaml"))

    return read


def test_state_follows_a_rename_and_is_never_shared(chain):
    heritage, seen = "", []
    for names in ["a"], ["b"], ["b", "a"], ["c", "a"], ["d", "e"]:
        placed, heritage = following(chain(*names), heritage)
        seen.append({t.firewall: t.state.partition("/")[0] for t in connection_tables(placed)})
        again, same = following(chain(*names), heritage)
        assert (connection_tables(again), same) == (connection_tables(placed), heritage)
    assert seen == [
        {"a": "a"},
        {"b": "a"},
        {"b": "a", "a": "a+"},
        {"c": "a", "a": "a+"},
        {"d": "d", "e": "e"},
    ]


def test_a_diff_says_whose_connections_end(chain):
    def said(old, new):
        found = compare(old, new, lambda _: None)
        return found["state"], bool(found["changes"])

    assert said(chain("a"), chain("b")) == (
        ["a is renamed b", "b: it keeps the connections of a"],
        False,
    )
    assert said(chain("a"), chain("a", capacity=9)) == (
        ["a: connections.capacity goes from the rewriter's to 9", "a: no connection ends"],
        False,
    )
    assert said(chain("a", "b"), chain("a"))[0] == ["b: its connections end, since it is removed"]
    assert said(chain("a"), chain("a", rule="permit ip any any"))[0] == [
        "a: its connections end, since no rule uses them any more"
    ]
