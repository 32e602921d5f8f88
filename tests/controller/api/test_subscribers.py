"""`whois` and `sessions` on a rack: by the rewriters' sockets, and through the API."""

import json
import os
import signal
import sys
import time

import pytest
from test_security import ADMIN, READER, certify

from chainfold.topologies.runtime.processes import Daemon
from support.asking import command
from support.carrier import A, B, X, chain_text
from support.isolating import isolated
from support.packets import parse, udp
from support.running import SLOW
from support.tenancy import chain_file, raw_rack

RELAY = "relay r2.sock tls:127.0.0.1:8641 --ca ca.pem --certificate peer.pem --key peer.key"


@SLOW
@isolated
def test_whois_and_sessions_reach_every_rewriter_through_the_api(folder):
    def prepare(rack):
        certify(rack)
        (folder / "tokens").write_text(f"read {READER}\nadmin {ADMIN}\n")
        rack.file["api"] = {"listen": ["unix:api.socket", "tcp:127.0.0.1:8640"], "tokens": "tokens"}
        rack.file["rewriters"]["r2"] = {"port": rack.links["r2"], "connect": "tls:127.0.0.1:8641"}
        relay = [sys.executable, "-m", "chainfold", *RELAY.split(), "--logs", str(rack.logs / "r2")]
        rack.daemons["relay"] = Daemon("relay", relay, folder, {})

    def ask(*arguments, token=ADMIN):
        os.environ["CHAINFOLD_TOKEN"] = token
        return command(*arguments, "--api", "tcp:127.0.0.1:8640")

    def whois():
        found = ask("whois", "--reports", folder / "reports", "--json").json["reports"]
        return [
            each["holders"][0]["subscriber"] if each["holders"] else each["why"] for each in found
        ]

    with raw_rack(folder, prepare=prepare) as (rack, wires):
        rack.apply(chain_file(folder, "chain"))
        subscribers = [A, B]  # Each rewriter has one.
        publics = [
            parse(wires.through("inside", udp(f"{s}:1", f"{X}:53"))).source for s in subscribers
        ]
        (folder / "reports").write_text("".join(f"{p} {time.time():.3f} udp\n" for p in publics))
        assert whois() == subscribers
        for subscriber, public in zip(subscribers, publics, strict=True):
            [mapping] = ask("sessions", subscriber, "--json").json["mappings"]
            assert mapping["public"] == public
        for arguments in ("sessions", subscribers[0]), ("whois", publics[0], "--at", "now"):
            assert ask(*arguments, token=READER).status == 2
        assert ask("sessions", subscribers[0], "--clear", token=READER).status == 2
        cleared = [ask("sessions", s, "--clear").out.splitlines()[-1] for s in subscribers]
        assert cleared == ["1 mapping cleared"] * 2
        assert ask("sessions", subscribers[1]).out == "0 mappings\n"

        rack.stop("r2")
        rack.until(lambda status: status["rewriters"][0]["shards"] == 64)
        assert whois() == subscribers  # The relay still has the logs.
        assert wires.through("inside", udp(f"{subscribers[1]}:2", f"{X}:53"))
        for said in (
            ask("sessions", subscribers[1], "--json"),
            command("sessions", subscribers[1], "--json"),
        ):
            assert len(json.loads(said.out)["mappings"]) == 1
        rack.stop("relay")
        assert whois()[0] == subscribers[0]
        assert (
            "the logs of r2 are missing: its relay at tls:127.0.0.1:8641 does not answer"
            in whois()[1]
        )


@isolated
def test_sessions_answers_only_from_the_subscribers_owner(folder):
    def on(name, *arguments):
        return command("sessions", *arguments, "--rewriter", folder / f"{name}.sock")

    with raw_rack(folder) as (rack, wires):
        rack.apply(chain_file(folder, "chain"))
        assert wires.through("inside", udp(f"{A}:1", f"{X}:53"))
        owner, other = sorted(("r1", "r2"), key=lambda name: on(name, A).status)
        said = on(other, A, "--clear")
        assert (said.status, said.out) == (2, "")
        assert f"no rewriter that answers is known to own {A}" in said.err
        assert on(other, B, "--clear").out == "0 mappings cleared\n"

        rack.stop("controller")  # So that no failover follows.
        os.kill(rack.daemons[other].pid, signal.SIGKILL)
        said = command("sessions", A, "--clear")
        assert (said.status, said.out.splitlines()[-1]) == (0, "1 mapping cleared")
        assert f"{other}.sock" in said.err and f"{owner}.sock" not in said.err
        said = command("sessions", B)
        assert said.status == 2 and f"{other}.sock" in said.err


@pytest.mark.slow
@isolated
def test_mappings_have_one_answer_while_the_nat_is_renamed_and_its_pool_grows(folder):
    reports, wanted = [], []
    with raw_rack(folder) as (rack, wires):
        pools = ["203.0.113.0/30"], ["203.0.113.64/28", "203.0.113.0/30"]
        for turn, pool in enumerate(pools, 1):
            text = chain_text(pool=pool).replace('"nat":', f'"nat{turn}":')
            (folder / "chain.yaml").write_text(text)
            rack.apply(folder / "chain.yaml")
            for subscriber in (f"100.64.0.{n}" for n in range(2, 2 + 24 * turn)):
                sent = wires.through("inside", udp(f"{subscriber}:1", f"{X}:53"))
                reports.append(f"{parse(sent).source} {time.time():.3f} udp")
                wanted.append([subscriber])
        (folder / "reports").write_text("\n".join(reports))
        del os.environ["CHAINFOLD_LOGS"]  # So that the controller is asked.
        found = command("whois", "--reports", folder / "reports", "--json").json["reports"]
        assert [[holder["subscriber"] for holder in each["holders"]] for each in found] == wanted
        assert [each["port"] for each in found[:24]] == [each["port"] for each in found[24:48]]
        for [subscriber] in wanted[-8:]:
            assert command("sessions", subscriber).out.endswith("\n1 mapping\n")
