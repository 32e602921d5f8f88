"""Loaded by schemathesis. Random names and files would only ever be refused, so this swaps many of
them for real ones. It leaves invalid values as they are, and keeps a chain on the rack.
"""

import atexit
import json
import os
import re
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import requests
import schemathesis

CHAINS = json.loads(Path("chains.json").read_text())
ADMIN = {"Authorization": f"Bearer {os.environ['ADMIN_TOKEN']}"}
REAL = {"name": "default", "chain": "default", "rewriter": "r1", "subscriber": "100.64.0.5"}
statuses = defaultdict(Counter)


@atexit.register
def print_statuses():
    """They show whether the requests got past the refusals."""
    for route, counts in sorted(statuses.items()):
        print(route, dict(sorted(counts.items())))


@schemathesis.hook
def before_call(context, case, **_):
    body = case.body if isinstance(case.body, dict) else {}
    seconds = body.get("seconds", 10)
    if case.path == "/v1/captures" and type(seconds) in (int, float) and 0 < seconds <= 600:
        body["seconds"] = 0.01
    choice = zlib.crc32(ascii([case.path_parameters, case.query, case.body]).encode())
    if choice % 4 == 0 or not (case.meta and case.meta.generation.mode.is_positive):
        return
    for values in case.path_parameters or {}, case.query or {}, body:
        values.update({key: REAL[key] for key in REAL.keys() & values.keys()})
    for report in body.get("reports", ()):
        report.update(address="203.0.113.1", time=report["time"] if choice % 4 == 1 else "now")
    if "main" in body and choice % 4 == 1:  # A random text, for the compiler to refuse.
        body["main"] = f"chain.{('yaml', 'click', 'prop')[choice % 3]}"
        body["files"] = {body["main"]: "\n".join(body["files"].values())}
    elif "main" in body:
        body.update(CHAINS[choice % len(CHAINS)])
        if choice % 4 == 2:
            body.pop("ports", None)


@schemathesis.hook
def after_call(context, case, response):
    statuses[case.operation.label][response.status_code] += 1
    if response.status_code != 200 or case.method.upper() in ("GET", "HEAD"):
        return
    origin = re.match(r"http://[^/]+", response.request.url)[0]
    chain = f"{origin}/v1/chains/default"
    found = requests.get(chain, headers=ADMIN)
    if found.status_code == 404:
        for other in requests.get(f"{origin}/v1/chains", headers=ADMIN).json()["chains"]:
            requests.delete(f"{origin}/v1/chains/{other['name']}", headers=ADMIN)
        for files in CHAINS[:2]:  # Two versions, so that it can be rolled back.
            applied = requests.put(chain, json=files | {"keep_rules": True}, headers=ADMIN)
            assert applied.ok, applied.text
    elif found.json()["confirm_within"] is not None:  # It would refuse every further change.
        requests.post(f"{chain}/confirm", headers=ADMIN)
