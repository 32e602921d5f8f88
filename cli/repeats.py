"""Refuses an option that is given twice with different values. argparse would take the last."""

import argparse
from collections.abc import Iterable
from typing import Any, TypeVar

from chainfold.common.errors import ChainfoldError, quoted

T = TypeVar("T")


class _StoreOnce(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        # The option's own attribute cannot tell a default from a value that was given.
        given = vars(namespace).setdefault("given_options", {})
        if given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(self, "it is given twice, with different values")
        setattr(namespace, self.dest, values)


def refuse_repeats(parser: argparse.ArgumentParser) -> None:
    """Applies to each single-valued option that is added to `parser` from now on."""
    parser.register("action", None, _StoreOnce)


def by_key(option: str, pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    """The values of an option that is repeated as KEY=VALUE."""
    found: dict[str, T] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            cause = f"{option} gives {quoted(key)} twice, with different values"
            raise ChainfoldError(None, cause, "give it once")
    return found
