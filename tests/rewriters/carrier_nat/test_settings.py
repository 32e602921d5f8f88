"""Bad settings of a carrier NAT: a place, a cause and a remedy."""

import json

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain
from support.carrier import A, chain_text


def forward(public, to=A, **more):
    return {"public": public, "to": to, **more}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pool": []}, "pool"),
        ({"pool": "100.64.1.0/24"}, "overlaps .* give each address one role"),
        ({"pool": "203.0.113.9-203.0.113.1"}, "203.0.113.9-203.0.113.1"),
        ({"pool": "203.0.113.1/24"}, "host bits"),
        ({"pool": "224.0.0.0/24"}, "no host can have"),
        ({"pool": "11.0.0.0/8"}, "the most is 65,536"),
        ({"subscribers": "2001:db8::/32"}, "2001:db8::/32"),
        ({"subscribers": {"outside": "10.0.0.0/8"}}, "cannot be an inside port"),
        ({"timeouts": {"udp": 119}}, "RFC 4787's floor"),
        ({"block": 100, "ports": "2000-2010"}, "does not fit"),
        ({"deterministic": {}}, "would get 0 ports each"),
        ({"shards": 64, "ports": "2000-2001", "pool": "203.0.113.1"}, "among 64 shards"),
        ({"forwards": [forward("192.0.2.1:80")]}, "not under 'pool'"),
        ({"forwards": [forward("203.0.113.1:80", "10.0.0.1")]}, "not under 'subscribers'"),
        ({"forwards": [forward("203.0.113.1")]}, "needs a public port"),
        ({"forwards": [forward("203.0.113.1:80"), forward("203.0.113.2:80")]}, "already in"),
        ({"one_to_one": {A: "203.0.113.1"}}, "overlaps"),
        ({"filtering": "strict"}, "address_dependent"),
    ],
)
def test_bad_settings_are_refused_at_their_line(settings, message, write):
    path = write(json.dumps(json.loads(chain_text(**settings)), indent=1))
    with pytest.raises(ChainfoldError, match=message) as raised:
        read_chain(path)
    assert raised.value.place.line >= 4


@pytest.mark.parametrize(
    ("policy", "message"), [({"inside": "inside"}, "turn back"), ({"lan": "drop"}, "'lan'")]
)
def test_a_bad_ipv6_policy_is_refused(policy, message, write):
    with pytest.raises(ChainfoldError, match=message):
        read_chain(write(json.dumps(json.loads(chain_text()) | {"ipv6": policy})))
