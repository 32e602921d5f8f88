"""Reads users' files, and their text however an editor saved it."""

import base64
import codecs
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place

MAX_BYTES = 128 << 20
STANDARD_INPUT = "standard input"
COMPRESSED = (b"\x1f\x8b", b"BZh")  # How gzip's and bzip2's files start.
BINARY = "data:application/octet-stream;base64,"  # Starts a binary file that is sent as text.

_given: ContextVar[Mapping[str, str] | None] = ContextVar("files", default=None)


@contextmanager
def confined(files: Mapping[str, str]) -> Iterator[None]:
    """Within this context, reads are served from `files`, and the file system is never touched."""
    token = _given.set(files)
    try:
        yield
    finally:
        _given.reset(token)


def locate(name: str, folder: Path) -> Path:
    """The file `name` in `folder`, or else in the working directory, which is where SNF looks."""
    if _given.get() is not None:
        return folder / name
    return next((p for p in (folder / name, Path(name)) if os.path.lexists(p)), folder / name)


def identity(path: Path) -> Path:
    """A canonical path, which is equal for any two ways to name one file."""
    return path.resolve() if _given.get() is None else Path(os.path.normpath(path))


def read_text(path: Path, named_at: Place | None = None) -> str:
    """Return the text of `path` with plain newlines. `named_at` is where it was asked for."""
    return decoded(read_bytes(path, named_at), str(path))


def read_bytes(path: Path, named_at: Place | None = None) -> bytes:
    given = _given.get()
    if given is None:
        return _read(path, named_at)
    if str(path) not in given:
        remedy = "check that it is there, and can be read; paths are relative to the file that names them"
        raise ChainfoldError(named_at, f"'{path}' did not come with the chain", remedy)
    text = given[str(path)]
    if not text.startswith(BINARY):
        # Only comments can hold other than ASCII, so a legacy code page loses nothing that matters.
        return text.encode(errors="replace")
    try:
        return base64.b64decode(text[len(BINARY) :], validate=True)
    except ValueError:
        raise ChainfoldError(named_at, f"'{path}' is not valid base64", "send it again") from None


def read_for_sending(path: Path) -> str:
    """The text that stands for `path` among the files that `confined` takes."""
    data = read_bytes(path)
    if not data.startswith(COMPRESSED):
        with suppress(ChainfoldError):
            return decoded(data, str(path))
    return BINARY + base64.b64encode(data).decode()


def read_standard_input() -> str:
    data = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_BYTES:
        raise ChainfoldError(None, f"{STANDARD_INPUT} is over {MAX_BYTES >> 20} MiB", "split it")
    return decoded(data, STANDARD_INPUT)


def decoded(data: bytes, name: str) -> str:
    text = data.decode(_encoding(data), errors="replace")
    if "\0" in text:
        raise ChainfoldError(Place(name), "this is not a text file", "save it as UTF-8")
    # A DOS editor ends a file with Ctrl-Z, and files that were joined have a BOM in the middle.
    text = text.removesuffix("\x1a").replace("\ufeff", "")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def _read(path: Path, named_at: Place | None) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ChainfoldError(named_at, f"'{path}' is not a regular file", "name a text file")
        if status.st_size > MAX_BYTES:
            raise ChainfoldError(named_at, f"'{path}' is over {MAX_BYTES >> 20} MiB", "split it")
        return path.read_bytes()
    except OSError as error:
        remedy = "paths are relative to the file that names them" if named_at else "check the path"
        raise ChainfoldError(named_at, f"cannot read '{path}': {error.strerror}", remedy) from None
    except ValueError:
        raise ChainfoldError(named_at, f"'{path}' cannot name a file", "correct it") from None


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = data[0:16:2], data[1:16:2]  # Without a BOM, UTF-16 shows by its zero bytes.
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if odd and all(odd) and not any(even) else "utf-8"
