"""Finds whether rules in INPUT treat a subnet's broadcast address as they do the host's own.

Only the host's addresses tell the two apart. Many rules that test for either, such as ufw's, give both
the same verdict in the end, and then the addresses are not needed.
"""

from collections.abc import Callable
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.acl.iptables.setting import Ruleset
from chainfold.synthesizer.frontends.acl.regions import Outcome, Region
from chainfold.synthesizer.frontends.acl.stages import Filter, Stage, Step
from chainfold.synthesizer.model.filter_steps import Reject


def are_like_local(ruleset: Ruleset, expand: Callable[[Ruleset], Filter]) -> bool:
    """False if that is not plain to see."""
    if ruleset.start != "INPUT" or ruleset.host.addresses:
        return False
    if not ruleset.rules_with("-m", "addrtype"):
        return False
    try:
        local, broadcast = (
            expand(replace(ruleset, every_destination=kind, warnings={}))
            for kind in ("LOCAL", "BROADCAST")
        )
    except ChainfoldError:
        return False
    same_stages = list(map(_verdicts, local.stages)) == list(map(_verdicts, broadcast.stages))
    same_tracking = local.untracked == broadcast.untracked
    return same_stages and same_tracking and local.translations == broadcast.translations


def _verdicts(stage: Stage) -> Step | list[tuple[Region, Outcome]]:
    """A list without the rules that change nothing at its end. Linux answers no broadcast, so a
    REJECT is a drop here."""
    if isinstance(stage, Step):
        return stage
    rules = [(r.region, None if isinstance(r.output, Reject) else r.output) for r in stage]
    end = next((n for n, (region, _) in enumerate(rules) if region == Region()), len(rules))
    otherwise = rules[end][1] if end < len(rules) else None
    while end and rules[end - 1][1] == otherwise:
        end -= 1
    return [*rules[:end], (Region(), otherwise)]
