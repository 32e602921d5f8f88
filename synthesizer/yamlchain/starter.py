"""The commented chain that `chainfold init` writes."""

from importlib import resources


def starter_text() -> str:
    """A whole chain, which needs no other file."""
    return (resources.files(__package__) / "starter.yaml").read_text(encoding="utf-8")
