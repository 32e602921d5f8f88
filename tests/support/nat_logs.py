"""Asks NAT logs one question, without the command line."""

from chainfold.controller.natlog.excerpts import excerpt_of
from chainfold.controller.natlog.whois import answers


def look_up(runs, question):
    return answers([excerpt_of(run, [question]) for run in runs], [question])[0]
