"""Quotes that turn a number, list or mapping into text are named as the cause."""

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.config.rackfile import read_rack
from chainfold.synthesizer.frontends.load import read_chain
from support.yaml_chains import one

NAPT = "napt: {{address: 203.0.113.1, {}}}".format
CARRIER = "carrier_nat: {{subscribers: 100.64.0.0/10, pool: 203.0.113.0/30, {}}}".format


def refusal(read, path):
    with pytest.raises(ChainfoldError) as caught:
        read(path)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            one(NAPT('udp_timeout: "30"')),
            "2: 'udp_timeout' needs a number, and the quotes make '30'",
        ),
        (one(NAPT("capacity: '100'")), "'capacity' needs a number"),
        (one(NAPT("capacity: \u201c100\u201d")), "'capacity' needs a number"),
        (one(NAPT('forwards: [{port: "80", to: 10.0.0.5}]')), "'port' needs a number"),
        (one(NAPT('forwards: "[{port: 80, to: 10.0.0.5}]"')), "'forwards' needs a list"),
        (one(CARRIER('shards: "8"')), "'shards' needs a number"),
        (one(CARRIER('quotas: "{ports: 8}"')), "'quotas' needs a mapping"),
        ('version: "1"\n' + one(NAPT("")), "'version' needs a number"),
    ],
)
def test_in_a_chain(write, text, message):
    said = refusal(read_chain, write(text))
    assert message in said and said.endswith("remove the quotes")


@pytest.mark.parametrize("setting", ['udp_timeout: "soon"', "udp_timeout: 30s", 'forwards: "80"'])
def test_quotes_are_not_blamed_if_the_value_is_wrong_without_them(write, setting):
    assert "quotes" not in refusal(read_chain, write(one(NAPT(setting)))).partition(".yaml")[2]


def test_a_word_may_be_quoted(write):
    assert read_chain(write(one(CARRIER('pcp: "off", filtering: "address_dependent"'))))


@pytest.mark.parametrize("ports", ['"1"', '["1", 3]'])
def test_in_a_rack_file(write, ports):
    text = f"switch: {{target: ovs, connect: 'unix:s'}}\nports: {{inside: {ports}, outside: 2}}\n"
    said = refusal(read_rack, write(text + "state: {sqlite: state.db}\n"))
    assert ":2: 'inside' needs a number, and the quotes make '1' text" in said
