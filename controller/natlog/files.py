"""Finds NAT logs in folders, and reads their bytes whether or not they have been compressed."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import msgspec

from chainfold.common.errors import ChainfoldError, Place

_CHUNK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 28  # A `settings` line lists every forward.
# logrotate puts a number or a date before the compressor's suffix.
_LOG = re.compile(r"nat-.*\.jsonl([.-][\d-]+)?(\.gz|\.bz2|\.xz)?")
_ARCHIVE = re.compile(r".*\.(zst|lz4|Z|zip|7z|tar|tgz|tar\.\w+)")
_OPENERS: dict[str, Callable[[Path], BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_BAD_CONTENT = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


class Listing(NamedTuple):
    files: list[Path]
    skipped: list[str]  # A sentence for each thing that may hold logs, and cannot be read.


def find_logs(folders: Sequence[Path]) -> Listing:
    """Searches to any depth. Links are followed, and what several lead to is taken once."""
    found = Listing([], [])
    seen: set[tuple[int, int]] = set()
    waiting = list(reversed(folders))
    while waiting:
        path = waiting.pop()
        try:
            status = path.stat()
            identity = status.st_dev, status.st_ino
            if identity in seen:
                continue
            if path.is_dir():
                seen.add(identity)
                inside = (each for each in path.iterdir() if each.name != "lost+found")
                waiting += sorted(inside, reverse=True)
            elif _LOG.fullmatch(path.name) and path.is_file():
                seen.add(identity)
                found.files.append(path)
            elif _ARCHIVE.fullmatch(path.name):
                found.skipped.append(f"'{path}' was not read; unpack it if it holds logs")
        except OSError as error:
            found.skipped.append(f"cannot read '{path}': {error.strerror}")
    return found


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turns a failure to read or to understand that file into an error that names it."""
    damaged = ChainfoldError(Place(str(path)), "this log is damaged", "restore it, or move it away")
    try:
        yield
    except FileNotFoundError:
        raise ChainfoldError(None, f"'{path}' went while it was read", "ask again") from None
    except OSError as error:
        if error.errno is None:  # A decompressor's complaint.
            raise damaged from None
        cause = f"cannot read '{path}': {error.strerror}"
        raise ChainfoldError(None, cause, "run this as a user who may") from None
    except (*_BAD_CONTENT, msgspec.DecodeError, zlib.error, lzma.LZMAError):
        raise damaged from None


def chunks(path: Path, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """Whole lines, many at a time, each lot with its offset in the plain text.

    It ends where the file was cut short, or where a crash or a failing disk left it blank.
    """
    opener = _OPENERS.get(path.suffix)
    with opener(path) if opener else path.open("rb") as file:
        offset, rest = file.seek(start), b""
        while data := _read_some(file):
            data, blank, _ = data.partition(b"\0")
            lines, newline, rest = (rest + data).rpartition(b"\n")
            if newline:
                yield offset, lines + newline
                offset += len(lines) + 1
            if blank:
                return
            if len(rest) > _LONGEST_LINE:
                raise ValueError("a line has no end")


def _read_some(file: BufferedIOBase) -> bytes:
    try:
        return file.read1(_CHUNK_BYTES)
    except EOFError:  # A compressed file that was cut short, or that is still being written.
        return b""
