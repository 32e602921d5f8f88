"""The commands that change a running chain with no compile: `block`, `unblock`, `blocks` and `set`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from chainfold.cli import filter_screens
from chainfold.cli.output import warn
from chainfold.cli.rack import client_for, show
from chainfold.cli.values import add_number, duration
from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.prefixes import parse_prefix, prefix_text, refuse_masks

MOST_LISTED = 2_000_000
_YEAR = 366 * 86400


def add_prefixes(sub: ArgumentParser) -> None:
    text = "such as 198.51.100.0/24, or an address"
    sub.add_argument("prefixes", nargs="*", metavar="PREFIX", help=text)
    text = "take prefixes from this file too, one on each line; - is standard input"
    sub.add_argument("--file", type=Path, metavar="FILE", help=text)


def add_block(sub: ArgumentParser) -> None:
    add_prefixes(sub)
    text = "end the block after this time, such as 90s, 10m, 1h30m or 7d (default: never)"
    lasting = duration(_YEAR, "a year")
    sub.add_argument("--for", dest="seconds", type=lasting, metavar="DURATION", help=text)


def add_listing(sub: ArgumentParser) -> None:
    text = "list only those that overlap this prefix or address"
    sub.add_argument("prefix", nargs="?", default="0.0.0.0/0", metavar="PREFIX", help=text)
    _add_limit(sub)


def _add_limit(sub: ArgumentParser) -> None:
    add_number(sub, "--limit", (0, MOST_LISTED), 50, "list so many at most; 0 lists all")


def add_set(sub: ArgumentParser) -> None:
    sub.add_argument("set", metavar="SET", help="its name under the chain's 'sets'")
    text = "load replaces all that was added before, and clear removes it"
    sub.add_argument("action", choices=["add", "remove", "load", "clear", "show"], help=text)
    text = "such as 198.51.100.0/24, or an address; for load, a file"
    sub.add_argument("prefixes", nargs="*", metavar="PREFIX", help=text)
    text = "take prefixes from this file too, one on each line; - is standard input"
    sub.add_argument("--file", type=Path, metavar="FILE", help=text)
    _add_limit(sub)


def _read(file: Path) -> list[str]:
    from chainfold.synthesizer.frontends.yaml.sets import read_set_file

    return list(map(prefix_text, read_set_file(file)))


def _given(arguments: Namespace) -> list[str]:
    if not (arguments.prefixes or arguments.file):
        raise ChainfoldError(None, "no prefix is given", "name one, or give --file")
    refuse_masks(" ".join(arguments.prefixes).split())
    prefixes = [prefix_text(parse_prefix(text)) for text in arguments.prefixes]
    return list(dict.fromkeys(prefixes + (_read(arguments.file) if arguments.file else [])))


def _query(prefix: str, limit: int) -> dict[str, object]:
    return {"prefix": prefix_text(parse_prefix(prefix)), "limit": limit or MOST_LISTED}


def block(arguments: Namespace) -> int:
    """Drop all traffic from and to some prefixes at once, that of open connections too."""
    prefixes, seconds = _given(arguments), arguments.seconds
    body = {"prefixes": prefixes} | ({"seconds": seconds} if seconds else {})
    found = client_for(arguments).ask("POST", "chains", arguments.name, "block", body=body)
    warn(f"this blocks {what}" for what in found.get("cuts_off", ()))
    return show(arguments, found, filter_screens.block_lines(found, prefixes, seconds))


def unblock(arguments: Namespace) -> int:
    """End the blocks of some prefixes."""
    body = {"prefixes": _given(arguments)}
    found = client_for(arguments).ask("POST", "chains", arguments.name, "unblock", body=body)
    show(arguments, found, filter_screens.unblock_lines(found, body["prefixes"]))
    warn(filter_screens.still_blocked(found))
    return 1 if (found["covered"] or found["inside"]) and not found["removed"] else 0


def blocks(arguments: Namespace) -> int:
    """List a chain's blocks and FlowSpec rules, with the packets that each has dropped."""
    query = _query(arguments.prefix, arguments.limit)
    found = client_for(arguments).ask("GET", "chains", arguments.name, "blocks", query=query)
    return show(arguments, found, filter_screens.blocks_lines(found, arguments.limit or None))


def address_set(arguments: Namespace) -> int:
    """Change or show an address set that the chain's rules refer to."""
    action, client = arguments.action, client_for(arguments)
    path = "chains", arguments.name, "sets", arguments.set
    if action == "show":
        if len(arguments.prefixes) > 1 or arguments.file:
            raise ChainfoldError(None, "show takes one prefix at most", "leave out the rest")
        query = _query(next(iter(arguments.prefixes), "0.0.0.0/0"), arguments.limit)
        found = client.ask("GET", *path, query=query)
        return show(arguments, found, filter_screens.set_lines(found))
    if action in ("add", "remove"):
        found = client.ask("POST", *path, action, body={"prefixes": _given(arguments)})
    else:
        found = client.ask("PUT", *path, body={"prefixes": _whole(arguments)})
    warn(f"{each['by']} still covers {each['prefix']}" for each in found["covered"])
    return show(arguments, found, [filter_screens.set_change(found)])


def _whole(arguments: Namespace) -> list[str]:
    """What `load` or `clear` puts in place of the additions."""
    files = [*map(Path, arguments.prefixes), *filter(None, [arguments.file])]
    if arguments.action == "clear":
        if files:
            raise ChainfoldError(None, "clear takes no prefix or file", "use remove for some")
        return []
    if not files:
        raise ChainfoldError(None, "no file is given", f"write `set {arguments.set} load FILE`")
    prefixes: list[str] = []
    for file in files:
        if not (own := _read(file)):  # A download that failed must not empty the set.
            remedy = f"to empty the set, use `chainfold set {arguments.set} clear`"
            raise ChainfoldError(Place(str(file)), "the file has no prefix", remedy)
        prefixes += own
    return prefixes
