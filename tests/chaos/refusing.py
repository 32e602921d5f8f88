"""Checks in which room runs out."""

import json
import os
import re
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks import workloads
from chainfold.synthesizer.backends.p4.source import folder_or_bundled
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.passes.prune.redundancy import PruneCache
from chainfold.topologies import paper
from chainfold.topologies.replay.captures import read_capture
from chainfold.topologies.runtime import processes
from chaos.bed import faulty, running, set_fault, tables_of, write_chains
from chaos.traffic import UNHARMED
from support.running import chainfold


def longest_list(chain, target):
    """As a rack compiles it, which keeps a long filter apart from other lists."""
    tables = compile_chain(read_chain(chain), Options(target), memory=PruneCache()).tables
    return max(table.entries for table in tables if table.kind in ("acl", "route"))


def limit_p4(rack, size, *names):
    source = shutil.copytree(folder_or_bundled(None), rack.folder / "p4src")
    sizes = source / "shared/sizes.p4"
    sizes.write_text(
        re.sub(rf"({'|'.join(names)})_SIZE = \d+", rf"\1_SIZE = {size}", sizes.read_text())
    )
    rack.file["switch"]["p4src"] = str(source)


def limit_ovs(size, tables):
    made = "--", "--id=@t", "create", "Flow_Table", f"flow_limit={size}", "overflow_policy=refuse"
    processes.run(
        "ovs-vsctl", *made, "--", "set", "Bridge", "s1", *(f"flow_tables:{n}=@t" for n in tables)
    )


@contextmanager
def full(folder):
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass
    try:
        yield
    finally:
        (folder / "filler").unlink()


def refusals(folder, target):
    long, document = folder / "long.yaml", json.loads(write_chains(folder)[1].read_text())
    rules = document["functions"]["fw"]["firewall"]["outbound"]["rules"]
    rules[:0] = [f"deny ip any host 198.18.{n // 100}.{n % 100 * 2}" for n in range(400)]
    long.write_text(json.dumps(document, indent=1))
    # P4's tables hold both versions, and OpenFlow's one each.
    size = longest_list(long, target) + (5 if target == "p4" else -5)

    def prepare(rack):
        faulty(rack)
        (folder / "state").mkdir()
        processes.run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", str(folder / "state"))
        if target == "p4":
            limit_p4(rack, size, "ACL_1", "ACL_2", "ACL_3")

    with running(folder, target, prepare=prepare) as bed:
        rack, found, wanted = bed.rack, {"tables left changed": 0}, {"tables left changed": 0}
        if target != "p4":
            limit_ovs(size, range(2, 254))
        before = tables_of(rack).dump()

        def refused(name, chain, pattern, *fault):
            set_fault(rack, *fault)
            found[name] = chainfold("apply", chain, status=2).stderr.splitlines()[-1]
            wanted[name] = re.compile(pattern)
            found["tables left changed"] += tables_of(rack).dump() != before

        refused("a full table", long, r"table \S+ has room .*for \d+ more entries, and needs \d+")
        refused(
            "a table that is full without notice",
            long,
            r"long.yaml:\d+: the switch.*table.*; the old chain still runs",
            "blind",
        )
        refused("a refused entry", bed.b, "refused an entry .* the old chain still runs", "corrupt")
        with full(folder / "state"):
            refused("a full disk", bed.b, "disk is full; the old chain still runs")
        found |= bed.traffic.outcome(bed.start) | {
            "version after all that": rack.status()["chains"][0]["version"]
        }
        found["and after an apply with room"] = rack.apply(bed.b)["version"]
    return found, UNHARMED | wanted | {
        "version after all that": 1,
        "and after an apply with room": 2,
    }


def long_chain(folder):
    """The paper's largest, or one like it where there is no corpus."""
    if corpus := os.environ.get("CHAINFOLD_CORPUS"):
        own = shutil.copytree(
            Path(corpus, "snf/acl_8550"), folder / "acl_8550", copy_function=shutil.copyfile
        )
        return (
            own / "chain.prop",
            own / "nf1.click",
            [frame for _, frame in read_capture(own / "in.pcap")],
        )
    return generated_chain(folder)


def generated_chain(folder):
    load = workloads.edge(folder, 8550)
    return (
        load.path,
        next(p for p in load.path.parent.glob("*.click") if "IPFilter" in p.read_text()),
        load.frames,
    )


def four_by_four(folder, target):
    chain, _, frames = long_chain(folder)
    with paper.testbed(folder, chain, Options(target, rewriters=paper.REWRITERS)) as bed:
        bed.start()
        bed.rack.apply(chain)
        found = {"chain": chain.parent.name} | bed.send(frames)
    return found, {
        "missing": 0,
        "unexpected": 0,
        "out": (1, None),
        "least through a rewriter": (1, None),
    }
