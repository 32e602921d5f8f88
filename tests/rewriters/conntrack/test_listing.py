"""The rewriter's command `connections`, and its statistics of a firewall's tables."""

import json
from ipaddress import IPv4Network

from chainfold.controller.rewriter.client import ChainProgram
from chainfold.controller.rewriter.connection_filter import ConnectionFilter
from support.carrier import X, Y, segment
from support.packets import ACK, SYN, udp

HOST = "10.0.0.5"


def test_each_core_lists_and_ends_only_what_matches_in_the_tables_asked(edge):
    established = "permit ip any any state established"
    stateful = {
        "outbound": {"rules": [established, "permit ip any any state new"]},
        "inbound": {"rules": [established]},
    }
    reflexive = {
        "outbound": {"rules": ["permit ip any any reflect SEEN"]},
        "inbound": {"rules": ["evaluate SEEN"]},
    }
    functions = {"a": {"firewall": stateful}, "b": {"firewall": reflexive}}
    box = edge(cores=2, text=json.dumps({"functions": functions}))
    for remote in X, Y:
        box.connect(f"{HOST}:1000", f"{remote}:443")
    assert len(box.out(segment(f"{HOST}:1001", f"{X}:443", SYN), udp(f"{HOST}:1", f"{Y}:53"))) == 2
    [loaded] = box.state()["programs"]
    program = ChainProgram(loaded["chain"], loaded["generation"], 0, "", b"", (), 0, False)
    places = {name[0]: n for n, name in enumerate(box.compiled.program.states)}
    uses = {own["table"]: own["cores"] for own in loaded["connection_tables"]}
    assert [sum(core["connections"] for core in uses[places[name]]) for name in "ab"] == [4, 4]

    def ask(names, limit=9, end=False, **filters):
        wanted = ConnectionFilter(tuple(places[name] for name in names), **filters)
        listed, matched = box.ask("connections", program, wanted, limit, end)
        return sorted((each["outside"], each["state"]) for each in listed), matched

    assert ask("ab", limit=0) == ([], 8)
    assert ask("a", address=IPv4Network(X)) == ([(X, "established"), (X, "syn_sent")], 2)
    assert ask("b", state="unreplied") == ([(X, "unreplied"), (Y, "unreplied")], 2)
    assert ask("a", end=True, peer=IPv4Network(Y), protocol=6) == ([(Y, "established")], 1)
    answers = [segment(f"{remote}:443", f"{HOST}:1000", ACK, 5001, 1001) for remote in (X, Y)]
    assert box.back(*answers) == answers[:1]
    assert ask("ab", limit=0) == ([], 7)
