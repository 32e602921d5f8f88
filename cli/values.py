"""Kinds of option that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from ipaddress import IPv4Address

CHAIN_NAME = "[a-z0-9][a-z0-9_-]{0,63}"
LOGS = "/var/log/chainfold"
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]+)?"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def address(text: str) -> IPv4Address:
    try:
        return IPv4Address(text)
    except ValueError:
        raise ArgumentTypeError("write it like 100.64.0.5, as an IPv4 address") from None


def duration(longest: float, in_words: str) -> Callable[[str], float]:
    """An option's type, which gives seconds."""

    def read(text: str) -> float:
        is_sound = re.fullmatch(f"{_NUMBER}|({_NUMBER}[smhd]){{1,4}}", text)
        parts = re.findall(f"({_NUMBER})([smhd]?)", text) if is_sound else []
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
        if not 0 < seconds <= longest:
            raise ArgumentTypeError(f"write it like 60s, 5m or 1h30m, and {in_words} at most")
        return seconds

    return read


def add_subscriber(parser: ArgumentParser) -> None:
    parser.add_argument("subscriber", type=address, metavar="SUBSCRIBER", help="its inside address")


def add_number(
    parser: ArgumentParser,
    option: str,
    bounds: tuple[float, float],
    default: float | None = None,
    text: str = "",
    metavar: str = "N",
) -> None:
    """Adds an option that takes a number within `bounds`, and a fraction if the lower bound is a float."""
    low, high = bounds

    def number(word: str) -> float:
        value = float(word) if isinstance(low, float) else int(word)
        if not low <= value <= high:
            raise ArgumentTypeError(f"must be from {low:g} to {high}")
        return value

    if default is not None and "default" not in text:
        text = f"{text} (default: %(default)s)" if text else "default: %(default)s"
    parser.add_argument(option, type=number, default=default, metavar=metavar, help=text)
