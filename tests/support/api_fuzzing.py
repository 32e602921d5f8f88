"""Runs schemathesis against a real rack that has a chain: `make fuzz-api`.

It fails on any 5xx but the health routes' 503, on any answer that the description lacks, and on any
request that is accepted though the description forbids it.
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.topologies.runtime.namespace import run_isolated
from support.carrier import A, X
from support.described import closed_description
from support.packets import udp
from support.tenancy import chain_file, raw_rack

PORT = 8640
READER, ADMIN = "r" * 20, "a" * 20
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,negative_data_rejection,"
    "unsupported_method,allow_header_conformance"
)
CONFIG = """
[[operations]]
include-path-regex = "^/v1/health"
checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "503"]
checks.negative_data_rejection.expected-statuses = ["4xx", "503"]
"""


def fuzz(folder, program, examples, seed):
    def listen_on_loopback(rack):
        rack.file["api"]["listen"] = ["unix:api.socket", f"tcp:127.0.0.1:{PORT}"]

    def run(title, token, count):
        print(f"\n{title}, with seed {seed}", flush=True)
        command = [program, "run", "openapi.json", "--url", f"http://127.0.0.1:{PORT}"]
        command += ["--checks", CHECKS, "--max-examples", str(count), "--seed", seed]
        command += ["--request-timeout", "120", "--suppress-health-check", "all"]
        command += ["--header", f"Authorization: Bearer {token}"] if token else []
        hooks = Path(__file__).with_name("api_fuzzing_hooks.py")
        own = {"SCHEMATHESIS_HOOKS": str(hooks), "ADMIN_TOKEN": ADMIN, "no_proxy": "*"}
        return subprocess.run(command, cwd=folder, env=os.environ | own).returncode

    chains = [
        chain_file(folder, "carrier"),
        chain_file(folder, "stricter", [1]),
        chain_file(folder, "napt", nat="napt"),
    ]
    (folder / "chains.json").write_text(json.dumps([bundle_of(c, {}).as_request() for c in chains]))
    (folder / "openapi.json").write_text(json.dumps(closed_description()))
    (folder / "schemathesis.toml").write_text(CONFIG)
    with raw_rack(folder, prepare=listen_on_loopback) as (rack, wires):
        rack.apply(chains[0], keep_rules=True)
        assert wires.through("inside", udp(f"{A}:4000", f"{X}:53"))
        failures = run("A rack without tokens", None, examples)
        (folder / "tokens").write_text(f"read {READER}\nadmin {ADMIN}\n")
        rack.file["api"]["tokens"] = "tokens"
        rack.write_file()
        rack.client.ask("POST", "reload")
        failures += run("An admin's token", ADMIN, examples)
        failures += run("A reader's token", READER, examples // 10 + 1)
        failures += run("No token, where one is needed", None, examples // 10 + 1)
        rack.until(lambda status: status["switch"]["connected"])  # And every daemon still runs.
    return int(failures > 0)


if __name__ == "__main__":
    program, examples, *chosen = sys.argv[1:]
    seed = chosen[0] if chosen else str(random.randrange(2**32))
    sys.exit(run_isolated(lambda folder: fuzz(folder, program, int(examples), seed)))
