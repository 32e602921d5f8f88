"""Mistakes that are easy to make with a firewall's files, and what the user is told of each."""

from ipaddress import IPv4Interface

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.acl.nftables import ruleset, tokens
from chainfold.synthesizer.frontends.acl.regions import assuming
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.fields import DST
from support.verdicts import read

FORWARD = "*filter\n:FORWARD ACCEPT [0:0]\n{}\nCOMMIT\n"
NAT = """*nat
-A PREROUTING -i wan0 -m addrtype --dst-type LOCAL -p tcp --dport 80 -j DNAT --to-destination 10.0.0.5
-A POSTROUTING -o wan0 -j MASQUERADE
COMMIT
""" + FORWARD.format("-A FORWARD -i lan0 -o lan0 -j DROP")
FUNCTIONS = {
    "fw": "firewall: {address: 203.0.113.1,"
    " outbound: {file: rules, in_interface: lan0, out_interface: wan0},"
    " inbound: {file: rules, in_interface: wan0, out_interface: lan0}}",
    "rt": "router: {interfaces: {inside: {address: 10.0.0.1/24}, outside: {address: 203.0.113.1/24}}}",
    "nat": "napt: {address: 203.0.113.1}",
    "feeding": "napt: {address: 203.0.113.2, forwards: [{port: 80, to: 203.0.113.1}]}",
}


def nft(*rules, more=""):
    lines = "\n".join(rules)
    return f"table ip t {{ chain c {{ type filter hook forward priority 0\n{lines}\n}}\n{more}\n}}"


def refusal(reader, *arguments, **keys):
    with pytest.raises(ChainfoldError) as caught:
        reader(*arguments, **keys)
    return str(caught.value)


def lines_of(message):
    return sorted(int(line.split(":")[1]) for line in message.splitlines())


@pytest.fixture
def chain(tmp_path):
    def written(text, name="chain.yaml"):
        (tmp_path / "rules").write_text(NAT)
        (tmp_path / name).write_text(text)
        return read_chain(tmp_path / name)

    return written


@pytest.mark.parametrize(
    "text",
    [
        FORWARD.format("-A FORWARD -o wan0 -j DROP\n-A FORWARD -o ppp+ -j DROP\n-A OUTPUT ! -o dmz -j DROP"),
        nft("oifname { wan0, ppp* } drop", more="chain other { iifname x oifname dmz drop; }"),
    ],
)  # fmt: skip
def test_an_interface_that_no_rule_names_gets_a_warning(text):
    [(_, warning)] = read(text, in_interface="lan0", out_interface="wna0").warnings
    assert "'out_interface' is 'wna0', but the rules name only dmz, ppp" in warning
    for name in "wan0", "ppp7", "dmz":
        assert not read(text, in_interface="lan0", out_interface=name).warnings


def test_a_misspelt_device_of_an_ingress_chain_gets_a_warning():
    edge = (
        'table netdev e { chain c { type filter hook ingress device "wan0" priority 0; drop; }; }'
    )
    [(_, warning)] = read(f"{nft('accept')}\n{edge}", in_interface="wna0").warnings
    assert "name only wan0" in warning


def test_rules_for_the_loopback_alone_bring_no_warning():
    assert not read(FORWARD.format("-A FORWARD -i lo -j DROP"), in_interface="eth0").warnings


def test_reading_goes_on_after_a_syntax_error():
    text = nft("ip saddr @x drop", "ip saddr $y drop", 'log prefix "a drop', "tcp dprot 1 drop")
    assert lines_of(refusal(read, text)) == [2, 3, 4, 5]
    text = "set firewall filter F term a from port x\nrollback 1\n"
    assert lines_of(refusal(read, text)) == [1, 2]


def test_all_of_a_chains_problems_come_at_once(chain):
    text = "functions:\n a:\n  napt:\n   adress: 1.1.1.1\n   prots: 1\n   host_share: 500\n"
    assert lines_of(refusal(chain, text)) == [4, 5, 6]
    text = "functions:\n a: {napt: {address: x}}\n b: {firewall: {inbound: {rules: [deny x]}}}"
    assert lines_of(refusal(chain, text)) == [2, 3]


def test_sizes_are_checked_before_any_rule_is_parsed(monkeypatch):
    monkeypatch.setattr(ruleset, "MAX_ELEMENTS", 5)
    more = "set s { elements = { x, y, z }; }\nchain d { ip saddr @s drop; }"
    assert "over 5 elements" in refusal(read, nft("ip saddr @s drop", "jump d", more=more))
    monkeypatch.setattr(tokens, "MAX_WORDS", 50)
    assert "or 50 words" in refusal(read, nft("1-" * 30))


@pytest.mark.parametrize("rules", ["[{}]", "{}"])
def test_a_rule_that_yaml_splits_at_a_comma_is_explained(chain, rules):
    rules = rules.format("permit ip any any state established,related")
    message = refusal(chain, f"functions: {{fw: {{firewall: {{inbound: {{rules: {rules}}}}}}}}}")
    assert "YAML split" in message
    assert "in quotes" in message


@pytest.mark.parametrize("text", [NAT, nft("drop"), "access-list 1 permit any\n"])
def test_a_filter_given_as_the_chain_is_recognized(chain, text):
    assert "not a chain; name it in a YAML chain" in refusal(chain, text, "home")


def test_a_click_file_with_rules_keeps_its_own_error(chain):
    text = "FromDevice(a) -> IPFilter(\ndeny all) -> *"
    assert "syntax error" in refusal(chain, text, "a.click")


@pytest.mark.parametrize(
    ("order", "warning"),
    [
        ("fw rt", "rules:3: replies to 203.0.113.1 can never come back to fw"),
        ("nat rt", "put rt on the inside of nat"),
        ("fw rt nat", "rules:2: no connection from outside reaches this rule"),
        ("rt fw", None),
        ("rt nat", None),
        ("fw feeding", None),
    ],
)
def test_a_function_that_keeps_packets_from_a_nat_gets_a_warning(chain, order, warning):
    text = "functions:\n" + "".join(f" {n}: {{{FUNCTIONS[n]}}}\n" for n in order.split())
    assert [warning in each for each in chain(text).warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    "text",
    [
        NAT,
        nft("accept", more="chain n { type nat hook prerouting priority dstnat; fib daddr type local dnat to 10.0.0.5; }"),
    ],
)  # fmt: skip
def test_the_firewalls_address_is_local_to_the_nat_table(text):
    own = IPv4Interface("203.0.113.1")
    rules = read(text, in_interface="wan0", out_interface="lan0", address=own)
    regions = [rule.region for rule in rules.translations.destination.rules if rule.to]
    assert any(assuming(region, {DST: int(own)}) for region in regions)
    assert not any(assuming(region, {DST: int(own) + 1}) for region in regions)
