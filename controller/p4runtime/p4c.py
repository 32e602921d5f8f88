"""Compiles the P4 program for BMv2, and keeps the result for the next time."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.backends.p4.source import P4INFO, folder_or_bundled


def compile_p4(source: Path, folder: Path) -> tuple[Path, Path]:
    """Return the P4Info and the switch's configuration."""
    p4info, config = folder / P4INFO, folder / "v1model.json"
    if not source.is_file():
        raise ChainfoldError(
            None, f"cannot read '{source}'", "give --p4src a copy of the p4src folder"
        )
    compiler = programs.find("p4c-bm2-ss")
    outputs = "-o", config.absolute(), "--p4runtime-files", p4info.absolute()
    # An edited copy may include files from anywhere, so its build is never kept.
    bundled = source.parent == folder_or_bundled(None)
    kept = _kept_build(source, compiler) if bundled else None
    if kept and kept.is_dir():
        with suppress(OSError):
            for file in p4info, config:
                shutil.copy(kept / file.name, file)
            return p4info, config
    done = subprocess.run(
        [compiler, source.name, *outputs],
        cwd=source.parent,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        found = re.search(r"^(\S+)\((\d+)\): ?(.*error.*)", done.stderr, re.MULTILINE)
        place = Place(str(source.parent / found[1]), int(found[2])) if found else Place(str(source))
        cause = f"p4c says: {found[3] if found else done.stderr.strip()}"
        raise ChainfoldError(place, cause, "correct the P4 source")
    if kept:
        _keep(kept, p4info, config)
    return p4info, config


def _keep(folder: Path, *files: Path) -> None:
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as staging:
            for file in files:
                shutil.copy(file, staging)
            Path(staging).rename(folder)


def _kept_build(source: Path, compiler: str) -> Path:
    """Where p4c's output for just these files and this compiler is kept, since p4c is slow."""
    digest = hashlib.sha256(
        f"{source.name} {compiler} {Path(compiler).stat().st_mtime_ns}".encode()
    )
    for path in sorted(path for path in source.parent.rglob("*") if path.is_file()):
        digest.update(
            str(path.relative_to(source.parent)).encode() + b"\0" + path.read_bytes() + b"\0"
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "chainfold" / "p4-1" / digest.hexdigest()
