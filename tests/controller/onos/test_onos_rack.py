"""The controller against a stand-in for ONOS's REST API, which loads what it is sent into Open vSwitch."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest

from chainfold.synthesizer.backends.onos.rules import DEVICE, entry_of
from chainfold.synthesizer.backends.openflow.flows import flow_text
from chainfold.topologies.runtime import processes
from support.carrier import A, X
from support.isolating import isolated
from support.packets import parse, reply_to, udp
from support.running import SLOW, chainfold
from support.tenancy import chain_file, raw_rack

LOGIN = "onos:rocks"
FOREIGN = {
    "id": "1",
    "appId": "other",
    "state": "ADDED",
    "tableId": 200,
    "priority": 1,
    "selector": {"criteria": []},
    "treatment": {"instructions": []},
}


class Onos(BaseHTTPRequestHandler):
    """Like ONOS, it answers a write before the switch has it."""

    flows, ids, failing = {"foreign": FOREIGN}, count(1 << 60), []
    description = None  # Of the device. Without one, it stands for a switch in hardware.
    turn = threading.Lock()

    def log_message(self, *_):
        pass

    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        allowed = (
            self.headers["Authorization"] == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
        )
        with self.turn:
            data = json.dumps(
                self.handle_call(self.command, self.path.removeprefix("/onos/v1/"), body)
                if allowed
                else {}
            )
        self.send_response(200 if allowed else 401)
        self.end_headers()
        self.wfile.write(data.encode())

    ports = ()
    do_GET = do_POST = do_DELETE = answer

    def handle_call(self, method, path, body):
        if (method, path) == ("GET", f"devices/{DEVICE}"):
            return {"available": True} | (self.description or {})
        if (method, path) == ("GET", f"devices/{DEVICE}/ports"):
            return {"ports": [{"port": "local", "isEnabled": False}, *self.ports]}
        if (method, path) == ("GET", f"statistics/ports/{DEVICE}"):
            return {"statistics": [{"device": DEVICE, "ports": []}]}
        if (method, path) == ("GET", f"flows/{DEVICE}"):
            listed = json.loads(json.dumps(list(self.flows.values())))
            self.install()
            return {"flows": listed}
        if (method, path) == ("POST", "flows?appId=chainfold"):
            for rule in body["flows"]:
                key = json.dumps([rule[name] for name in ("tableId", "priority", "selector")])
                known = self.flows.get(key) or {"id": str(next(self.ids))}
                self.flows[key] = rule | {
                    "id": known["id"],
                    "appId": "chainfold",
                    "state": "PENDING_ADD",
                }
            return {}
        assert (method, path) == ("DELETE", "flows")
        gone = {str(item["flowId"]) for item in body["flows"]}
        for rule in self.flows.values():
            rule["state"] = "PENDING_REMOVE" if rule["id"] in gone else rule["state"]
        return {}

    def install(self):
        pending = {
            key: rule for key, rule in self.flows.items() if rule["state"].startswith("PENDING")
        }
        for key, rule in pending.items():
            if rule["state"] == "PENDING_REMOVE":
                del self.flows[key]
            else:
                rule["state"] = self.failing.pop() if self.failing else "ADDED"
        if pending:
            text = "".join(f"{flow_text(entry_of(rule))}\n" for rule in self.installed())
            processes.run("ovs-ofctl", "-O", "OpenFlow13", "replace-flows", "s1", "-", stdin=text)
            processes.run("ovs-appctl", "revalidator/purge")  # Hardware has no cache.

    @classmethod
    def installed(cls):
        return [
            rule for rule in cls.flows.values() if rule["state"] == "ADDED" and rule is not FOREIGN
        ]


def prepare(rack):
    (rack.folder / "login").write_text(LOGIN)
    rack.file["switch"] = {
        "target": "onos",
        "connect": "tcp:127.0.0.1:8181",
        "device": DEVICE,
        "login": "login",
    }
    threading.Thread(
        target=ThreadingHTTPServer(("127.0.0.1", 8181), Onos).serve_forever, daemon=True
    ).start()


@pytest.mark.slow
@isolated
def test_open_vswitch_behind_onos_is_secured_and_an_old_release_is_refused(folder):
    with raw_rack(folder, "onos", 1, prepare) as (rack, _):
        processes.run("ovs-vsctl", "set", "bridge", "s1", f"other_config:datapath-id={DEVICE[3:]}")
        Onos.description = {"hw": "Open vSwitch", "sw": "3.1.0"}
        said = chainfold("apply", chain_file(folder, "first", nat="napt"), status=2).stderr
        assert "3.1.0 can keep an old chain; nothing was changed; upgrade it to 3.1.3" in said
        assert any("old chain" in concern["text"] for concern in rack.status()["degraded"])
        assert processes.run("ovs-vsctl", "get-fail-mode", "s1").strip() == "secure"
        Onos.description = {"hw": "Open vSwitch", "sw": "3.1.3"}
        rack.until(lambda status: not status["problems"])


@isolated
def test_a_rack_is_run_through_onos(folder):
    first, second = (
        chain_file(folder, "first", [1], "napt"),
        chain_file(folder, "second", [2, 5, 9], "napt"),
    )
    with raw_rack(folder, "onos", prepare=prepare) as (rack, wires):
        rack.apply(first)
        wires.take()  # What the switch flooded before it had any flows.
        reply = reply_to(wires.through("inside", udp(f"{A}:4000", f"{X}:53")))
        Onos.failing.append("FAILED")
        assert "FAILED; the old chain still runs" in chainfold("apply", second, status=2).stderr
        assert wires.drops("inside", udp(f"{A}:1", f"{X}:1"))
        rack.apply(second)
        chainfold("drain", "r1")
        assert wires.drops("inside", udp(f"{A}:1", f"{X}:2")) and wires.through(
            "inside", udp(f"{A}:1", f"{X}:1")
        )
        assert Onos.flows["foreign"]["state"] == "ADDED"
        assert all(rule["state"] == "ADDED" for rule in Onos.flows.values())
        assert parse(wires.through("outside", reply)).target == f"{A}:4000"
        chainfold("block", A)  # A reply shows that address only once it has been translated.
        assert wires.drops("inside", udp(f"{A}:1", f"{X}:1")) and wires.drops("outside", reply)
        chainfold("unblock", A)
        assert wires.through("outside", reply)


@SLOW
@isolated
def test_a_port_that_onos_shows_as_down_is_a_fault(folder):
    with raw_rack(folder, "onos", 1, prepare) as (rack, _):
        rack.apply(chain_file(folder, "chain", nat="napt"))
        assert not rack.status()["faults"]
        Onos.ports = [{"port": "1", "isEnabled": True}, {"port": "2", "isEnabled": False}]
        faults = rack.until(lambda status: status["faults"])["faults"]
        assert faults == ["default's nat.outside (port 2) is down"]
