"""What `diff` says of the flows that a change ends, with no rack to count them."""

import pytest

from chainfold.synthesizer.explain.changes.flows import flow_changes
from chainfold.synthesizer.frontends.load import read_chain
from support.editing import MAIL, WEB, balancer, napt, unnamed, with_mapper
from support.holding import saved, text_of

CASES = [
    (unnamed(), unnamed("-> Counter"), []),
    (with_mapper(1, 2), with_mapper(2, 3, 1), []),
    ({"nat": napt(ports="2000-3000")}, {"edge": napt(forwards=[WEB])}, []),
    (
        {"nat": napt()},
        {"edge": napt(tcp_timeout=600, udp_timeout=30, capacity=1000)},
        [
            "edge: the TCP timeout goes from 86,400 s to 600 s",
            "edge: the UDP timeout goes from 300 s to 30 s",
            "edge: the capacity goes from none to 1,000",
            "edge: no flow ends",
        ],
    ),
    (
        {"nat": napt()},
        {"nat": napt(ports="2000-40000")},
        ["nat: the flows that leave as 203.0.113.1 on ports 1024-1999, 40001-65535 end"],
    ),
    (
        {"nat": napt(forwards=[WEB, MAIL])},
        {"nat": napt("203.0.113.2", forwards=[MAIL])},
        [
            "nat: the flows that leave as 203.0.113.1 end",
            "nat: the flows to 10.0.0.5:8080 end",
            "nat: the flows to 10.0.0.6 end",
        ],
    ),
    ({"lb": balancer(1, 2)}, {"lb": balancer(3, 1)}, ["lb: the flows to 10.0.1.2:8080 end"]),
    (
        {"home": napt("172.16.0.1"), "nat": napt()},
        {"nat": napt()},
        ["home: the flows that leave as 172.16.0.1 end, unless nat translates them again"],
    ),
]


@pytest.mark.parametrize(("old", "new", "lines"), CASES)
def test_it_names_changed_limits_and_the_flows_that_end(old, new, lines, tmp_path):
    chains = [read_chain(saved(text_of(chain), tmp_path)) for chain in (old, new)]
    assert flow_changes(*chains) == lines
