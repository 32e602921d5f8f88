"""The assertions of a YAML chain."""

import json

import pytest

from support.packets import parse, reply_to
from support.running import chainfold, compile_to, replay

NAPT = """\
functions:
  nat:
    napt: {{address: 203.0.113.1, forwards: [{forwards}]}}
assertions:
  no SSH from outside:
    never: {{from: outside, leaving: dst net 10.0.0.0/8 and tcp dst port 22}}
    {exception}
  no inside address leaves:
    never: {{to: outside, leaving: src net 10.0.0.0/8}}
"""
WEB, SSH = ('{port: 80, to: "10.0.0.5:8080"}', '{port: 222, to: "10.0.0.5:22"}')


def broken(chain):
    found = json.loads(chainfold("verify", chain, "--target", "ovs", "--json", status=1).stdout)
    (finding,) = found["findings"]
    assert finding["kind"] == "assertion"
    return [(packet["port"], bytes.fromhex(packet["frame"])) for packet in finding["packets"]]


def test_assertions_that_hold_are_proved(write, tmp_path):
    chain = write(NAPT.format(forwards=WEB, exception="except: replies"))
    assert compile_to(tmp_path / "out", chain, "ovs")["tcus"]
    assert "proved: 2 assertions" in chainfold("verify", chain, "--target", "p4").stdout


def test_a_compile_refuses_one_that_does_not_hold(write, tmp_path):
    chain = write(NAPT.format(forwards=f"{WEB}, {SSH}", exception="except: replies"))
    said = chainfold("compile", chain, "--target", "ovs", "-o", tmp_path / "out", status=2).stderr
    assert "chain.yaml:5: the assertion 'no SSH from outside' does not hold" in said
    assert "203.0.113.1:222" in said
    assert not (tmp_path / "out").exists()


def test_replies_count_unless_they_are_excepted(write, click):
    text = NAPT.format(forwards="", exception="")
    packets = broken(write(text))
    assert [port for port, _ in packets] == ["nat.inside", "nat.outside"]
    plain = click(text.partition("assertions")[0], "plain.yaml")
    (sent,) = replay(plain, "software", packets[:1])["outside"]
    (frame,) = replay(plain, "software", [packets[0], ("outside", reply_to(sent))])["inside"]
    assert parse(frame).target.endswith(":22")


def test_entering_reads_the_packet_as_it_came(write):
    text = """\
functions:
  fw: {{firewall: {{outbound: {{rules: [permit ip 10.0.0.0 {} any]}}}}}}
  nat: {{napt: {{address: 203.0.113.1}}}}
assertions:
  no spoofing: {{never: {{from: inside, entering: not src net 10.0.0.0/16}}}}
"""
    assert "1 assertion" in chainfold("verify", write(text.format("0.0.255.255")), "--target", "ovs").stdout  # fmt: skip
    ((_, frame),) = broken(write(text.format("0.1.255.255")))
    assert parse(frame).source.startswith("10.1.")


@pytest.mark.parametrize(
    ("never", "message"),
    [
        ("{from: nowhere}", "nowhere"),
        ("{leaving: dst prot 22}", "prot"),
        ("{form: inside}", "form"),
    ],
)
def test_a_mistake_in_one_has_its_line(write, never, message):
    text = (
        f"functions:\n  nat: {{napt: {{address: 1.1.1.1}}}}\nassertions:\n  a: {{never: {never}}}\n"
    )
    said = chainfold("verify", write(text), "--target", "ovs", status=2).stderr
    assert "chain.yaml:4: " in said
    assert message in said
