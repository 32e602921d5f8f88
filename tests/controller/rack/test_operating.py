"""The commands and the API, on a real rack."""

import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.description import description
from chainfold.synthesizer.backends.p4.source import folder_or_bundled
from chainfold.topologies.runtime import processes
from chaos.bed import tables_of
from support.carrier import A, B, X, chain_text
from support.isolating import isolated
from support.packets import parse, reply_to, udp
from support.running import OPENFLOW13, ROOT, SLOW, chainfold, example
from support.tenancy import chain_file, raw_rack

TARGETS = ["ovs", OPENFLOW13, pytest.param("p4", marks=pytest.mark.p4)]


def to(port, source=A):
    return udp(f"{source}:4000", f"{X}:{port}")


def answer(schema, *arguments):
    found = json.loads(chainfold(*arguments, "--json").stdout)
    jsonschema.validate(
        found, {"$ref": f"#/components/schemas/{schema}", "components": description()["components"]}
    )
    return found


def refused(*arguments):
    return chainfold(*arguments, status=2).stderr


def test_the_description_is_valid_openapi():
    validate(description())


@isolated
def test_dry_runs_trials_rollbacks_and_drains(folder):
    first, second = chain_file(folder, "first", [1]), chain_file(folder, "second", [2])
    with raw_rack(folder) as (rack, wires):
        assert wires.drops("inside", to(53))
        assert "no chain is live" in chainfold("status").stdout
        assert answer("Change", "apply", first)["how"] == "new"
        reply, before = reply_to(wires.through("inside", to(2))), tables_of(rack).dump()

        said = chainfold("apply", second, "--dry-run").stdout
        assert "newly dropped" in said and "would go live" in said
        assert answer("Change", "apply", first)["how"] == "unchanged"
        bad = folder / "bad.yaml"
        bad.write_text(second.read_text().replace("eq 2", "eq nonsense"))
        assert re.search(r"bad.yaml:\d+.*nonsense", refused("apply", bad))
        bad.write_text(
            json.dumps(
                json.loads(second.read_text())
                | {"assertions": {"shut": {"never": {"to": "outside"}}}}
            )
        )
        assert "shut" in refused("apply", bad)
        assert "the rack has no port 'wan'" in refused("apply", second, "--port", "outside=wan")
        assert tables_of(rack).dump() == before

        chainfold("apply", second, "--confirm-within", "1h")
        assert wires.drops("inside", to(2)) and wires.through("inside", to(1))
        assert "awaits confirmation" in refused("apply", first)
        chainfold("confirm")
        chainfold("rollback", "--confirm-within", "1s")
        rack.stop("controller")  # The deadline outlives it.
        rack.start_controller()
        rack.until(lambda status: status["chains"][0]["version"] == 4 and not status["step"])
        assert wires.drops("inside", to(2))
        notes = [
            version["note"] for version in answer("Chain", "status", "--name", "default")["history"]
        ]
        assert notes == ["apply", "apply", "rollback to 1", "rollback to 2"]
        assert "there is no version 9" in refused("rollback", "--to", 9)

        for name, other in ("r1", "r2"), ("r2", "r1"):  # An upgrade, one rewriter at a time.
            assert answer("Rewriter", "drain", name)["shards"] == 0
            assert "no other rewriter" in refused("drain", other)
            rack.stop(name)
            if name == "r1":  # A slow restart.
                rack.until(lambda status: status["rewriters"][0]["state"] == "fenced")
            rack.start_rewriter(name)
            assert answer("Rewriter", "drain", name, "--undo")["shards"] == 32
        assert parse(wires.through("outside", reply)).target == f"{A}:4000"

        assert answer("Capacity", "capacity")["ports"][0]["users"] == [
            {"chain": "default", "vlan": 0}
        ]
        assert "since chain default has inside" in refused("apply", first, "--name", "other")
        assert rack.client.ask("GET", "health")["faults"] == []
        rack.stop("r1")
        rack.stop("r2")
        rack.until(lambda status: status["faults"])
        said = processes.run(
            "curl",
            "-s",
            "-w",
            "%{http_code}",
            "--unix-socket",
            str(folder / "api.socket"),
            "http://localhost/v1/health",
        )
        assert "is silent" in said and said.endswith("503")
        chainfold("delete", "default")
        assert not answer("Status", "status")["chains"]


@pytest.mark.parametrize("target", TARGETS)
@isolated
def test_hits_metrics_top_and_capture_show_what_the_packets_did(folder, target):
    (folder / "edge.cfg").write_text(
        "ip access-list extended OUT\n permit udp any any eq 53\n deny udp any any eq 1\n permit ip any any\n deny udp any any eq 2\n"
        f"ip access-list extended IN\n deny udp any eq 7 host {A}\n permit ip any any\n"
    )
    filters = {
        "outbound": {"file": "edge.cfg", "acl": "OUT"},
        "inbound": {"file": "edge.cfg", "acl": "IN"},
    }
    router = json.loads(chain_text(routed=True, pool="203.0.113.1"))["functions"]
    (chain := folder / "chain.yaml").write_text(
        json.dumps({"functions": {"fw": {"firewall": filters}, **router}})
    )
    with raw_rack(folder, target) as (rack, wires):
        rack.apply(chain)
        assert "--keep-rules" in refused("hits")
        chainfold("apply", chain, "--keep-rules")
        with ThreadPoolExecutor() as pool:
            capturing = pool.submit(
                chainfold, "capture", A, "--packets", 6, "--seconds", 60, "-o", folder / "a.pcapng"
            )
            rack.until(lambda status: any("captur" in event["text"] for event in status["events"]))
            out = wires.through("inside", to(53))
            assert (
                wires.through("inside", to(53, B))
                and wires.through("inside", to(53))
                and wires.through("outside", reply_to(out))
            )
            assert wires.drops("outside", reply_to(wires.through("inside", to(7))))
            assert wires.drops("inside", to(1)) and wires.through("inside", to(2))
            capturing.result()
        fields = "-e", "ip.src", "-e", "ip.dst", "-e", "frame.comment"
        rows = processes.run(
            "tshark", "-r", str(folder / "a.pcapng"), "-T", "fields", *fields
        ).splitlines()
        assert len(rows) == 12 and not any(B in row for row in rows), rows
        assert re.match(rf"{A}\t{X}\tbefore: into default/fw.inside, on r\d", rows[0]), rows
        assert rows[1].startswith(f"203.0.113.1\t{X}\tafter: out of default/nat.outside"), rows
        assert rows[5].startswith(f"{X}\t{A}\tafter: out of default/fw.inside"), rows
        assert "after: dropped: chain" in rows[9], rows

        time.sleep(2.5)  # For the switch's counters, and the controller's next reading of them.
        hits = {rule["line"]: rule["packets"] for rule in answer("Hits", "hits")["rules"]}
        assert hits == {0: 0, 2: 3, 3: 1, 4: 2, 5: 0, 7: 1, 8: 1}, hits
        families = text_string_to_metric_families(rack.client.fetch("GET", "metrics").decode())
        samples = [sample for family in families for sample in family.samples]

        def total(name, **labels):
            return sum(
                s.value
                for s in samples
                if s.name == f"chainfold_{name}" and labels.items() <= s.labels.items()
            )

        assert total("drops_total", reason="chain") == 1
        assert total("pool_ports_taken", protocol="udp") == 2
        assert total("class_packets_total") >= 7
        assert total("table_entries") == len(tables_of(rack).dump())
        drawn = set(
            re.findall(r"chainfold_\w+", (ROOT / "controller/api/dashboard.json").read_text())
        )
        drawn.remove("chainfold_routes")  # This chain has no live router.
        drawn = {name for name in drawn if "connection" not in name}  # Nor a stateful firewall.
        assert len(drawn) > 12 and drawn <= {sample.name for sample in samples}
        assert re.search(
            r"^r2 +0 +up ", chainfold("top", "--count", 1, "--interval", 0.1).stdout, re.M
        )
        assert answer("Status", "status")["chains"][0]["flows"]


@pytest.mark.p4
@isolated
def test_a_new_p4_program_is_pushed_only_when_asked_for(folder):
    chain = chain_file(folder, "chain")
    with raw_rack(folder, "p4") as (rack, wires):
        rack.apply(chain)
        reply = reply_to(wires.through("inside", to(53)))
        rack.stop("controller")
        from chainfold.controller.p4runtime.p4c import compile_p4

        p4info, config = compile_p4(folder_or_bundled(None) / "v1model.p4", folder)
        config.write_text(config.read_text() + "\n")
        rack.file["switch"] |= {"p4info": str(p4info), "config": str(config)}
        rack.start_controller()
        rack.until(lambda status: status["switch"]["connected"])
        assert "stops all traffic" in refused("apply", chain)
        assert "stops all traffic" in chainfold("apply", chain, "--dry-run").stderr
        assert wires.through("outside", reply)
        assert answer("Change", "apply", chain, "--disruptive")["how"] == "pipeline"
        assert wires.through("outside", reply)


@isolated
def test_a_chain_sent_to_the_api_reads_no_file_of_the_servers(folder):
    secret = folder / "secret.txt"
    secret.write_text("permit ip any any\n")
    (folder / "secret.click").write_text("FromDevice(inside) -> ToDevice(outside)")
    attempts = [
        {"main": str(folder / "secret.click"), "files": {}},
        *(
            {"main": "c.yaml", "files": {"c.yaml": json.dumps({"functions": {"f": function}})}}
            for name in (str(secret), "secret.txt", f"../{folder.name}/secret.txt")
            for function in (
                {"firewall": {"outbound": {"file": name}}},
                {"router": {"routes": {"file": name}}},
                {"click": {"file": name}},
            )
        ),
        {"main": "c.click", "files": {"c.click": f"require(library {folder}/secret.click)"}},
        {
            "main": "c.prop",
            "files": {
                "c.prop": "[NF_MODULES]\nNF_1 = secret.click\n[ENTRY_POINTS]\nDOMAINS = [inside]NF_1\n"
            },
        },
    ]
    with raw_rack(folder, rewriters=1) as (rack, _):
        for body in attempts:
            with pytest.raises(ChainfoldError, match="did not come with the chain"):
                rack.client.ask("PUT", "chains", "default", body=body)
        for name, body in (
            ("a b", attempts[0]),
            ("a", {"main": 1}),
            ("a", attempts[0] | {"run": "x"}),
            ("a", []),
        ):
            with pytest.raises(ChainfoldError, match="not as the API needs it"):
                rack.client.ask("PUT", "chains", name, body=body)
        for name in "isp-edge", "operator-files":  # Each names other files.
            assert "would go live" in chainfold("apply", example(name), "--dry-run").stdout


@SLOW
def test_the_lab_can_run_under_the_controller():
    commands = "inside ping -c 1 -w 10 198.51.100.7\nsh chainfold drain r1\ncounters\n"
    said = chainfold("lab", example("carrier-edge"), "--serve", input=commands).stdout
    assert " 1 received" in said
    assert re.search(r"^r2 +up +4 +64 ", said, re.M)


@SLOW
def test_the_papers_set_up_spreads_a_capture_over_four_ports_and_four_rewriters(tmp_path):
    from chainfold.topologies.replay.captures import Record, capture_bytes

    frames = [
        udp(f"10.0.0.5:{1000 + n}", f"198.51.100.{n}:{53 if n % 4 else 1}") for n in range(64)
    ]
    (tmp_path / "in.pcap").write_bytes(capture_bytes([Record(1, frame) for frame in frames]))
    chain = chain_file(tmp_path, "chain", [1], "napt")
    said = processes.run(
        sys.executable, "-m", "chainfold.topologies.paper", str(chain), str(tmp_path / "in.pcap")
    )
    assert "out: 48\nmissing: 0\nunexpected: 0\n" in said
