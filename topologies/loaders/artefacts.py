"""The files of a compile, to be installed as they are, hand edits included."""

import json
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.backends.rack import StandaloneRack
from chainfold.synthesizer.driver import Options

REPORT, PROGRAM = "report.json", "rewriter.program"
ENTRY_FILES = {"ovs": "flows.txt", "openflow13": "flows.txt", "p4": "entries.txtpb"}
_REPORT_FORMAT = 1
_MOST_REWRITERS = 64
_HEADER = struct.Struct("<4s6I")
_AGAIN = "compile the chain again"


@dataclass(frozen=True)
class Artefacts:
    options: Options
    ports: tuple[str, ...]
    rack: StandaloneRack
    program: bytes
    entries: bytes  # Empty for the software target.
    longest_uncut: int  # The longest frame that the program never fragments.
    stateful: bool
    folder: Path  # Only to name the files in errors.

    @property
    def entry_file(self) -> str:
        return str(self.folder / ENTRY_FILES[self.options.target])


def read_files(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    """Those of `names` that a compile has left in `folder`."""
    if not folder.is_dir():
        raise ChainfoldError(None, f"'{folder}' is not a folder", "name the output of a compile")
    try:
        return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    except OSError as error:
        cause = f"cannot read '{error.filename}': {error.strerror}"
        raise ChainfoldError(None, cause, _AGAIN) from None


def read_artefacts(folder: Path, rewriters: int = 1, p4src: Path | None = None) -> Artefacts:
    files = read_files(folder, {REPORT, PROGRAM, *ENTRY_FILES.values()})
    return artefacts_of(files, rewriters, p4src, folder)


def artefacts_of(
    files: Mapping[str, bytes], rewriters: int = 1, p4src: Path | None = None, folder: Path = Path()
) -> Artefacts:
    """`rewriters` counts only where the report names no rewriter ports."""

    def content(name: str) -> bytes:
        if name not in files:
            raise ChainfoldError(None, f"'{folder / name}' is missing", _AGAIN)
        return files[name]

    options, ports, rack = _report(content(REPORT), Place(str(folder / REPORT)), rewriters, p4src)
    program, place = content(PROGRAM), Place(str(folder / PROGRAM))
    if len(program) < _HEADER.size or not program.startswith(b"CFPG"):
        raise ChainfoldError(place, "this is not a chainfold program", _AGAIN)
    _, _, longest, _, _, port_count, tables = _HEADER.unpack_from(program)
    if port_count != len(ports):
        cause = f"it has {port_count} ports, and the report has {len(ports)}"
        raise ChainfoldError(place, cause, _AGAIN)
    entries = content(ENTRY_FILES[options.target]) if options.target in ENTRY_FILES else b""
    return Artefacts(options, ports, rack, program, entries, longest, tables > 0, folder)


def _report(
    text: bytes, place: Place, rewriters: int, p4src: Path | None
) -> tuple[Options, tuple[str, ...], StandaloneRack]:
    try:
        report = json.loads(text)
        if report["format"] != _REPORT_FORMAT:
            raise ChainfoldError(place, f"its format is not {_REPORT_FORMAT}", _AGAIN)
        target, exact = str(report["target"]), bool(report["exact"])
        ports, links = dict(report["ports"].items()), tuple(report["rewriter_ports"])
        rings = [port for f in report.get("opaque", []) if f["ring"] for port in f["ports"]]
        ring_ports = frozenset(map(list(ports).index, rings))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ChainfoldError(place, "this is not a compile's report", _AGAIN) from None
    rack = StandaloneRack(len(ports), min(len(links), _MOST_REWRITERS) or rewriters, ring_ports)
    if tuple(ports.values()) != rack.ports or links not in ((), rack.rewriters):
        raise ChainfoldError(place, "its port numbers are not those that a compile gives", _AGAIN)
    return Options(target, exact, len(rack.rewriters), p4src=p4src), tuple(ports), rack
