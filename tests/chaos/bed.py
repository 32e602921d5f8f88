"""The rack, the two chains and the faults that the checks share."""

import asyncio
import json
import os
import random
import sqlite3
import sys
import time
from contextlib import closing, contextmanager
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from chainfold.controller.natlog.reader import read_runs
from chainfold.controller.natlog.whois import Question
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.lab.lab import make_hosts
from chainfold.topologies.lab.rack import RackLab
from chainfold.topologies.runtime import processes
from chaos.traffic import A_DENIES_REPLIES, B_DENIES, BOTH_DENY, SERVER, Traffic
from chaos.witness import Witness, watching
from support.nat_logs import look_up

SUBSCRIBERS = [f"100.64.0.{n}" for n in range(2, 18)]
_NATS = {
    "carrier": {"carrier_nat": {"subscribers": "100.64.0.0/10", "pool": "203.0.113.0/30"}},
    "napt": {"napt": {"address": "192.0.2.2"}},
}


def _denying(*tests):
    return {"rules": [*(f"deny udp {test}" for test in tests), "permit ip any any"]}


def write_chains(folder, nat="carrier"):
    """Each denies `BOTH_DENY` where the other allows it, so a packet that met half of each would pass."""
    interfaces = {"inside": {"address": "100.64.0.1/10"}, "outside": {"address": "192.0.2.2/30"}}
    router = {"router": {"interfaces": interfaces, "routes": ["default 192.0.2.1"]}}
    both = f"any any eq {BOTH_DENY}"
    # Only the lookup tells whose a reply is, so a rewriter judges that rule.
    replies = f"any eq {A_DENIES_REPLIES} host {SUBSCRIBERS[0]}"
    lists = {
        "a": (_denying(both), _denying(replies), _denying()),
        "b": (_denying(f"any any eq {B_DENIES}"), _denying(), _denying(both)),
    }
    for name, (first, back, last) in lists.items():
        functions = {"fw": {"firewall": {"outbound": first, "inbound": back}}, "rt": router}
        functions |= {"nat": _NATS[nat], "border": {"firewall": {"outbound": last}}}
        hosts = {"inside": SUBSCRIBERS, "outside": [SERVER, "192.0.2.1"]}
        (folder / f"{name}.yaml").write_text(json.dumps({"functions": functions, "lab": hosts}))
    return folder / "a.yaml", folder / "b.yaml"


class Bed(NamedTuple):
    rack: RackLab
    traffic: Traffic
    network: object
    a: Path
    b: Path
    start: float
    witness: Witness


def faulty(rack):
    """Has the controller obey `set_fault`."""
    os.environ["CHAOS_FAULT"] = str(rack.folder / "fault")
    rack.serve = sys.executable, "-P", "-m", "chaos.faulty", "serve"


def set_fault(rack, *words):
    (rack.folder / "fault").write_text(" ".join(map(str, words)))


@contextmanager
def running(folder, target, rewriters=2, nat="carrier", prepare=lambda rack: None):
    """With chain A live, and traffic flowing. The health route is held against that traffic."""
    a, b = write_chains(folder, nat)
    network, _ = make_hosts(read_chain(a), [1, 2])
    with RackLab(
        folder, Options(target, rewriters=rewriters), {"inside": [1], "outside": [2]}
    ) as rack:
        prepare(rack)
        rack.start()
        rack.apply(a)
        traffic = Traffic(network["inside"], network["outside"], SUBSCRIBERS)
        time.sleep(1)  # For the switch to be given the gateway's address.
        try:
            start = traffic.await_answers(time.time())
            with watching(rack, traffic) as witness:
                yield Bed(rack, traffic, network, a, b, start, witness)
        except Exception:
            print(
                *(path.read_text()[-3000:] for path in folder.glob("*.log")),
                sep="\n",
                file=sys.stderr,
            )
            raise


def subscribers_of(rack, name):
    async def ask():
        with closing(await RewriterClient.connect(name, rack.folder / f"{name}.sock")) as link:
            return {s for s in SUBSCRIBERS if await link.sessions(int(IPv4Address(s)))}

    return asyncio.run(ask())


def judge_whois(rack, datagrams, most=400):
    """Asks after datagrams as the server saw them."""
    seen = [d for d in datagrams if d.arrived]
    time.sleep(1.5)  # For each log's next mark.
    runs = read_runs([rack.logs])
    found = {"whois right": 0, "whois unknown": 0, "whois wrong": 0}
    for d in random.Random(1).sample(seen, min(most, len(seen))):
        question = Question(
            IPv4Address(d.public[0]),
            d.public[1],
            "udp",
            (d.sent + d.arrived) / 2,
            (d.arrived - d.sent) / 2,
        )
        answer = look_up(runs, question)
        right = (
            answer["answer"] == "subscriber" and answer["holders"][0]["subscriber"] == d.subscriber
        )
        found[
            f"whois {'right' if right else 'unknown' if answer['answer'] == 'unknown' else 'wrong'}"
        ] += 1
        if not right and answer["answer"] != "unknown":
            print(d, answer, file=sys.stderr)
    return found


class OvsTables:
    """The switch's tables, as someone with ovs-ofctl sees and changes them."""

    def __init__(self, rack):
        pass

    def _ofctl(self, command, *words):
        return processes.run("ovs-ofctl", "-O", "OpenFlow13", command, "s1", *words)

    def dump(self):
        """Without the controller's safeguards, which have a cookie, and change at each write."""
        lines = self._ofctl("dump-flows", "--no-stats").splitlines()
        return sorted(line for line in lines if "cookie=" not in line)

    def wipe(self):
        self._ofctl("del-flows")

    def edit(self):
        """Removes an entry, changes one and adds one. Returns how many that is."""
        rules = [line.strip().partition(" actions=")[0] for line in self.dump() if "udp" in line]
        self._ofctl("del-flows", "--strict", rules[0])
        self._ofctl("mod-flows", "--strict", f"{rules[-1]} actions=output:77")
        self._ofctl("add-flow", "table=0,priority=9,in_port=1,sctp,actions=output:2")
        return 3


class P4Tables:
    """Likewise over P4Runtime, which takes writes only under the controller's own election id."""

    def __init__(self, rack):
        import grpc
        from finsy.proto import p4r, p4r_grpc

        from chainfold.topologies.runtime.bmv2 import ADDRESS

        self._rack, self._grpc, self._p4r = rack, grpc, p4r
        self._stub = lambda: p4r_grpc.P4RuntimeStub(
            grpc.insecure_channel(ADDRESS, [("grpc.use_local_subchannel_pool", 1)])
        )

    def _has_pipeline(self):
        asking = self._p4r.GetForwardingPipelineConfigRequest
        request = asking(device_id=1, response_type=asking.COOKIE_ONLY)
        try:
            return self._stub().GetForwardingPipelineConfig(request).config.HasField("cookie")
        except self._grpc.RpcError as error:
            if error.code() != self._grpc.StatusCode.FAILED_PRECONDITION:
                raise
            return False

    def _entities(self):
        if not self._has_pipeline():  # BMv2 crashes if it is read while it takes its first one.
            return []
        p4r = self._p4r
        request = p4r.ReadRequest(device_id=1, entities=[p4r.Entity(table_entry=p4r.TableEntry())])
        return [entity for reply in self._stub().Read(request) for entity in reply.entities]

    def _write(self, updates):
        with closing(sqlite3.connect(self._rack.folder / "state/state.db")) as database:
            term = json.loads(database.execute("SELECT data FROM state").fetchone()[0])["term"]
        p4r = self._p4r
        updates = [p4r.Update(type=kind, entity=entity) for kind, entity in updates]
        self._stub().Write(
            p4r.WriteRequest(device_id=1, election_id=p4r.Uint128(high=term), updates=updates)
        )

    def dump(self):
        return sorted(entity.SerializeToString().hex() for entity in self._entities())

    def wipe(self):
        self._write([("DELETE", entity) for entity in self._entities()])

    def edit(self):
        ranked = [
            e
            for e in self._entities()
            if e.table_entry.priority and e.table_entry.action.action.params
        ]
        gone, changed, added = ranked[0], ranked[len(ranked) // 2], ranked[-1]
        parameter = changed.table_entry.action.action.params[0]
        parameter.value = b"\1" if parameter.value != b"\1" else b"\0"
        added.table_entry.priority += 500
        self._write([("DELETE", gone), ("MODIFY", changed), ("INSERT", added)])
        return 3


def tables_of(rack):
    return (P4Tables if rack.file["switch"]["target"] == "p4" else OvsTables)(rack)
