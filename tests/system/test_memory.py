"""Commands work within a limit on address space, and say in one line if they cannot."""

import resource

import pytest

from support.running import SLOW, chainfold, example, slow_but
from support.yaml_chains import ROUTED

ASSERTED = (
    ROUTED + "assertions:\n  shut: {never: {to: outside, leaving: udp and dst net 172.16.0.0/12}}\n"
)
COMMANDS = {
    "verify": ["verify", "CHAIN", "--target", "ovs"],
    "diff": ["diff", "CHAIN", "CHAIN"],
    "compile": ["compile", "CHAIN", "--target", "ovs", "-o", "out"],
    "check": ["check", "CHAIN"],
    "probe": ["probe", "CHAIN", "--target", "ovs", "-o", "out"],
    "trace": ["trace", "CHAIN", "inside", "udp 10.0.0.2:9 > 198.51.100.7:53"],
}


def within(kilobytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (kilobytes << 10, kilobytes << 10))


@pytest.mark.parametrize("name", slow_but(list(COMMANDS), "verify", "diff", "compile"))
def test_a_small_chain_needs_little_address_space(write, tmp_path, name):
    path = write(ASSERTED)
    arguments = [path if word == "CHAIN" else word for word in COMMANDS[name]]
    chainfold(*arguments, cwd=tmp_path, preexec_fn=within(1_000_000))


@pytest.mark.parametrize("kilobytes", [150_000, pytest.param(100_000, marks=SLOW)])
def test_running_out_of_memory_is_one_line(kilobytes):
    done = chainfold(
        "verify", example("isp-edge"), "--target", "ovs", status=2, preexec_fn=within(kilobytes)
    )
    assert done.stderr.startswith("chainfold: out of memory") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("kilobytes", slow_but(range(400_000, 800_000, 100_000), 500_000))
def test_no_limit_in_between_aborts_a_proof(kilobytes):
    chainfold("verify", example("carrier-edge"), "--target", "ovs", preexec_fn=within(kilobytes))
