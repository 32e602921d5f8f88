"""What the back end reads from the P4 program's folder: the P4Info and the table sizes."""

import re
from collections.abc import Sequence
from pathlib import Path

from chainfold.common.errors import Place
from chainfold.common.files import read_text
from chainfold.common.paths import PACKAGE
from chainfold.synthesizer.backends.target import TableSize, TableUse

V1MODEL = "v1model.p4"
P4INFO = "v1model.p4info.txt"
SIZES = "shared/sizes.p4"


def folder_or_bundled(folder: Path | None) -> Path:
    return folder or (PACKAGE / "p4src")


def table_sizes(
    tables: Sequence[TableUse], folder: Path | None, tofino: bool
) -> dict[str, TableSize]:
    """By table name. The first branch of the file's #ifdef is Tofino's."""
    path = folder_or_bundled(folder) / SIZES
    sizes: dict[str, TableSize] = {}
    skipping = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        skipping = {"#ifdef": not tofino, "#else": tofino, "#endif": False}.get(
            line.partition(" ")[0], skipping
        )
        if not skipping and (found := re.match(r"const bit<32> ((\w+)_SIZE) = (\d+);", line)):
            sizes[found[2]] = TableSize(int(found[3]), found[1], Place(str(path), number))
    result = {}
    for table in tables:
        stage, _, last = table.name.rpartition(".")
        name = "PORT_RANGES" if last == "ranges" else (last + stage.removeprefix("stage")).upper()
        if name in sizes:
            result[table.name] = sizes[name]
    return result
