"""Reads `assertions`: the traffic that must never get through."""

from collections.abc import Mapping

from chainfold.synthesizer.frontends.click.ipfilter import parse_expression
from chainfold.synthesizer.frontends.click.values import Addresses
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.chain import Assertion, Chain, find_port


def read_assertions(root: Node, chain: Chain, names: Mapping[str, str]) -> tuple[Assertion, ...]:
    """Reads `assertions`. `names` maps each renamed device to its new name."""

    def ports(node: Node, key: str, among: tuple[str, ...], role: str) -> tuple[str, ...]:
        named = (find_port(names.get(n.text, n.text), among, role, n.place) for n in node.each(key))
        return tuple(named)

    found = []
    for name, node in root.pairs("assertions"):
        never = node["never"]
        entering, leaving = (
            parse_expression(never[key].text, never[key].place, Addresses({}))
            if key in never
            else None
            for key in ("entering", "leaving")
        )
        entries = ports(never, "from", chain.entries, "entry port") or chain.entries
        exits = ports(never, "to", chain.exits, "exit port") or chain.ends(chain.exits)
        replies = node.text_of("except") != "replies"
        found.append(Assertion(name.text, name.place, entries, exits, entering, leaving, replies))
    return tuple(found)
