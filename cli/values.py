"""Kinds of option that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from ipaddress import IPv4Address

LOGS = "/var/log/chainfold"


def address(text: str) -> IPv4Address:
    try:
        return IPv4Address(text)
    except ValueError:
        raise ArgumentTypeError("write it like 100.64.0.5, as an IPv4 address") from None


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
