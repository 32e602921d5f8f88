"""The commented chain that `chainfold init` writes."""

from pathlib import Path


def starter_text() -> str:
    """The text of a whole chain, which needs no other file."""
    return Path(__file__).with_name("starter.yaml").read_text(encoding="utf-8")
