"""Every check. Each returns its figures, and what they must be: a value, a range or a pattern."""

from chaos import (
    ailing,
    changing,
    edge,
    editing,
    failing,
    growing,
    hindered,
    recovering,
    refusing,
    rerouting,
    restarting,
    tenants,
)
from chaos.witness import witnessed

_CHECKS = {
    "applies": changing.applies,
    "scaling": changing.scaling,
    **{
        fault: lambda *place, fault=fault: failing.failover(*place, fault)
        for fault in ("kill", "stop", "cut", "blackhole")
    },
    "overload": failing.overload,
    "killed-in-apply": restarting.killed_in_apply,
    "standby": restarting.standby,
    "repairs": restarting.repairs,
    "refusals": refusing.refusals,
    "small-change": editing.small_change,
    "small-change-generated": editing.small_change_generated,
    "four-by-four": refusing.four_by_four,
    "tenants": tenants.tenants,
    "growing": growing.growing,
    "rerouting": rerouting.edits,
    **edge.CHECKS,
    **ailing.CHECKS,
    **recovering.CHECKS,
    **hindered.CHECKS,
}
CHECKS = {name: witnessed(check) for name, check in _CHECKS.items()}
TARGETS = {"ovs": "ovs", "bmv2": "p4"}


def _meets(value, wanted):
    if isinstance(wanted, tuple):
        return wanted[0] <= value and (wanted[1] is None or value <= wanted[1])
    return bool(wanted.search(value)) if hasattr(wanted, "search") else value == wanted


def shortfalls(found, wanted):
    return [key for key in wanted if not _meets(found[key], wanted[key])]
