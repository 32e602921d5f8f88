"""Address sets in a YAML chain."""

import re

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.files import confined
from chainfold.common.prefixes import prefix_text
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.frozen import freeze
from chainfold.synthesizer.reference.interpreter import Interpreter
from support.live_shapes import contents
from support.packets import tcp

RULES = "[deny ip set bad any, permit ip any any]"


def chain_text(sets="{bad: {file: bad.txt}}", rules=RULES):
    return f"sets: {sets}\nfunctions:\n  fw: {{firewall: {{outbound: {{rules: {rules}}}}}}}\n"


def passes(chain, source, target="8.8.8.8:80", **added):
    return bool(
        Interpreter(chain, contents=contents(**added)).send("fw.inside", tcp(source, target))
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_save_it_and_travels_with_its_chain(encoding, write, tmp_path):
    lines = ["; A block list", "1.10.16.0/20 ; SBL1", "", '"192.0.2.7",', "\t192.0.2.7/32 # again"]
    (tmp_path / "bad.txt").write_bytes("\r\n".join(lines).encode(encoding))
    path = write(chain_text("{bad: {file: bad.txt, members: 10.0.0.0/8, limit: 3}}"))
    bundle = bundle_of(path, {})
    with confined(dict(bundle.files)):
        [bad] = read_chain(path.relative_to(tmp_path)).sets
    assert list(map(prefix_text, bad.members)) == ["10.0.0.0/8", "1.10.16.0/20", "192.0.2.7/32"]
    assert (bad.name, bad.limit) == ("bad", 3)


def test_a_rule_tests_the_listed_members_and_those_added_later(write):
    denials = "deny ip any set bad, deny ip set good any"
    rules = f"[permit tcp set good set bad eq 22, {denials}, permit ip any any]"
    chain = read_chain(write(chain_text("{bad: {members: [10.0.0.0/8]}, good: }", rules)))
    for form in chain, freeze(chain):
        assert not passes(form, "1.1.1.1", "10.2.3.4:22")
        assert passes(form, "10.2.3.4") and passes(form, "1.1.1.1", "11.0.0.0:22")
    assert passes(chain, "1.1.1.1", "10.2.3.4:22", good=["1.1.0.0/16"])
    assert not passes(chain, "1.1.1.1", good=["1.1.0.0/16"])
    assert not passes(chain, "1.1.1.1", bad=["0.0.0.0/0"])


@pytest.mark.parametrize(
    "acl",
    [
        "access-list 7 deny set bad\naccess-list 7 permit any\n",
        "ip access-list extended EDGE\n 10 deny tcp SET bad any log\n 20 permit ip any any\n",
    ],
)
def test_a_configuration_may_name_a_set(acl, write, click):
    click(acl, "edge.cfg")
    text = chain_text("{bad: {members: 10.0.0.1}}").replace(f"rules: {RULES}", "file: edge.cfg")
    chain = read_chain(write(text))
    assert passes(chain, "10.0.0.2") and not passes(chain, "10.0.0.1")


@pytest.mark.parametrize(
    ("text", "members", "message"),
    [
        (chain_text("{Bad: }"), "", "yaml:3: there is no address set 'bad'; the chain has Bad"),
        (chain_text("{}"), "", "yaml:3: .* declare it under the chain's 'sets'"),
        (chain_text("{bad: , idle: }"), "", "yaml:1: no rule refers to set 'idle'"),
        (chain_text(rules="[deny ip any set]"), "", "yaml:3: .* the name of an address set"),
        (chain_text("{bad: {file: gone}}"), "", "yaml:1: cannot read"),
        (chain_text("{bad: {members: [nobody]}}"), "", "yaml:1: 'nobody' is not an IPv4"),
        (chain_text("{bad: {limit: 0}}"), "", "yaml:1: 'limit' needs a number of prefixes"),
        (chain_text(), "1.1.1.1\n10.0.0.1/8", "txt:2: .* host bits set; did you mean 10.0.0.0/8"),
        (chain_text(), "\n2001:db8::/32", "txt:2: '2001:db8::/32' is not an IPv4"),
        (chain_text(), "1.1.1.1 2.2.2.2", "txt:1: .* write one on each line"),
        (chain_text(), "\n", "yaml:1: .* is empty, as a failed download"),
        (chain_text(), "1.1.1.0/", "txt:1: '1.1.1.0/' is not an IPv4"),
        (
            chain_text("{bad: {file: bad.txt, limit: 1}}"),
            "1.1.1.1\n1.1.1.1\n2.2.2.2",
            "txt:3: set 'bad' has more than 1 members by this line; raise its 'limit'",
        ),
    ],
)
def test_a_mistake_is_named_with_its_line(text, members, message, write, click):
    click(members, "bad.txt")
    with pytest.raises(ChainfoldError) as refusal:
        read_chain(write(text))
    assert re.search(message, str(refusal.value))
