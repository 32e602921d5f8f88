"""Loads an entries.txtpb into a P4Runtime switch, and reads each line's counter."""

from itertools import groupby

import grpc
from finsy.proto import p4r
from google.protobuf import text_format

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.p4runtime.driver import P4Driver
from chainfold.controller.switch.driver import BATCH
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.p4.entries import LIVE, call
from chainfold.topologies.loaders.artefacts import Artefacts

_REASONS = {code.value[0]: code.name for code in grpc.StatusCode}


async def load(driver: P4Driver, artefacts: Artefacts) -> None:
    """Replace all entries with a file's. This is not safe under traffic."""
    await driver.write({Key(LIVE, 0, ()): call("use", generation=0)}, held=())
    await ShadowTables(driver, None).switch_over({})
    await apply(driver, artefacts)


async def apply(driver: P4Driver, artefacts: Artefacts) -> None:
    """Send a file's updates, on top of what the switch holds."""
    # A switch may reorder one write's updates, so only those of one type share a write.
    for _, alike in groupby(_numbered_updates(artefacts), key=lambda item: item[1].type):
        lines, updates = zip(*alike, strict=True)
        for start in range(0, len(updates), BATCH):
            for index, error in (await driver.send(updates[start : start + BATCH])).items():
                place = Place(artefacts.entry_file, lines[start + index])
                cause = f"BMv2 refused it: {error.message or _REASONS[error.canonical_code]}"
                raise ChainfoldError(place, cause, "correct it, or compile the chain again")


async def entry_packets(driver: P4Driver, artefacts: Artefacts) -> list[int | None]:
    """By line of the file that was loaded. None if a line left no entry with a counter."""
    lines = {driver.key(u.entity.table_entry): line for line, u in _numbered_updates(artefacts)}
    counts = {lines.get(key): reading.packets for key, reading in (await driver.read()).items()}
    return [counts.get(line) for line in range(1, len(artefacts.entries.splitlines()) + 1)]


def _numbered_updates(artefacts: Artefacts) -> list[tuple[int, p4r.Update]]:
    found = []
    for number, line in enumerate(artefacts.entries.split(b"\n"), 1):
        try:
            request = text_format.Parse(line.decode(), p4r.WriteRequest())
        except (text_format.ParseError, ValueError, RecursionError) as error:
            reason = str(error).rpartition("': ")[2][:200]
            place = Place(artefacts.entry_file, number)
            cause = f"this is not a P4Runtime update: {reason}"
            raise ChainfoldError(place, cause, "write one whole update on each line") from None
        found += [(number, update) for update in request.updates]
    return found
