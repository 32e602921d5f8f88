"""Where the package's own files are, and where temporary ones go."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

PACKAGE = Path(str(resources.files("chainfold"))).absolute()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder whose path is short enough to hold Unix sockets."""
    parent = None if len(tempfile.gettempdir()) < 40 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="chainfold-", dir=parent) as folder:
        yield Path(folder)
