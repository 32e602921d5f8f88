"""Recognises a route file's format, and has the reader of that format fill `Tables`.

A route is four numbers in arrays until `resolve` has chosen among them.
"""

import bz2
import gzip
import re
import zlib
from collections.abc import Callable, Iterable
from io import BufferedIOBase, BytesIO
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import COMPRESSED, MAX_BYTES, decoded, read_bytes
from chainfold.synthesizer.frontends.routes import (
    bird_config,
    birdc,
    cef,
    junos_config,
    junos_shown,
    mrt,
    netstat,
    nxos,
    shown,
    structured,
)
from chainfold.synthesizer.frontends.routes.cisco import is_configuration, read_configuration
from chainfold.synthesizer.frontends.routes.linux import ListReader
from chainfold.synthesizer.frontends.routes.tables import Tables, numbered_lines
from chainfold.synthesizer.frontends.routes.words import PAGER, Listing

MAX_LINES = 8_000_000
_START = 1 << 16  # A command's output shows what it is within this many characters.
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x08")
_PAGERS = re.compile(r"<--- More --->|--More--|---\(more(?: [0-9]+%)?\)---")


def read_routes(path: Path, vrf: str | None = None, named_at: Place | None = None) -> Listing:
    """Read a file in any of the formats. `vrf` picks a table other than the global one."""
    tables, whole = Tables(str(path), vrf), Place(str(path))
    try:
        stream = _unpacked(read_bytes(path, named_at))
        is_mrt = mrt.is_mrt(stream.read(12))
        stream.seek(0)
        if is_mrt:
            mrt.read_mrt(stream, tables)
            return tables.chosen(named_at)
        data = stream.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ChainfoldError(whole, f"it cannot be unpacked: {error}", "copy it again") from None
    if len(data) > MAX_BYTES:
        raise ChainfoldError(
            whole, f"it unpacks to over {MAX_BYTES >> 20} MiB", "give fewer routes"
        )
    text = _PAGERS.sub(PAGER, _COLOURS.sub("", decoded(data, whole.file)))
    del data, stream
    if text.count("\n") > MAX_LINES:
        raise ChainfoldError(whole, f"it has over {MAX_LINES:,} lines", "aggregate the routes")
    return _read_text(text, tables, named_at)


def parse_routes(lines: Iterable[tuple[int, str]], place: Place) -> Listing:
    """Read numbered lines of a list, or of `ip route` output, from the file of `place`."""
    tables = Tables(place.file)
    tables.read_lines(lines, ListReader(tables).read)
    if not tables.listing.hops:
        tables.check()
        raise ChainfoldError(place, "there are no routes here", "write lines of PREFIX NEXT-HOP")
    return tables.chosen(place)


def _unpacked(data: bytes) -> BufferedIOBase:
    stream = BytesIO(data)
    if not data.startswith(COMPRESSED):
        return stream
    return bz2.BZ2File(stream) if data.startswith(b"BZh") else gzip.GzipFile(fileobj=stream)


def _read_text(text: str, tables: Tables, named_at: Place | None) -> Listing:
    if is_configuration(text):
        return read_configuration(text, tables, named_at)
    if "static" in text and junos_config.SIGN.search(text):
        junos_config.read_junos(text, tables)
        return tables.chosen(named_at, "static routes")
    if found := structured.SIGN.search(text, 0, _START):
        structured.read_json(text.replace(PAGER, " "), found.start(), tables)
    elif read := _reader_of_output(text[:_START], tables):
        tables.read_output(text, read)
    elif ";" in text and bird_config.SIGN.search(text):
        bird_config.BirdConfigReader(tables).read(text)
    else:
        tables.read_lines(numbered_lines(text), ListReader(tables).read)
    return tables.chosen(named_at)


def _reader_of_output(start: str, tables: Tables) -> Callable[[int, str], None] | None:
    """What reads the lines of the command whose output starts like this."""
    start = "\n".join(" ".join(line.split()) for line in start.split("\n") if line.strip())
    if junos_shown.SIGN.search(start):
        return junos_shown.JunosShownReader(tables).read
    if nxos.SIGN.search(start):
        return nxos.NexusReader(tables).read
    if shown.SIGN.search(start):
        return shown.ShownReader(tables, start).read
    if cef.DETAIL_SIGN.search(start):
        return cef.CefDetailReader(tables).read
    if cef.SIGN.search(start):
        return cef.CefReader(tables).read
    if birdc.SIGN.search(start):
        return birdc.BirdcReader(tables).read
    if netstat.SIGN.search(start):
        return netstat.NetstatReader(tables).read
    return None
