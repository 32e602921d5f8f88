"""Entries for BF Runtime, and an estimate of the Tofino 1 stages and TCAM that they need.

The estimate counts TCAM and the dependencies between tables. It knows nothing of the header vector,
the crossbars or the actions, which only the chip's compiler can judge.
"""

import json
from collections import Counter
from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.entries import Entry
from chainfold.synthesizer.backends.p4.entries import LIVE, STAGES, FieldMatch

if TYPE_CHECKING:
    from chainfold.synthesizer.backends.p4.p4info import Schema

FORMAT = 1
CHIP_STAGES, BLOCKS_PER_STAGE, BLOCK_ROWS, BLOCK_BITS = 12, 24, 512, 44
_PARTS = {"exact": ["value"], "ternary": ["value", "mask"], "range": ["low", "high"]}
# The tables of each step match on what the step before wrote, so they need later stages.
_STEPS = (
    (LIVE,),
    ("returns", "source_ports.ranges", "destination_ports.ranges", "frames"),
    *((f"stage_{n + 1}.acl", f"stage_{n + 1}.routes") for n in range(STAGES)),
    ("shards",),
    ("fates",),
)


def estimate(entries: Sequence[Entry], schema: "Schema") -> dict[str, Any]:
    """For one generation. Raises if that is more than the chip has."""
    rows: Counter[str] = Counter()
    for key, _, _ in entries:
        if key.priority:  # Exact tables are in SRAM.
            rows[key.table] += max(map(_rows, key.match))
    blocks = {
        name: ceil(count / BLOCK_ROWS) * ceil(_width(schema.table(name)) / BLOCK_BITS)
        for name, count in rows.items()
    }
    stages = sum(
        max(1, ceil(sum(blocks.get(name, 0) for name in step) / BLOCKS_PER_STAGE))
        for step in _STEPS
    )
    if stages > CHIP_STAGES:
        cause = (
            f"the program is too large for the switch: its {sum(blocks.values())} TCAM blocks need about "
            f"{stages} stages, and Tofino has {CHIP_STAGES}"
        )
        raise ChainfoldError(None, cause, "shorten the largest list, or use another target")
    return {
        "stages": stages,
        "most_stages": CHIP_STAGES,
        "tcam_blocks": sum(blocks.values()),
        "most_tcam_blocks": CHIP_STAGES * BLOCKS_PER_STAGE,
        "tcam_blocks_by_table": blocks,
    }


def _width(table: Any) -> int:
    """The P4Info is v1model's, whose generation is wider."""
    return sum(1 if field.name == "generation" else field.bitwidth for field in table.match_fields)


def _rows(key: FieldMatch) -> int:
    """A range is matched nibble by nibble, and one over n nibbles takes up to 2n - 1 rows."""
    nibbles = ceil((key.value ^ key.other).bit_length() / 4) if key.kind == "range" else 1
    return max(1, 2 * nibbles - 1)


def as_json(entries: Sequence[Entry], schema: "Schema") -> bytes:
    """In BF Runtime's names and terms, with an entry on each line."""
    schema.updates(entries)  # It raises if they do not fit the P4Info.
    top = max(entry.key.priority for entry in entries)
    tables = {name: schema.table(name) for name in {entry.key.table for entry in entries}}

    def line(entry: Entry) -> str:
        (name, priority, match), (action, parameters), _ = entry
        key = {f.name: dict(zip(_PARTS[f.kind], (f.value, f.other), strict=False)) for f in match}
        if priority:
            key["$MATCH_PRIORITY"] = {"value": top - priority}  # In BF Runtime, the lowest wins.
        return json.dumps(
            {
                "table_name": f"pipe.{tables[name].preamble.name}",
                **({"is_default_entry": True} if name == LIVE else {"key": key}),
                "action_name": schema.action(tables[name], action).preamble.name,
                "data": dict(parameters),
            }
        )

    lines = ",\n".join(map(line, entries))
    return f'{{"format": {FORMAT}, "entries": [\n{lines}\n]}}\n'.encode()
