"""A chain with all of its files, so that it can be sent elsewhere and read with no file system.

`chainfold apply` needs only this of the front ends, so it imports none of the others.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.common.files import locate, read_for_sending, read_text

_MODULES = re.compile(
    r"^[ \t]*\[\s*NF_MODULES\s*\](.*?)(?:^[ \t]*\[\s*\w+\s*\][ \t]*$|\Z)", re.M | re.S
)
_MODULE = re.compile(r"^[ \t]*[A-Za-z]\w*[ \t]*=(.*)", re.M)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_LIBRARY = re.compile(r'(?:\(|,)\s*library\s+(?:"([^"]+)"|([^\s,)]+))')


class Bundle(NamedTuple):
    main: str
    # Names as they are spelt from the main file's folder, and texts.
    files: tuple[tuple[str, str], ...]
    defines: tuple[tuple[str, str], ...] = ()

    def as_request(self) -> dict[str, object]:
        return {"main": self.main, "files": dict(self.files), "defines": dict(self.defines)}


def is_yaml(path: Path, text: str) -> bool:
    has_functions = re.search(r"^functions:(?!\S)", text, re.MULTILINE) is not None
    return has_functions or path.suffix.lower() in (".yaml", ".yml")


def bundle_of(path: Path, defines: Mapping[str, str]) -> Bundle:
    """Collects a chain's files. One that cannot be read is left out, for the chain's reader to report."""
    files = {path.name: read_text(path)}
    waiting = list(_named_by_chain(files[path.name], path))
    for name in waiting:
        if str(name) not in files:
            with suppress(ChainfoldError):
                text = files[str(name)] = read_for_sending(locate(str(name), path.parent))
                waiting += (
                    name.parent / library for library in _libraries(text) if len(files) < 256
                )
    return Bundle(path.name, tuple(sorted(files.items())), tuple(sorted(defines.items())))


def _libraries(text: str) -> list[str]:
    found = _LIBRARY.findall(_COMMENT.sub(" ", text)) if "require" in text else []
    return [quoted or bare for quoted, bare in found]


def _named_by_chain(text: str, path: Path) -> Iterator[Path]:
    if is_yaml(path, text):
        from chainfold.synthesizer.frontends.yaml import document  # Slow to import.

        nodes = [document.load(text, str(path))]
        for node in nodes:
            nodes += node.value if isinstance(node.value, list) else node.members.values()
            if "file" in node:
                yield Path(node["file"].text)
    elif modules := _MODULES.search(text):
        yield from (Path(name.strip().strip('"')) for name in _MODULE.findall(modules[1]))
    else:
        yield from map(Path, _libraries(text))
