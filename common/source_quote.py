"""Quotes the line at a place in a user's file."""

from collections.abc import Mapping
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text

_LONGEST = 100


def line_of(place: Place) -> Place:
    return place._replace(column=0) if place.column else place


class Sources:
    """Reads each file once. One that cannot be read again is simply not quoted."""

    def __init__(self, texts: Mapping[str, str] | None = None) -> None:
        """If `texts` is given, only they are quoted, and no file is read."""
        self._lines = {name: text.split("\n") for name, text in (texts or {}).items()}
        self._reads = texts is None

    def text(self, place: Place) -> str:
        if self._reads and place.file not in self._lines:
            try:
                self._lines[place.file] = read_text(Path(place.file)).split("\n")
            except ChainfoldError:
                self._lines[place.file] = []
        lines = self._lines.get(place.file, [])
        line = lines[place.line - 1] if 0 < place.line <= len(lines) else ""
        text = " ".join(line[: 10 * _LONGEST].partition(" //")[0].split()).removesuffix(",")
        return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
