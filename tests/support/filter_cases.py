"""A stateless filter of one list, as the cases that a firewall's element gets."""

from chainfold.common.errors import Place
from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.acl.cases import to_cases
from chainfold.synthesizer.frontends.acl.reader import parse_filter
from chainfold.synthesizer.model.filter_steps import Reject


def parse_cases(text, place, selection):
    [rules] = parse_filter(text, place, selection).stages
    # Cases only pass or drop, so a rejected packet's answer is left out.
    rules = [r._replace(output=None) if isinstance(r.output, Reject) else r for r in rules]
    return to_cases(rules, Place(place.file))


def read_cases(path, selection, named_at):
    return parse_cases(read_text(path, named_at), Place(str(path)), selection)
