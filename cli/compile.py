"""The commands that start a chain and compile it, and the steps that other commands share with them."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable

from chainfold.cli import output
from chainfold.cli.output import say, warn
from chainfold.cli.progress import Progress
from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import PACKAGE
from chainfold.synthesizer import driver
from chainfold.synthesizer.driver import Compiled, Options
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir import printers
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.frozen import freeze
from chainfold.synthesizer.passes.lower.elements import lower
from chainfold.synthesizer.report import report
from chainfold.topologies.runtime import rewriters

# Each software switch, with the target that it runs.
SWITCHES = {"ovs": "ovs", "openflow13": "openflow13", "bmv2": "p4"}


def read_given_chain(arguments: Namespace) -> Chain:
    with Progress("reading the chain"):
        return read_chain(arguments.chain, dict(arguments.defines))


def compile_checked(chain: Chain, options: Options, announce: Callable[[str], None]) -> Compiled:
    compiled = driver.compile_chain(chain, options, announce)
    _check_assertions(chain, announce)
    return compiled


def _check_assertions(chain: Chain, announce: Callable[[str], None]) -> None:
    if chain.assertions:
        # Imported here because the verifier takes long to load, and most chains assert nothing.
        from chainfold.synthesizer.verify.assertions import require_assertions

        announce("proving the assertions")
        require_assertions(chain)


def compile_for_running(chain: Chain, options: Options) -> Compiled:
    """For a run without a rack, where nothing fills the run-time tables."""
    with Progress("compiling") as progress:
        compiled = driver.compile_chain(freeze(chain), options, progress)
        _check_assertions(chain, progress)
    return compiled


def runnable_options(switch: str, arguments: Namespace) -> Options:
    """The options for `switch`. A program that is missing is reported before anything is compiled."""
    if switch == "bmv2":
        programs.find("simple_switch_grpc")
        programs.find("p4c-bm2-ss")
    elif switch != "software":
        programs.find("ovs-vswitchd")
    rewriters.binary()
    target = SWITCHES.get(switch, "software")
    return Options(target, arguments.exact, arguments.rewriters or 1, p4src=arguments.p4src)


def compile_chain(arguments: Namespace) -> int:
    """Derive a chain's traffic classes, and write the switch's and the rewriters' programs."""
    options = Options(
        arguments.target,
        arguments.exact,
        arguments.rewriters,
        max_tables=arguments.max_tables,
        max_entries=arguments.max_entries,
        p4src=arguments.p4src,
    )
    with Progress("reading the chain") as progress:
        written = read_chain(arguments.chain, dict(arguments.defines))
        chain = freeze(written)
        compiled = driver.compile_chain(chain, options, progress)
        _check_assertions(written, progress)
        progress("writing the files")
        files = report.files(arguments.chain.name, written, compiled)
        output.write_files(arguments.output, files, report.FILES)
    found = json.loads(files["report.json"])
    warn(found["warnings"])
    if arguments.dump:
        say(_dump(arguments.dump, chain, compiled))
    elif arguments.json:
        say([json.dumps(found)])
    else:
        say([*report.summary(found), *frozen_lines(written)])
    return 0


def frozen_lines(chain: Chain) -> list[str]:
    """What `freeze` does to the chain, if anything."""
    parts = ["each set holds only its listed members"] if chain.sets else []
    parts += [f"{router.name} has no live routes" for router in chain.live_routers]
    return (
        [f"without a rack, {' and '.join(parts)}; `apply` gives run-time tables"] if parts else []
    )


def _dump(form: str, chain: Chain, compiled: Compiled) -> Iterable[str]:
    if form == "chain":
        return printers.show_chain(chain)
    if form == "graph":
        return printers.show_graph(lower(chain))
    if form == "plan":
        return printers.show_plan(compiled.plan)
    if not compiled.placement:
        raise ChainfoldError(None, "the software target has no placement", "name a switch's target")
    return printers.show_placement(compiled.placement, compiled.plan.ports)


def examples(_arguments: Namespace) -> int:
    """List the chain files of the bundled examples."""
    say(sorted(map(str, PACKAGE.glob("examples/*/chain.*"))))
    return 0


def init(arguments: Namespace) -> int:
    """Write a commented YAML chain to start from."""
    from chainfold.synthesizer.frontends.yaml.starter import starter_text

    if arguments.file.suffix.lower() not in (".yaml", ".yml"):
        cause = f"'{arguments.file}' would not be read as YAML"
        raise ChainfoldError(None, cause, "name a file that ends in .yaml")
    output.write_new(arguments.file, starter_text())
    say([f"wrote {arguments.file}"])
    return 0


def schema(_arguments: Namespace) -> int:
    """Print the JSON Schema of YAML chains."""
    from chainfold.synthesizer.frontends.yaml.schema import schema_text

    say(schema_text().splitlines())
    return 0
