"""A bad rack file, or a bad command, gets one clear line."""

import re

import pytest

from chainfold.controller.config.rackfile import read_rack
from support.running import ROOT, chainfold, example

SWITCH = "switch: {target: ovs, connect: 'unix:s1.mgmt'}\n"
GOOD = SWITCH + "ports: {inside: 1, outside: [2, 5]}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (SWITCH, ":1: .*ports"),
        (GOOD + "rewriter: {}", ":3: .*rewriters"),
        (
            GOOD + "rewriters: {r1: {port: 5, connect: 'unix:a'}}",
            ":3: .*port 5 is already taken on line 2",
        ),
        (
            GOOD + "rewriters: {a: {port: 3, connect: 'unix:a'}, b: {port: 4, connect: 'unix:a'}}",
            "that is a's address",
        ),
        (
            GOOD + "rewriters: {r1: {port: 3, connect: 'tcp:192.0.2.1:1'}}",
            ":3:.*in the clear; write tls:",
        ),
        (GOOD + "api: {listen: 'tcp:0.0.0.0:8640'}", "in the clear"),
        (GOOD + "api: {listen: 'tls:0.0.0.0:8640'}", "needs a certificate"),
        (GOOD + "api: {listen: localhost}", "is not an address"),
        (GOOD + "api: {tokens: rack.yaml}", "rack.yaml:1: this is not a token"),
        (GOOD + "state: {etcd: 'tcp:etcd.example:2379'}", "in the clear"),
        (GOOD + "tls: {ca: a, certificate: b, key: c}", ":3:.*give PEM files"),
        (GOOD + "api: {listen: 'unix:api'}\nstate: {sqlite: rack.yaml}", "not a database"),
        (
            GOOD.replace("ovs", "onos").replace("unix:s1.mgmt", "tcp:127.0.0.1:1"),
            "needs its 'device'",
        ),
        (GOOD.replace("ovs,", "ovs, device: 1,"), "'device' means nothing to target ovs"),
        (GOOD.replace("ovs,", "ovs, database: 'tcp:192.0.2.1:6640',"), ":1:.*in the clear"),
    ],
)
def test_serve_refuses(tmp_path, text, said):
    (tmp_path / "rack.yaml").write_text(text)
    [line] = chainfold("serve", tmp_path / "rack.yaml", status=2).stderr.splitlines()
    assert re.search(said, line), line


def test_the_packaged_rack_file_listens_on_this_machine_alone():
    rack = read_rack(ROOT / "packaging/rack.yaml")
    assert {address.scheme for address in (*rack.api, rack.switch.address)} == {"unix", "tcp"}


def test_with_no_controller_a_command_says_so(tmp_path):
    said = chainfold(
        "apply", example("carrier-edge"), "--api", f"unix:{tmp_path}/none", status=2
    ).stderr
    assert "cannot reach a controller" in said
    assert "in the clear" in chainfold("status", "--api", "tcp:192.0.2.1:8640", status=2).stderr
