"""What a command prints, and its files, written so that a failure leaves earlier ones as they were."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from chainfold.common.errors import ChainfoldError, printable


def say(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def write_new(path: Path, text: str) -> None:
    """Make a file that does not exist yet."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ChainfoldError(None, f"'{path}' already exists", "name a new file") from None
    except OSError as error:
        cause = f"cannot write '{path}': {error.strerror}"
        raise ChainfoldError(None, cause, "name a file in a folder that you can write") from None


def write_files(folder: Path, files: dict[str, bytes], owned: Iterable[str] = ()) -> None:
    """Put `files` in `folder`. Any other file whose name is in `owned` is stale, and is deleted."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".chainfold-", dir=folder) as staging:
            for name, data in files.items():
                if (folder / name).is_dir():
                    raise ChainfoldError(None, f"'{folder / name}' is a folder", "move it away")
                Path(staging, name).write_bytes(data)
            for name in files:
                Path(staging, name).replace(folder / name)
        for name in set(owned) - files.keys():
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        cause = f"cannot write to '{folder}': {error.strerror}"
        raise ChainfoldError(
            None, cause, "name a folder that you can write, with free space"
        ) from None
