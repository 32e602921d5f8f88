"""YAML chains: what each function does to packets."""

import json
import re
import shutil
import struct
from ipaddress import IPv4Address

import jsonschema
import pytest
import yaml

from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.frontends.yaml.kinds import KINDS
from chainfold.synthesizer.frontends.yaml.schema import schema_text
from chainfold.synthesizer.frontends.yaml.starter import starter_text
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets
from support.packets import parse, reply_to, tcp, udp
from support.running import ROOT, chainfold, compile_to, corpus, replay
from support.yaml_chains import ROUTED, one

HOST, ROUTER, PEER = (bytes.fromhex(m) for m in ("02000000aa02", "02000a000001", "102030405059"))
WEB = tcp("10.0.0.5:1234", "198.51.100.7:443")


def arp(operation, sender, target, to=b"\xff" * 6):
    addresses = HOST + IPv4Address(sender).packed + bytes(6) + IPv4Address(target).packed
    return (
        to + HOST + struct.pack("!HHHBBH", 0x806, 1, 0x800, 6, 4, operation) + addresses + bytes(18)
    )


def ping(source, target):
    frame = packets.ipv4(packets.ICMP, f"{source}:{8 << 8}", target, macs=ROUTER + HOST)
    return frame[:36] + packets.checksum(frame[34:]).to_bytes(2) + frame[38:]


@pytest.mark.parametrize("via", ["software", "ovs"])
def test_a_firewall_passes_arp_and_permitted_ipv4_untouched_and_nothing_else(via, write, click):
    click(
        "access-list 101 deny tcp any any eq 23\naccess-list 101 permit ip any any\n", "router.cfg"
    )
    chain = write('functions:\n  fw: {firewall: {outbound: {file: router.cfg, acl: "101"}}}\n')
    telnet = tcp("10.0.0.5:1234", "198.51.100.7:23")
    others = [telnet, packets.with_vlan(telnet, 7), WEB[:12] + b"\x86\xdd\x60" + bytes(60)]
    allowed = [WEB, arp(1, "10.0.0.5", "10.0.0.1")]
    sent = [(port, frame) for port in ("fw.inside", "fw.outside") for frame in allowed + others]
    result = replay(chain, via, sent)
    assert sorted(result["outside"]) == sorted(allowed)
    assert sorted(result["inside"]) == sorted(allowed + others)


def test_the_starter_filters_routes_and_translates_both_ways(write):
    chain, via = write(starter_text()), "software"
    dropped = [tcp("10.0.0.5:1", "198.51.100.7:25"), udp("10.0.0.5:1", "192.168.0.1:2")]
    sent = [("inside", frame) for frame in (WEB, *dropped)]
    [out] = replay(chain, via, sent).frames
    assert (out[:12], parse(out).source[:12], parse(out).ttl) == (WEB[:12], "203.0.113.1:", 63)
    question = arp(1, "203.0.113.2", "203.0.113.1")
    result = replay(chain, via, [*sent, ("outside", reply_to(out)), ("outside", question)])
    assert sorted(result["inside"]) == sorted([reply_to(WEB, ttl=63), question])


def test_a_napt_forwards_only_the_listed_ports(write):
    forwards = "[{protocol: tcp, port: 80, to: 10.0.0.5:8080}, {port: 53, to: 10.0.0.6}]"
    limits = "ports: 2000-2999, udp_timeout: 30, capacity: 100"
    chain = write(one(f"napt: {{address: 203.0.113.1, {limits}, forwards: {forwards}}}"))
    sent = [
        ("outside", f("8.8.8.8:9", f"203.0.113.1:{p}")) for f in (tcp, udp) for p in (80, 53, 22)
    ]
    answer = ("inside", tcp("10.0.0.5:8080", "8.8.8.8:9"))
    result = replay(chain, "software", [*sent, answer, ("inside", WEB)])
    assert [parse(f).target for f in result["inside"]] == ["10.0.0.5:8080", *["10.0.0.6:53"] * 2]
    assert re.fullmatch(
        r"203.0.113.1:80 203.0.113.1:2\d\d\d", " ".join(parse(f).source for f in result["outside"])
    )


@pytest.mark.parametrize(("near", "far"), [("inside", "outside"), ("outside", "inside")])
def test_a_load_balancer_takes_back_ends_in_turn(near, far, write):
    service = f"address: 192.0.2.80, protocol: tcp, port: 80, clients: {near}"
    chain = write(one(f"load_balancer: {{{service}, backends: [172.16.0.11, 172.16.0.12:81]}}"))
    flows = [tcp(f"10.0.0.5:{port}", "192.0.2.80:80") for port in (1, 2)]
    sent = [(near, frame) for frame in (*flows, tcp("10.0.0.5:1", "192.0.2.80:22"), WEB)]
    out = replay(chain, "software", sent)[far]
    assert [parse(f).target for f in out] == ["172.16.0.11:80", "172.16.0.12:81", parse(WEB).target]
    back = replay(chain, "software", sent + [(far, reply_to(frame)) for frame in out])[near]
    assert back == [reply_to(frame) for frame in (*flows, WEB)]


@pytest.mark.parametrize("via", ["software", "ovs"])
def test_an_addressed_router_answers_arp_and_ping_and_reports_errors(via, write):
    sent = [
        arp(1, "10.0.0.5", "10.0.0.1"),
        ping("10.0.0.5", "10.0.0.1"),
        arp(2, "10.0.0.5", "10.0.0.1", to=ROUTER),
        udp("10.0.0.5:1", "8.8.8.8:2", ttl=1),
        udp("10.0.0.5:1", "172.16.0.1:2"),
        udp("10.0.0.5:1", "10.0.0.1:33434"),
        WEB,
    ]
    result = replay(write(ROUTED), via, [("inside", f, 1 + n / 10) for n, f in enumerate(sent)])
    own, host = IPv4Address("10.0.0.1").packed, IPv4Address("10.0.0.5").packed
    said = {f[21]: (f[22:32], f[38:42]) for f in result["inside"] if f[12:14] == b"\x08\x06"}
    assert said == dict.fromkeys([1, 2], (ROUTER + own, host))
    icmp = [frame for frame in result["inside"] if frame[12:14] == b"\x08\x00"]
    assert sorted((f[34], f[35]) for f in icmp) == [(0, 0), (3, 3), (3, 13), (11, 0)]
    assert {(f[:12], f[26:34]) for f in icmp} == {(HOST + ROUTER, own + host)}
    macs = PEER + bytes.fromhex("020000000007")
    assert result["outside"] == [tcp("10.0.0.5:1234", "198.51.100.7:443", ttl=63, macs=macs)]


def test_an_addressed_router_leaves_known_next_hops_to_the_switch(write):
    result = replay(write(ROUTED), "ovs", [("inside", WEB)])
    assert (len(result["outside"]), result.packets) == (1, [0])


def test_a_lab_host_finds_an_addressed_router_pings_it_and_traces_through_it(write):
    commands = [
        "ping -nc1 -W3 10.0.0.1",
        "ip neighbour",
        "traceroute -n -q 1 -N 1 -w 3 -m 3 192.0.2.2",
    ]
    said = chainfold("lab", write(ROUTED), input="".join(f"inside {c}\n" for c in commands)).stdout
    assert "1 received" in said
    assert re.search(rf"10\.0\.0\.1 dev \S+ lladdr {ROUTER.hex(':')} (?!PERMANENT)", said)
    assert re.findall(r"^ (\d)  (\S+)", said, re.MULTILINE) == [
        ("1", "10.0.0.1"),
        ("2", "192.0.2.2"),
    ]


def test_the_example_with_an_addressed_router_filters_routes_and_translates():
    sent = [WEB, tcp("10.0.0.5:1", "198.51.100.7:25"), udp("10.0.0.5:1", "172.16.0.1:2")]
    chain = ROOT / "examples/operator-files/chain.yaml"
    [out] = replay(chain, "software", [("inside", frame) for frame in sent]).frames
    assert (out[:6].hex(), parse(out).source[:12]) == ("020000000302", "203.0.113.1:")


def test_links_and_named_ports_shape_the_chain(write):
    chain = read_chain(
        write("""
functions:
  rt: {router: {interfaces: {a: , b: , c: }, routes: [8.0.0.0/8 b, default c]}}
  fw: {firewall: {outbound: &web {rules: [permit tcp any any eq 443]}, inbound: *web}}
links: [[rt.c, fw.inside]]
ports: {lan: rt.a, wan: fw.outside}
lab: {lan: 10.0.0.2, fw.outside: [8.0.0.1, 8.0.0.2]}
""")
    )
    assert chain.ports == chain.entries == ("rt.lan", "rt.b", "fw.wan")
    assert chain.hosts == {"rt.lan": (0x0A000002,), "fw.wan": (0x08000001, 0x08000002)}
    frames = [WEB, udp("10.0.0.5:1", "8.8.8.8:2"), udp("10.0.0.5:1", "9.9.9.9:2")]
    ports = [[out.port for out in Interpreter(chain).send("rt.lan", frame)] for frame in frames]
    assert ports == [["fw.wan"], ["rt.b"], []]


@pytest.mark.parametrize(("defines", "passes"), [({}, False), ({"port": "443"}, True)])
def test_a_click_function_is_joined_by_its_sides_and_takes_variables(defines, passes, write, click):
    click(
        "define($port 443); FromDevice(a) -> MarkIPHeader(14) -> IPFilter(allow dst port $port) -> ToDevice(b)"
    )
    path = write(
        one("firewall: {}") + "  c: {click: {file: chain.click, inside: a, defines: {port: 80}}}"
    )
    assert Interpreter(read_chain(path, defines)).send("f.inside", WEB) == [("c.b", WEB)] * passes


def test_rules_routes_and_elements_know_their_lines(write):
    path = write("""functions:
  fw:
    firewall:
      outbound:
        rules: |
          deny ip host 1.1.1.1 any

          permit ip host 2.2.2.2 any
      inbound: {rules: [deny ip host 1.1.1.1 any, deny ip host 3.3.3.3 any,
        permit ip host 2.2.2.2 any]}
  rt:
    router:
      routes:
        - default outside
""")
    elements = read_chain(path).elements
    for name, lines in ("fw/outbound", [6, 8]), ("fw/inbound", [9, 9, 10]):
        assert [case.place.line for case in elements[name].behaviour.cases][: len(lines)] == lines
    assert [route.place.line for route in elements["rt/routes"].behaviour.routes] == [14]
    assert {e.place[:2] for e in elements.values()} == {(str(path), n) for n in (3, 4, 9, 12, 13)}


def test_words_that_yaml_would_misread_stay_words(write, click):
    click("access-list 101 permit ip any any\n", "a.cfg")
    text = "functions:\n  no: {firewall: {exits: [on], outbound: {file: a.cfg, acl: 101}}}"
    assert read_chain(write(text)).ports == ("no.inside", "no.outside", "no.on")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_chain_reads_alike_however_it_is_saved(encoding, write):
    path = write(starter_text())
    clean = read_chain(path)
    path.write_bytes(starter_text().rstrip().replace("\n", "\r\n").encode(encoding))
    assert read_chain(path) == clean


def test_the_published_schema_is_valid_and_accepts_the_documented_chains():
    schema = json.loads(schema_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    assert list(schema["$defs"]["function"]["properties"]) == list(KINDS)
    manual = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/yaml.md").read_text(), re.DOTALL)
    for text in (starter_text(), *manual):
        jsonschema.validate(yaml.safe_load(text), schema)


def test_a_chain_file_looks_beside_itself_and_then_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "chains").mkdir()
    chain = tmp_path / "chains/a.prop"
    chain.write_text("[NF_MODULES]\nNF_1 = f.click\n[ENTRY_POINTS]\nDOMAINS = [in]NF_1\n")
    monkeypatch.chdir(tmp_path)
    for folder, device in (tmp_path, "far"), (chain.parent, "near"):
        (folder / "f.click").write_text(f"FromDevice(in) -> ToDevice({device})")
        assert read_chain(chain).exits == (f"NF_1.{device}",)


def test_snfs_published_chain_file_compiles_from_its_repositorys_root(tmp_path, monkeypatch):
    source = corpus("snf", "acl_251")
    functions = tmp_path / "input/chains/eurosys16/real_acl_251"
    functions.mkdir(parents=True)
    for path in source.glob("*.click"):
        shutil.copyfile(path, functions / path.name)
    monkeypatch.chdir(tmp_path)
    reports = [
        compile_to(tmp_path / n, source / n, "ovs") for n in ("published.prop", "chain.prop")
    ]
    assert reports[0]["tables"] == reports[1]["tables"]
