"""What a compile can be asked for."""

from dataclasses import dataclass
from pathlib import Path

MOST_TABLES = 254


@dataclass(frozen=True)
class Options:
    target: str
    exact: bool = False
    rewriters: int = 1  # 0 leaves it to a rack's controller, which may move any shard.
    max_tables: int = MOST_TABLES
    max_entries: int = 1_000_000  # In the whole switch.
    p4src: Path | None = None  # An edited copy of the P4 program.
    keep_rules: bool = False  # Each rule of a filter keeps entries of its own, to be counted.
