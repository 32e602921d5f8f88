"""The chain's elements of connection tracking. Each always calls its action."""

from chainfold.synthesizer.model import conntrack
from chainfold.synthesizer.verify.source.site import Onward, Site
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.mappings import identity


def call_tracking(site: Site, does: conntrack.Tracking) -> Onward:
    match does:
        case conntrack.Track():
            name, outputs = "TRACK", 2 if does.table.is_reflexive else 4
        case conntrack.Commit():
            name, outputs = "COMMIT", 1
        case conntrack.GatherFragments():
            name, outputs = "GATHER_FRAGMENTS", 1
        case conntrack.ReleaseFragments():
            name, outputs = "RELEASE_FRAGMENTS", 2
    action = Action(name, (does.inbound, *does.table.words), identity(does.table.state))
    return site.call(action, *map(site.out, range(outputs)))
