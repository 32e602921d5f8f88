"""Drives the controller against a real switch, in a process and namespaces of its own. Prints JSON."""

import asyncio
import json
import shutil
import sys
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.runtime import links, processes
from chainfold.topologies.runtime.namespace import run_isolated
from chainfold.topologies.runtime.testbed import running_testbed, switch_end
from support.packets import udp
from support.running import ROOT

FRAME = udp("10.0.0.1:1", "10.0.0.2:2")


def firewall(folder, name, count, options):
    rules = ",\n".join(f"allow src 10.0.0.{n}" for n in range(1, count + 1))
    (folder / name).write_text(
        f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({rules}) -> ToDevice(out)"
    )
    return compile_chain(read_chain(folder / name), options)


def plug_in():
    links.add_links([(switch_end(1), "in"), (switch_end(2), "out")], 1500)
    taps = links.Tap("in"), links.Tap("out")

    async def forwards():
        taps[0].send(FRAME)
        for _ in range(100):
            await asyncio.sleep(0.02)
            if FRAME in taps[1].waiting():
                return True
        return False

    return forwards


def with_small_tables(folder):
    source = shutil.copytree(ROOT / "p4src", folder / "p4src")
    sizes = source / "shared/sizes.p4"
    sizes.write_text(sizes.read_text().replace("65536", "30"))
    return source


async def full_table(folder, target):
    forwards, options = plug_in(), Options(target)
    small = firewall(folder, "small.click", 2, replace(options, p4src=with_small_tables(folder)))
    large = firewall(folder, "large.click", 50, options)
    async with running_testbed(small, folder, 1500) as testbed:
        if target == "ovs":
            table = next(t.id for t in large.tables if t.kind == "acl") + large.pipeline.bank_size
            limit = "--id=@t create flow_table flow_limit=30 overflow_policy=refuse"
            processes.run(
                "ovs-vsctl",
                "--",
                *limit.split(),
                "--",
                "set",
                "bridge",
                "s1",
                f"flow_tables:{table}=@t",
            )
        try:
            await testbed.install(large)
        except ChainfoldError as error:
            forwarded = [await forwards()]
            await testbed.install(firewall(folder, "next.click", 5, options))
            return {"error": str(error), "forwarded": [*forwarded, await forwards()]}
    return None


async def updates(folder, target):
    """For each of a run of policies, the entries that the switch holds and those that it should."""
    plug_in()
    overlapping = ["allow tcp dst port 80", "allow tcp dst port >= 80 and dst port <= 81"]
    found = []
    async with running_testbed(
        firewall(folder, "a.click", 9, Options(target)), folder, 1500
    ) as bed:
        for rules in overlapping, overlapping[:1], ["deny all"], ["allow all"]:
            (folder / "b.click").write_text(
                f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({','.join(rules)}) -> ToDevice(out)"
            )
            compiled = compile_chain(read_chain(folder / "b.click"), Options(target))
            await bed.install(compiled)
            held = [
                (key, read.instructions) for key, read in (await bed.tables.driver.read()).items()
            ]
            allocation, wiring = compiled.rack.allocation(bed.bank), compiled.rack.wiring
            wanted = [
                entry[:2]
                for entry in bed.tables.layout.whole(compiled.pipeline, allocation, wiring)
            ]
            found.append([sorted(map(repr, held)), sorted(map(repr, wanted))])
    return found


def run(folder):
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](folder, *sys.argv[2:]))))
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(run))
