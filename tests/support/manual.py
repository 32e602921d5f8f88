"""Reads the files, edits and terminal sessions that a page of the manual shows."""

import re
from pathlib import Path
from typing import NamedTuple

from support.running import ROOT


class Block(NamedTuple):
    language: str
    file: str  # The name after the language, as in "```yaml chain.yaml". It may be empty.
    text: str


class Command(NamedTuple):
    prompt: str
    line: str
    shown: str


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(text):
    return [Block(*found) for found in re.findall(r"(?ms)^```(\w*) ?(\S*)\n(.*?)^```", text)]


def commands(session):
    parts = re.split(r"(?m)^(\$|mininet>) (.+)\n", session)[1:]
    return [Command(*parts[start : start + 3]) for start in range(0, len(parts), 3)]


def patch(folder: Path, diff):
    """Makes the edits of a diff that has "--- FILE" before each hunk, and no line numbers."""
    for name, body in re.findall(r"(?m)^--- (.+)\n((?:(?!--- ).*\n)+)", diff):
        old, new = (
            "".join(line[1:] for line in body.splitlines(keepends=True) if line[0] != other)
            for other in "+-"
        )
        text = (folder / name).read_text()
        assert text.count(old) == 1, f"{name} no longer has this once:\n{old}"
        (folder / name).write_text(text.replace(old, new))
