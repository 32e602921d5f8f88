"""The API honours or refuses all that it is sent, and answers as its description says."""

import gzip
import http.client
import inspect
import json
import os
import signal
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from chainfold.controller.api.description import operations, resolved
from chainfold.controller.api.server import route_for
from chainfold.synthesizer.frontends.bundle import bundle_of
from support.carrier import A, X
from support.described import check_answer
from support.isolating import isolated
from support.packets import reply_to, udp
from support.tenancy import chain_file, raw_rack

CHAIN = "/v1/chains/default"
ROLLBACK = f"{CHAIN}/rollback"
OPERATIONS = [
    (method, path, operation)
    for path, methods in operations().items()
    for method, operation in methods.items()
    if method != "HEAD"
]
DRY = b'{"dry_run": true}'
GZIP = {"Content-Encoding": "gzip"}
BAD_ROLLBACKS = [
    (b'{"dry_run": true, "dry_run": false}', {}, 400, "'dry_run' twice"),
    (b'{"dryrun": true}', {}, 400, "takes to, dry_run"),
    (b'{"dry_run": "true"}', {}, 400, "'dry_run' is not as"),
    (b'{"dry_run": null}', {}, 400, "'dry_run' is not as"),
    (b'{"dry_run": tr', {}, 400, "not JSON"),
    (b"{} " + DRY, {}, 400, "not JSON"),
    (b"null", {}, 400, "not of type 'object'"),
    (b'{"confirm_within": NaN}', {}, 400, "out of range"),
    (b'{"confirm_within": 1e999}', {}, 400, "out of range"),
    (b'{"to": ' + b"9" * 5000 + b"}", {}, 400, "out of range"),
    (b'{"to": 1.5}', {}, 400, "not of type 'integer'"),
    (b'{"\\ud800": 1}', {}, 400, "surrogate"),
    (b'{"\xff": 1}', {}, 400, "UTF-8"),
    (b"[" * 100_000, {}, 400, "nested too deeply"),
    (b"dry_run=true", {"Content-Type": "application/x-www-form-urlencoded"}, 415, "not JSON"),
    (DRY, GZIP, 400, "marked as gzip"),
    (gzip.compress(DRY)[:-4], GZIP, 400, "marked as gzip"),
    (gzip.compress(b"{}") + gzip.compress(DRY), GZIP, 400, "marked as gzip"),
    (DRY, {"Content-Encoding": "deflate"}, 400, "marked as deflate"),
    (DRY, {"Content-Encoding": "br"}, 415, "gzip or deflate"),
    (DRY, {"Content-Length": str(1 << 30)}, 413, "over 256 MiB"),
    (b"", {"Content-Length": "many"}, 400, "cannot be read as HTTP"),
]


def connect(rack):
    own = socket.socket(socket.AF_UNIX)
    own.settimeout(120)
    own.connect(str(rack.folder / "api.socket"))
    return own


def send(rack, method, path, body=None, headers=()):
    """Returns the answer's status, headers and body."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = connect(rack)
        connection.request(
            method, path, body, {"Content-Type": "application/json", **dict(headers)}
        )
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def ask(rack, method, path, body=None, headers=()):
    status, headers, data = send(rack, method, path, body, headers)
    assert headers.get_content_type() == "application/json", (method, path, data)
    check_answer(method, path, status, data)
    return status, json.loads(data)


def filled(path):
    return path.format(name="default", rewriter="r1", router="rt", address_set="bad", subscriber=A)


@pytest.mark.parametrize(
    ("method", "path", "operation"), OPERATIONS, ids=[o.id for *_, o in OPERATIONS]
)
def test_a_route_takes_just_the_keys_and_defaults_that_are_described(method, path, operation):
    _, *taken = inspect.signature(route_for(operation)).parameters.values()
    parts = operation.path, operation.query["properties"], operation.body["properties"]
    assert sorted(p.name for p in taken) == sorted(name for part in parts for name in part)
    required = {*operation.path, *operation.query["required"], *operation.body.get("required", ())}
    assert {p.name for p in taken if p.default is p.empty} == required
    schemas = {name: resolved(schema) for part in parts for name, schema in part.items()}
    for parameter in (p for p in taken if "default" in schemas[p.name]):
        assert parameter.default == schemas[parameter.name]["default"]
    assert ("HEAD" in operations()[path]) == ("GET" in operations()[path])


def unknown_keys_are_refused_on_every_route(rack):
    for method, path, _ in OPERATIONS:
        for query, body in ("?extra=1", None), ("", b'{"extra": 1}'):
            status, found = ask(rack, method, filled(path) + query, body)
            assert status == 400, (method, path, found)
            assert "'extra'" in found["error"]["cause"], (method, path, found)
    for method, path in ("POST", ROLLBACK), ("DELETE", CHAIN):
        status, found = ask(rack, method, f"{path}?dry_run=true")
        assert (status, found["error"]["remedy"]) == (400, "put it in the body")
    assert "twice" in ask(rack, "GET", "/v1/status?a=1&a=2")[1]["error"]["cause"]


def bad_bodies_are_refused_with_their_cause(rack):
    for body, headers, expected, words in BAD_ROLLBACKS:
        status, found = ask(rack, "POST", ROLLBACK, body, headers)
        said = "{cause}; {remedy}".format(**found["error"])
        assert status == expected and words in said, (body[:50], status, said)
    with connect(rack) as own:  # The part that came is whole JSON, and must not be acted on.
        own.sendall(f"DELETE {CHAIN} HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{{}}".encode())
        own.shutdown(socket.SHUT_WR)
        assert b" 200 " not in own.recv(100)


def dry_runs_are_honoured_however_they_are_sent(rack):
    for body, headers in (
        (DRY, {}),
        (DRY, {"Content-Type": "application/x-www-form-urlencoded"}),  # As `curl -d` has it.
        (DRY, {"Expect": "100-continue"}),
        (b"\xef\xbb\xbf" + DRY, {}),
        (iter([DRY[:5], DRY[5:]]), {}),  # In chunks.
        (gzip.compress(DRY), GZIP),
        (zlib.compress(DRY), {"Content-Encoding": "deflate"}),
    ):
        status, found = ask(rack, "DELETE", CHAIN, body, headers)
        assert (status, found["how"], found["dry_run"]) == (200, "deleted", True)
    assert ask(rack, "POST", f"{CHAIN}/delete", DRY)[1]["dry_run"]
    assert ask(rack, "POST", ROLLBACK, b'{"dry_run": true, "to": 1.0}')[1]["dry_run"]


def head_and_unknown_routes_and_methods_are_answered(rack):
    for path in (filled(path) for method, path, _ in OPERATIONS if method == "GET"):
        (status, headers, _), head = send(rack, "GET", path), send(rack, "HEAD", path)
        assert (head[0], head[1]["Content-Type"]) == (status, headers["Content-Type"]), path
    assert send(rack, "HEAD", "/v1/health")[0] == 200
    status, headers, data = send(rack, "PATCH", CHAIN)
    assert (status, headers["Allow"]) == (405, "DELETE, GET, HEAD, PUT")
    assert "does not take PATCH" in json.loads(data)["error"]["cause"]
    for path in "/", "/v1/chains/", f"{CHAIN}/undo", "/v1%2Fstatus":
        status, _, data = send(rack, "GET", path)
        assert status == 404 and "no route" in json.loads(data)["error"]["cause"]


def compilers_of(rack):
    """The controller's children, which are its two compiler processes."""
    pid = rack.daemons["controller"].pid
    return map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


def the_status_says_whose_fault_it_is(rack, request):
    def put(**more):
        status, found = ask(rack, "PUT", CHAIN, json.dumps(request | more))
        return status, found["error"]["cause"]

    assert put(files={request["main"]: "functions: 1"})[0] == 400
    assert put(ports={"outside": {"port": "nowhere"}})[0] == 400
    assert put(ports={"nothing": {"port": "inside"}})[0] == 400
    assert ask(rack, "POST", f"{CHAIN}/confirm")[0] == 409
    assert ask(rack, "POST", ROLLBACK, b'{"to": 9}')[0] == 404
    with ThreadPoolExecutor() as pool:
        putting = pool.submit(put, keep_rules=True)
        while not putting.done():
            for pid in compilers_of(rack):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
    status, cause = putting.result()
    assert status == 503 and "the compiler crashed" in cause


@isolated
def test_every_request_is_honoured_or_refused_and_no_refusal_changes_the_rack(folder):
    first, second = chain_file(folder, "first"), chain_file(folder, "second", [1])
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(first)
        rack.apply(second)
        reply = reply_to(wires.through("inside", udp(f"{A}:4000", f"{X}:53")))
        for check in (
            unknown_keys_are_refused_on_every_route,
            bad_bodies_are_refused_with_their_cause,
            dry_runs_are_honoured_however_they_are_sent,
            head_and_unknown_routes_and_methods_are_answered,
        ):
            check(rack)
        the_status_says_whose_fault_it_is(rack, bundle_of(first, {}).as_request())
        assert ask(rack, "GET", CHAIN)[1]["version"] == 2
        assert wires.through("outside", reply)
