"""Compares two chains as `diff` does: what they do to packets, and what a change does to their state."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from chainfold.synthesizer.explain.changes.carrier_nat import nat_changes, with_settings_of
from chainfold.synthesizer.explain.changes.connections import connection_changes, with_tables_of
from chainfold.synthesizer.explain.changes.flows import flow_changes
from chainfold.synthesizer.explain.changes.renames import renamed, renames
from chainfold.synthesizer.explain.changes.tables import table_changes
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.nat_history import NatHistory
from chainfold.synthesizer.verify.diff import diff, diff_lines


def compare(
    old: Chain,
    new: Chain,
    announce: Callable[[str], None],
    texts: Sequence[Mapping[str, str] | None] = (None, None),
    history: NatHistory = (),
) -> dict[str, Any]:
    """`texts` are the chains' files, if they are not on disk. `history` is the old one's on a rack."""
    names = renames(old, new)
    state = [f"{before} is renamed {after}" for before, after in names.items()]
    state += nat_changes(old, new, history)
    state += connection_changes(old, new)
    old = with_settings_of(new, renamed(with_tables_of(new, old), names))
    state += [*flow_changes(old, new), *table_changes(old, new)]
    found = diff(old, new, announce, texts)
    return found | {"same": found["same"] and not state, "state": state}


def comparison_lines(found: dict[str, Any]) -> list[str]:
    packets_differ = found["changes"] or found.get("opaque")
    if found["state"] and not packets_differ:
        return list(found["state"])
    return [*found["state"], *diff_lines(found)]
