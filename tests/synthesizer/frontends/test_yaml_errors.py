"""Bad YAML chains: a place, a cause and a remedy, at once."""

import contextlib
import random
import re
import time

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.frontends.yaml.starter import starter_text
from support.yaml_chains import ROUTED, one

NAPT = one("napt: {address: 203.0.113.1}")
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 0, "the chain needs a mapping with .functions., not an empty value"),
        ("new: 1\nversion: 2\n", 2, "'version' cannot be 2; write 1"),
        ("functions:\n  f:\n    firewal: {}", 3, "no key 'firewal'; did you mean 'firewall'"),
        (one("napt: {adress: 203.0.113.1}"), 2, "did you mean 'address'"),
        (one("napt: {address:203.0.113.1}"), 2, "put a space after the colon"),
        (one("napt: {}"), 2, "'napt' lacks 'address'; write it like {address: 203.0.113.1}"),
        (one("napt: {address: 203.0.113.1}, firewall: {}"), 2, "2 items here, and the most is 1"),
        (NAPT + "  f: {firewall: {}}", 3, "'f' is already given on line 2"),
        (NAPT + "  a.b: {firewall: {}}", 3, "needs a name .* not the text 'a.b'"),
        (NAPT + "\tlab: {}", 3, "indent with spaces"),
        ("functions: {f: {firewall: {}\nlab: {}", 2, "what opens on line 1"),
        (NAPT + "---\n" + NAPT, 3, "second YAML document"),
        (NAPT + "lab: !!set {}", 3, "tag .* is not supported"),
        (NAPT + "lab: \x1b", 3, "does not allow the character"),
        (NAPT + "lab: {nowhere: 10.0.0.2}", 3, "no port 'nowhere'"),
        (NAPT + "ports: {outside: f.inside}", 3, "'outside' already names f.outside"),
        (NAPT + "links: [[f.inside, f.up]]", 3, "no device 'up'; its devices are inside, outside"),
        (NAPT + "links: [[f.inside, f.outside]]", 0, "no traffic enters"),
        (NAPT + "  g: {firewall: {}}\nlinks: []", 2, "f is in no link"),
        (
            NAPT + "  g: {router: {interfaces: {a: }, routes: [default a]}}",
            3,
            "no device 'inside' to be joined by",
        ),
        (one("napt: {address: '1.2.3.4 - - - 0 1) -> Discard; //'}"), 2, "not an IPv4 address"),
        (one('firewall: {exits: ["a\\n"]}'), 2, "needs a name"),
        (one("napt: {address: 1.2.3.4, ports: 9-1}"), 2, "not a rising range"),
        (one("napt: {address: 1.2.3.4, forwards: [{port: 2000, to: 10.0.0.5}]}"), 2, "hands out"),
        (
            one("load_balancer: {address: 1.2.3.4, port: 080, backends: [1.1.1.1]}"),
            2,
            "needs a port",
        ),
        (one("firewall: {outbound: {acl: 1}}"), 2, "exactly one of 'file' and 'rules'"),
        (one("firewall: {outbound: {file: gone.cfg}}"), 2, "cannot read .*gone.cfg"),
        (one("firewall: {outbound: {file: x, actions: [denny]}}"), 2, "'denny' is not an action"),
        (
            one("firewall: {inbound: {rules: [permit ip any any,\n    permit tcp any any eq x1]}}"),
            3,
            "x1",
        ),
        (one("router: {}"), 2, "no routes"),
        (one("router: {routes: [default outside,\n    8.0.0.1/8 inside]}"), 3, "host bits"),
        (ROUTED.replace("{address: 10.0.0.1/24}", ""), 5, "'inside' has no address, but others"),
        (ROUTED.replace("10.0.0.1/24", "10.0.0.1"), 5, "not an address with its prefix length"),
        (ROUTED.replace(":59", ""), 9, "'10:20:30:40:50' is not a MAC address"),
        (ROUTED.replace("address: 192.0.2.1/24", "mtu: 1500"), 8, "'mac' needs 'address'"),
        (ROUTED.replace("default 192.0.2.2", "default 192.0.2.1"), 10, "is this router"),
        ("a: &a [*a]", 1, "no finished value has the anchor"),
        pytest.param(BOMB, 6, "over 50,000 values", id="aliases"),
        pytest.param(f"a: &a {'x' * 500_000}\nb: [*a, *a]", 2, "1 MiB of text", id="long aliases"),
        pytest.param("[" * 1_000_000, 1, "nested more than 16", id="nesting"),
        pytest.param("#" * 2_000_000, 0, "at most 1 MiB", id="size"),
    ],
)
def test_a_bad_chain_is_refused_at_once_with_its_line(text, line, message, write):
    path, start = write(text), time.process_time()
    with pytest.raises(ChainfoldError, match=message) as raised:
        read_chain(path)
    assert time.process_time() - start < 3
    assert raised.value.place[:2] == (str(path), line)


def test_damaged_chains_are_read_or_refused(write):
    rng, read = random.Random(3), 0
    texts = [re.sub(r"(?m)^ *#.*\n", "", starter_text()), ROUTED, NAPT + "ports: {a: f.inside}\n"]
    marks = [*"[]{}:,-&*!|>?'\"#%\n\t", "", "~", "0", "[]", "{}", "&a ", "*a", '"\\ud800"', '"\\0"']
    for _ in range(400):
        parts = re.split(r"([\w./]+)", rng.choice(texts))
        for _ in range(rng.randint(1, 2)):
            parts[rng.randrange(len(parts))] = rng.choice(rng.choice([marks, parts]))
        with contextlib.suppress(ChainfoldError):
            read += bool(read_chain(write("".join(parts))).entries)
    assert 0 < read < 400
