"""Drives the controller against a real switch, in a process and namespaces of its own. Prints JSON."""

import asyncio
import json
import shutil
import sys
from contextlib import AsyncExitStack
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.controller.p4runtime.p4c import compile_p4
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.loaders.deploy import deploy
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
    large = firewall(folder, "large.click", 50, replace(options, generation=1))
    async with running_testbed(small, folder, 1500) as testbed:
        if target == "ovs":
            table = next(t.id for t in large.tables if t.kind == "acl")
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
            await deploy(large, testbed.switch, testbed.rewriters)
        except ChainfoldError as error:
            forwarded = [await forwards()]
            await deploy(
                firewall(folder, "next.click", 5, large.options), testbed.switch, testbed.rewriters
            )
            return {"error": str(error), "forwarded": [*forwarded, await forwards()]}
    return None


async def updates(folder, target):
    """For each of a run of policies, how many entries the switch holds and how many it should."""
    plug_in()
    overlapping = ["allow tcp dst port 80", "allow tcp dst port >= 80 and dst port <= 81"]
    found = []
    async with running_testbed(
        firewall(folder, "a.click", 9, Options(target)), folder, 1500
    ) as bed:
        for turn, rules in enumerate(
            [overlapping, overlapping[:1], ["deny all"], ["allow all"]], 1
        ):
            (folder / "b.click").write_text(
                f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({','.join(rules)}) -> ToDevice(out)"
            )
            options = Options(target, generation=turn % 2)
            compiled = compile_chain(read_chain(folder / "b.click"), options)
            await deploy(compiled, bed.switch, bed.rewriters)
            if target == "p4":
                held = 1 + sum(map(len, await bed.switch._read()))
            else:
                held = processes.run("ovs-ofctl", "-O", "OpenFlow13", "dump-flows", "s1").count(
                    "cookie=0x0,"
                )
            found.append([held, sum(table.entries for table in compiled.tables)])
    return found


async def reconnect(folder):
    """A push empties the tables, so whether traffic still flows tells whether there was one."""
    from chainfold.synthesizer.backends.p4.p4info import Schema
    from chainfold.topologies.loaders import p4runtime
    from chainfold.topologies.runtime import bmv2

    forwards, found = plug_in(), {}
    async with AsyncExitStack() as cleanup:
        software = bmv2.BMv2(folder, ROOT / "p4src")
        await software.launch({port: switch_end(port) for port in (1, 2)}, cleanup)
        for name, source in (
            ("first", ROOT / "p4src"),
            ("same", ROOT / "p4src"),
            ("different", with_small_tables(folder)),
        ):
            p4info, config = compile_p4(source / "v1model.p4", folder)
            async with p4runtime.connect(
                "BMv2", bmv2.ADDRESS, Schema(p4info), p4info, config
            ) as switch:
                if name == "first":
                    await switch.install(firewall(folder, "small.click", 2, Options("p4")))
                else:
                    found[name] = await forwards()
    return found


def run(folder):
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](folder, *sys.argv[2:]))))
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(run))
