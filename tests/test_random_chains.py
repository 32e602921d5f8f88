"""Random chains, on the real rewriter and switches, against the interpreter.

CHAINFOLD_SEEDS=FIRST:LAST runs other seeds in software.
"""

import os
import random

import pytest

from chainfold.synthesizer import decisions, explore, headersets
from chainfold.synthesizer.chainfile import read_chain
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.topologies import processes
from chainfold.topologies import replay as replaying
from chainfold.topologies.schedule import Input
from support import packets, random_chains, running
from support.oracle import Oracle

SEEDS = range(*map(int, os.environ.get("CHAINFOLD_SEEDS", "0:60").split(":")))
EPISODES = 60
APART = 100_000  # Seconds between episodes, in which every flow expires.


def inputs_of(episodes):
    return [
        (port, frame, APART * e + n)
        for e, sent in enumerate(episodes)
        for n, (port, frame) in enumerate(sent)
    ]


def outputs_by_time(named_records):
    outputs = {}
    for port, records in named_records:
        for time, frame in records:
            outputs.setdefault(round(time), []).append((port, frame))
    return outputs


def in_software(chain, compiled, episodes):
    inputs = [
        Input(time, chain.ports.index(port), frame) for port, frame, time in inputs_of(episodes)
    ]
    with processes.scratch_folder() as folder:
        result = replaying.replay(compiled, inputs, folder)
    return outputs_by_time(zip(chain.ports, result.outputs, strict=True))


def has_ports(frame):
    is_ipv4 = (
        len(frame) >= 42 and frame[12:14] == b"\x08\x00" and frame[23] in (packets.TCP, packets.UDP)
    )
    return (
        is_ipv4
        and len(frame) >= packets.transport_at(frame) + 8
        and not int.from_bytes(frame[20:22]) & 0x1FFF
    )


def converse(rng, chain, rewriters, odd):
    """Episodes of a packet, another of its flow, and two rounds of replies to what came out."""
    compiled = compile_chain(chain, Options("software", rewriters=rewriters))
    episodes = []
    for _ in range(EPISODES):
        port, frame = (
            rng.choice(chain.entries[:1] * 2 + chain.entries),
            random_chains.packet(rng, odd),
        )
        episodes.append([(port, frame)])
        if has_ports(frame):
            episodes[-1].append(
                (port, packets.ipv4(*packets.parse(frame)[:3], **random_chains.variation(rng, odd)))
            )
    for _ in range(2):
        outputs = in_software(chain, compiled, episodes)
        for e, sent in enumerate(episodes):
            came = [
                out
                for n in range(len(sent))
                for out in outputs.get(APART * e + n, [])
                if has_ports(out[1])
            ]
            sent += [
                (port, packets.reply_to(frame, **random_chains.variation(rng, odd)))
                for port, frame in came[-1:]
                if port in chain.entries
            ]
    return episodes, in_software(chain, compiled, episodes)


def check(chain, episodes, outputs):
    for e, sent in enumerate(episodes):
        oracle = Oracle(chain)
        came = [outputs.get(APART * e + n, []) for n in range(len(sent))]
        for n, (port, frame) in enumerate(sent):
            story = [
                f"{p} {f.hex()} -> {[(q, g.hex()) for q, g in out]}"
                for (p, f), out in zip(sent, came, strict=True)
            ]
            assert oracle.explains(port, frame, came[n]), "\n".join(story[: n + 1])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rewriter_treats_packets_as_the_chain_does(seed, tmp_path):
    rng = random.Random(seed)
    chain = read_chain(random_chains.write_chain(rng, tmp_path))
    check(chain, *converse(rng, chain, rewriters=1 + 2 * (seed % 3 == 0), odd=True))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 5])
def test_the_rewriter_does_so_too_with_services(seed, tmp_path):
    rng = random.Random(f"services {seed}")
    chain = read_chain(random_chains.write_chain(rng, tmp_path, services=True))
    check(chain, *converse(rng, chain, rewriters=1 + 2 * (seed % 3 == 0), odd=True))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_the_rewriter_does_so_too_where_lists_are_not_worked_out(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(headersets, "MAX_EXACT_RULES", 2)
    for module in (decisions, explore):
        monkeypatch.setattr(module, "LONG", 2)
    rng = random.Random(f"large {seed}")
    chain = read_chain(random_chains.write_chain(rng, tmp_path))
    check(chain, *converse(rng, chain, rewriters=1, odd=True))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 15])
@pytest.mark.parametrize("mode", [*running.SWITCHES, "ovs --exact"])
def test_a_switch_treats_packets_as_the_chain_does(mode, seed, tmp_path):
    """Odd frames are sent only where the target claims no deviation."""
    rng = random.Random(f"{mode} {seed}")
    path = random_chains.write_chain(rng, tmp_path)
    chain, (via, *flags) = read_chain(path), mode.split()
    episodes, _ = converse(rng, chain, rewriters=1, odd=mode not in ("ovs", "openflow13"))
    result = running.replay(path, via, inputs_of(episodes), "--rewriters", 1 + seed % 3, *flags)
    full = {port.partition(".")[2]: port for port in chain.ports}
    check(
        chain,
        episodes,
        outputs_by_time((full.get(n, n), records) for n, records in result.records.items()),
    )
