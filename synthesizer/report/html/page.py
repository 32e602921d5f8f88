"""The compile report as one HTML page. It has no script and loads nothing, and long lists are cut."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from chainfold.common.errors import counted, printable
from chainfold.common.paths import PACKAGE
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.plan import Node, reachable
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.fields import TCP, UDP
from chainfold.synthesizer.model.nat_history import carrier_nats
from chainfold.synthesizer.report.classes.listing import ClassListing
from chainfold.synthesizer.report.classes.treatment import state_of
from chainfold.synthesizer.report.html import pictures
from chainfold.synthesizer.report.html.drawing import shortened

MOST_ROWS = 200
_LONGEST_TEXT = 900


def page(
    name: str, chain: Chain, compiled: Compiled, report: dict[str, Any], classes: Sequence[Node]
) -> bytes:
    """`name` is that of the chain's file, and `classes` has the leaf of each class in `report`."""
    templates = Environment(
        loader=FileSystemLoader(PACKAGE / "synthesizer/report/html/templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_readable,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"counted": counted, "number": "{:,}".format}
    nodes = reachable(compiled.plan.segments, compiled.plan.entries.values())
    state = list(
        dict.fromkeys(use.name for node in nodes for use in state_of(node) if not use.folded_into)
    )
    text = templates.get_template("page.html.j2").render(
        name=name,
        chain=chain,
        report=report,
        functions=len(pictures.functions_of(chain)),
        before=pictures.before(chain),
        after=pictures.after(chain, report, state),
        listing=ClassListing(chain, compiled, classes),
        static_mappings=list(_static_mappings(chain)),
        sizes=compiled.table_sizes(),
        max_entries=compiled.options.max_entries,
        most_functions=pictures.MOST_FUNCTIONS,
        most_rows=MOST_ROWS,
    )
    return text.encode()


def _static_mappings(chain: Chain) -> Iterator[list[str]]:
    """A row for each: its carrier NAT, its protocol, and its public and inside ends."""
    for nat in carrier_nats(chain):
        for protocol, inside, public in nat.statics:
            ends = (
                f"{IPv4Address(address)}:{port}".removesuffix(":0")
                for address, port in (public, inside)
            )
            yield [nat.name, {TCP: "tcp", UDP: "udp"}.get(protocol, "any"), *ends]


def _readable(value: object) -> object:
    """Jinja passes every value through this before it escapes it. Markup is left as it is."""
    return shortened(printable(value), _LONGEST_TEXT) if type(value) is str else value
