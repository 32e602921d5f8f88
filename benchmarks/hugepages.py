"""Reserves hugepages for a benchmark, so that every contender's buffers lie as they would in a rack."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chainfold.common.errors import ChainfoldError

_POOL = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
_PAGE_MEGABYTES = 2


def _count(name: str) -> int:
    return int((_POOL / f"{name}_hugepages").read_text())


@contextmanager
def reserved(megabytes: int) -> Iterator[None]:
    """Makes sure of so much free, and afterwards gives back what it added."""
    pages, before = megabytes // _PAGE_MEGABYTES, _count("nr")
    lacking = pages - _count("free")
    if lacking <= 0:
        yield
        return
    cause = f"{megabytes:,} MB of hugepages cannot be reserved"
    try:
        (_POOL / "nr_hugepages").write_text(str(before + lacking))
    except OSError as error:
        raise ChainfoldError(None, f"{cause}: {error.strerror}", "run this as root") from None
    try:
        if _count("free") < pages:
            raise ChainfoldError(None, cause, "free some memory")
        yield
    finally:
        (_POOL / "nr_hugepages").write_text(str(before))
