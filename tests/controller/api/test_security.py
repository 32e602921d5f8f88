"""Tokens, and TLS to the API, to rewriters and to switches."""

import os
import socket
import ssl
import sys

import pytest

from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.processes import Daemon
from support.carrier import A, X
from support.isolating import isolated
from support.packets import udp
from support.running import chainfold
from support.tenancy import chain_file, raw_rack

READER, ADMIN = "r" * 20, "a" * 20
_NEW_KEY = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"


def issue(folder, name, signer=None):
    """A certificate for 127.0.0.1, or with no signer an authority's."""
    files = "-keyout", f"{folder}/{name}.key", "-out", f"{folder}/{name}.pem"
    signed = (
        "-CA",
        f"{folder}/{signer}.pem",
        "-CAkey",
        f"{folder}/{signer}.key",
        "-addext",
        "basicConstraints=CA:FALSE",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    )
    processes.run(
        "openssl", "req", "-x509", *_NEW_KEY, "-subj", f"/CN={name}", *files, *signed * bool(signer)
    )


def certify(rack):
    for name, signer in (
        ("ca", None),
        ("controller", "ca"),
        ("peer", "ca"),
        ("other-ca", None),
        ("stranger", "other-ca"),
    ):
        issue(rack.folder, name, signer)
    rack.file["tls"] = {"ca": "ca.pem", "certificate": "controller.pem", "key": "controller.key"}


def talks(folder, port, name, request):
    context = ssl.create_default_context(cafile=folder / "ca.pem")
    if name:
        context.load_cert_chain(folder / f"{name}.pem", folder / f"{name}.key")
    try:
        with context.wrap_socket(
            socket.create_connection(("127.0.0.1", port), 10), server_hostname="127.0.0.1"
        ) as own:
            own.sendall(request)
            return bool(own.recv(1))
    except (ssl.SSLError, ConnectionError):
        return False


def http_status(*words):
    return int(
        processes.run(
            "curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", *words
        )
    )


@isolated
def test_a_rack_over_tls_takes_only_its_own_certificates_and_tokens(folder):
    def prepare(rack):
        certify(rack)
        (folder / "tokens").write_text(f"read {READER}  # Prometheus\nadmin {ADMIN}\n")
        rack.file["api"] = {"listen": ["unix:api.socket", "tls:127.0.0.1:8640"], "tokens": "tokens"}
        rack.file["rewriters"]["r1"]["connect"] = "tls:127.0.0.1:8641"
        relay = "relay r1.sock tls:127.0.0.1:8641 --ca ca.pem --certificate peer.pem --key peer.key"
        rack.daemons["relay"] = Daemon(
            "relay", [sys.executable, "-m", "chainfold", *relay.split()], folder, {}
        )

    chain = chain_file(folder, "chain")
    with raw_rack(folder, rewriters=1, prepare=prepare) as (rack, wires):
        rack.stop("controller")
        rack.file["switch"] = {"target": "ovs", "listen": "tls:127.0.0.1:6653"}
        rack.start_controller()
        rack.until(lambda status: status)
        hello = bytes.fromhex("0400000800000001")
        assert not talks(folder, 6653, None, hello) and not talks(folder, 6653, "stranger", hello)
        processes.run(
            "ovs-vsctl",
            "set-ssl",
            *(str(folder / name) for name in ("peer.key", "peer.pem", "ca.pem")),
        )
        processes.run("ovs-vsctl", "set-controller", "s1", "ssl:127.0.0.1:6653")
        rack.settle()
        stats = bytes.fromhex("0500000000000000") + b"stats"
        assert [talks(folder, 8641, name, stats) for name in (None, "stranger", "controller")] == [
            False,
            False,
            True,
        ]

        def remotely(token, *arguments, ca="ca.pem", status=2):
            where = "--api", "tls:127.0.0.1:8640", "--ca", folder / ca
            return chainfold(
                *arguments, *where, status=status, env=os.environ | {"CHAINFOLD_TOKEN": token}
            )

        assert "missing or wrong" in remotely("", "status").stderr
        assert "missing or wrong" in remotely(ADMIN[1:], "status").stderr
        assert "certificate" in remotely(ADMIN, "status", ca="other-ca.pem").stderr
        assert "may only read" in remotely(READER, "apply", chain).stderr
        remotely(ADMIN, "apply", chain, status=0)
        assert remotely(READER, "status", status=0).stdout.startswith("healthy")
        assert wires.through("inside", udp(f"{A}:1", f"{X}:53"))
        asked = [
            http_status("--cacert", str(folder / "ca.pem"), f"https://127.0.0.1:8640/{path}")
            for path in ("metrics", "v1/health")
        ]
        assert asked == [401, 200]
        assert (folder / "api.socket").stat().st_mode & 0o007 == 0


@isolated
def test_without_tokens_loopback_is_closed_to_web_pages_and_a_second_controller_is_refused(folder):
    def prepare(rack):
        rack.file["api"]["listen"] = ["unix:api.socket", "tcp:127.0.0.1:8640"]

    with raw_rack(folder, rewriters=1, prepare=prepare) as (rack, _):
        headers = "Accept: */*", "Origin: http://page.example", "Host: page.example:8640"
        assert [
            http_status("-H", header, "http://127.0.0.1:8640/v1/status") for header in headers
        ] == [200, 403, 403]
        assert "already listens" in chainfold("serve", rack.write_file(), status=2).stderr
        rack.file["api"]["listen"] = "unix:second.socket"
        assert (
            "another controller has this state"
            in chainfold("serve", rack.write_file("second"), status=2).stderr
        )
        assert rack.settle()


@pytest.mark.slow
@pytest.mark.p4
@isolated
def test_p4runtime_runs_over_mutual_tls(folder):
    """BMv2's own server is in the clear, behind a relay that asks for a certificate."""

    def prepare(rack):
        certify(rack)
        rack.file["switch"]["connect"] = "tls:127.0.0.1:9560"
        rack.daemons["relay"] = Daemon("relay", [sys.executable, "-c", _GRPC_RELAY], folder, {})

    with raw_rack(folder, "p4", 1, prepare) as (rack, wires):
        rack.apply(chain_file(folder, "chain"))
        assert wires.through("inside", udp(f"{A}:1", f"{X}:53"))


_GRPC_RELAY = """
import asyncio
from chainfold.controller.config.addresses import Address, Identity
from chainfold.controller.rewriter.relay import relay
class Http2(Identity):
    def context(self, serving):
        (context := super().context(serving)).set_alpn_protocols(["h2"])
        return context
asyncio.run(relay(Address("tls", "127.0.0.1", 9560), Address("tcp", "127.0.0.1", 9559), Http2("ca.pem", "peer.pem", "peer.key")))
"""
