"""What the back end reads from the P4 program's folder: the P4Info and the table sizes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.common.paths import PACKAGE
from chainfold.synthesizer.backends.target import TableUse

V1MODEL = "v1model.p4"
P4INFO = "v1model.p4info.txt"
SIZES = "shared/sizes.p4"


def folder_or_bundled(folder: Path | None) -> Path:
    return folder or (PACKAGE / "p4src")


class Size(NamedTuple):
    constant: str
    entries: int
    place: Place


def table_sizes(tables: Sequence[TableUse], folder: Path | None, tofino: bool) -> dict[str, Size]:
    """By table name. The first branch of the file's #ifdef is Tofino's."""
    path = folder_or_bundled(folder) / SIZES
    sizes: dict[str, Size] = {}
    skipping = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        skipping = {"#ifdef": not tofino, "#else": tofino, "#endif": False}.get(
            line.partition(" ")[0], skipping
        )
        if not skipping and (found := re.match(r"const bit<32> ((\w+)_SIZE) = (\d+);", line)):
            sizes[found[2]] = Size(found[1], int(found[3]), Place(str(path), number))
    result = {}
    for table in tables:
        stage, _, last = table.name.rpartition(".")
        name = "PORT_RANGES" if last == "ranges" else (last + stage.removeprefix("stage")).upper()
        if name in sizes:
            result[table.name] = sizes[name]
    return result


def check_sizes(tables: Sequence[TableUse], folder: Path | None, tofino: bool) -> tuple[str, ...]:
    """Refuse a program that does not fit. Warn of one that could not be changed while it runs."""
    sizes = table_sizes(tables, folder, tofino)
    warnings = []
    for table in tables:
        if table.name not in sizes or 2 * table.entries <= sizes[table.name].entries:
            continue
        constant, room, place = sizes[table.name]
        need = f"table {table.name} needs {table.entries:,} entries and holds {room:,}"
        if table.entries > room:
            remedy = f"raise {constant} in a copy, and give it with --p4src"
            raise ChainfoldError(place, f"the program is too large for the switch: {need}", remedy)
        warnings.append(f"{SIZES}: {need}, so it has no room for a second generation")
    return tuple(warnings)
