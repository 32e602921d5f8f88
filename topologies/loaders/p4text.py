"""Reads an entries.txtpb, keeping each update's line number."""

from finsy.proto import p4r
from google.protobuf import text_format

from chainfold.common.errors import ChainfoldError, Place
from chainfold.topologies.loaders.artefacts import Artefacts


def numbered_updates(artefacts: Artefacts) -> list[tuple[int, p4r.Update]]:
    found = []
    for number, line in enumerate(artefacts.entries.split(b"\n"), 1):
        try:
            request = text_format.Parse(line.decode(), p4r.WriteRequest())
        except (text_format.ParseError, ValueError, RecursionError) as error:
            reason = str(error).rpartition("': ")[2][:200]
            raise ChainfoldError(
                Place(artefacts.entry_file, number),
                f"this is not a P4Runtime update: {reason}",
                "write one whole update on each line",
            ) from None
        found += [(number, update) for update in request.updates]
    return found
