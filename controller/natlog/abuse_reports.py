"""Reads abuse reports: an address, a port, a time and perhaps a protocol, alone or many in a file."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.controller.natlog.question import NO_PORT
from chainfold.controller.natlog.reader import PROTOCOLS
from chainfold.controller.natlog.times import Habits, Moment, read_time, zone_named
from chainfold.synthesizer.model.carrier_nat import TUNNEL_PROTOCOLS

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30  # Lines. A title or a mail's text may stand above it.
_OURS = "(?:src|source|public|client|nat|external|offending|attacker|abuser|reported)"
_THEIRS = "(?:dst|dest|destination|target|victim)"
_ADDRESS = "(?:ip(?:v4)?(?:addr|address)?|addr|address)"
# Headings, with their letters and digits alone. Of two that fit, the earlier pattern's is taken.
_HEADINGS = {
    "address": (
        f"{_OURS}(?:{_ADDRESS}(?:port)?|endpoint)|saddr",
        f"{_ADDRESS}(?:port)?|endpoint",
        "src|source|public",
    ),
    "port": (f"{_OURS}port|sport|spt", "port(?:number)?"),
    "time": (
        "(?:event|incident|attack|abuse)?(?:timestamp|datetime|dateandtime|time)",
        "when|at|ts|epoch|unixtime|seen|seenat",
    ),
    "victim": (f"{_THEIRS}{_ADDRESS}?",),
    "victim's port": (f"{_THEIRS}port|dport|dpt",),
    "date": ("(?:event|incident|attack|abuse)?date|day",),
    "zone": ("timezone|zone|tz|utcoffset",),
    "protocol": ("transport(?:protocol)?|ipproto(?:col)?|l4proto(?:col)?", "protocol|proto"),
}
_ZONE_IN_HEADING = re.compile(r"\((.*)\)$|(?:\b|_)((?:utc|gmt)(?: ?[-+][\d:]+)?)$", re.IGNORECASE)
_ENDPOINT = re.compile(r"(?<![\d.])(\d+\.\d+\.\d+\.\d+)(?:(?::| port | )(\d+)(?![^ /]))?", re.I)
_PROTOCOL = re.compile(rf"/?\b({'|'.join(PROTOCOLS)})\b", re.IGNORECASE)


class Report(NamedTuple):
    address: IPv4Address
    port: int
    protocol: str | None
    moment: Moment
    remote: str | None = None  # Only for a tunnel.


class Row(NamedTuple):
    line: int
    report: Report | ChainfoldError


def read_endpoint(text: str) -> tuple[IPv4Address, int]:
    host, _, port = text.replace("[.]", ".").partition(":")  # Reports often write 192.0.2[.]1.
    try:
        if port.strip().isdecimal() and int(port) <= 65535:
            return IPv4Address(host.strip()), int(port)
    except ValueError:
        pass
    remedy = "write it like 198.51.100.7:40123; many subscribers share the address"
    raise ChainfoldError(None, f"{quoted(text)} is no IPv4 address with a port", remedy)


def read_source(text: str, protocol: str | None) -> tuple[IPv4Address, int]:
    """As `read_endpoint`. ESP and GRE have no port, whatever a flow collector puts in its place."""
    if protocol not in TUNNEL_PROTOCOLS:
        return read_endpoint(text)
    return _read_address(text.partition(":")[0]), NO_PORT


def read_remote(text: str) -> str | None:
    return str(_read_address(text)) if text else None


def _read_address(text: str) -> IPv4Address:
    try:
        return IPv4Address(text.replace("[.]", ".").strip())
    except ValueError:
        cause = f"{quoted(text)} is no IPv4 address"
        raise ChainfoldError(None, cause, "write it like 198.51.100.7") from None


def read_protocol(text: str) -> str | None:
    """Reads a protocol's name or number. Returns None for any protocol."""
    for name, number in PROTOCOLS.items():
        if text.strip().lower() in (name, str(number), f"{name} ({number})", f"{number} ({name})"):
            return name
    if text.strip().lower() in ("", "-", "any"):
        return None
    remedy = "write tcp, udp, icmp, gre or esp, or 6, 17, 1, 47 or 50"
    raise ChainfoldError(None, f"the NAT maps no protocol {quoted(text)}", remedy)


class _Table(NamedTuple):
    """The header of a table of reports."""

    line: int
    delimiter: str
    headings: list[str]
    columns: dict[str, int]  # By a key of `_HEADINGS`.


def read_reports(text: str, file: str, habits: Habits) -> list[Row]:
    """A table with a header, or else a report on each line. A bad row spoils no other."""
    lines = text.split("\n")
    if table := _find_header(lines, file):
        rows = list(_table_rows(lines, table, file, habits))
    else:
        rows = list(_plain_rows(lines, file, habits))
    if not rows:
        remedy = "write one on each line, like 198.51.100.7:40123 2026-03-01T14:05:09Z tcp"
        raise ChainfoldError(Place(file), "there is no report here", remedy)
    return rows


def _find_header(lines: Sequence[str], file: str) -> _Table | None:
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for delimiter in _DELIMITERS:
            headings = _cells(line.lstrip("# "), delimiter)
            found = {key: _fitting(headings, key) for key in _HEADINGS}
            if not (found["address"] and (found["time"] or found["date"])):
                continue
            _refuse_doubt(headings, found, Place(file, number))
            columns = {key: places[0] for key, places in found.items() if places}
            return _Table(number, delimiter, headings, columns)
    return None


def _refuse_doubt(headings: Sequence[str], found: dict[str, list[int]], place: Place) -> None:
    for key, columns in found.items():
        if len(columns) > 1 and not key.startswith("victim"):
            both = " and ".join(quoted(headings[column]) for column in columns[:2])
            cause = f"the columns {both} could each be the {key}"
            raise ChainfoldError(place, cause, "rename the one that is not")
    is_plain = any(headings[column].lower() == "port" for column in found["port"])
    if is_plain and found["victim"] and not found["victim's port"]:
        cause = "the column 'port' could be the source's port or the destination's"
        raise ChainfoldError(place, cause, "rename it src_port if it is the source's")


def _cells(line: str, delimiter: str) -> list[str]:
    short = line[: csv.field_size_limit()]
    return [
        c.strip() for c in next(csv.reader([short], delimiter=delimiter, skipinitialspace=True))
    ]


def _fitting(headings: Sequence[str], key: str) -> list[int]:
    names = [re.sub("[^a-z0-9]", "", _ZONE_IN_HEADING.sub("", h).lower()) for h in headings]
    for pattern in _HEADINGS[key]:
        if places := [n for n, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return places
    return []


def _table_rows(lines: Sequence[str], table: _Table, file: str, habits: Habits) -> Iterator[Row]:
    body = io.StringIO("\n".join(lines[table.line :]))
    reader = csv.reader(body, delimiter=table.delimiter, skipinitialspace=True, strict=True)
    number = table.line + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and cells != table.headings and not _is_comment(cells):
                try:
                    yield Row(number, _from_cells(cells, table, habits))
                except ChainfoldError as error:
                    yield _bad_row(file, number, error)
            number = table.line + reader.line_num + 1
    except csv.Error as error:
        cause = f"this row is not CSV: {error}"
        raise ChainfoldError(Place(file, number), cause, "check its quotes") from None


def _is_comment(cells: Sequence[str]) -> bool:
    """A row that starts with a ticket's number, such as #123, and has an address is no comment."""
    return cells[0].startswith("#") and not any(_ENDPOINT.search(cell) for cell in cells[1:])


def _from_cells(cells: list[str], table: _Table, habits: Habits) -> Report:
    if any(cells[len(table.headings) :]):
        cause = f"the row has more cells than the header's {len(table.headings)}"
        raise ChainfoldError(None, cause, f"quote each cell that holds {table.delimiter!r}")
    values = dict.fromkeys(_HEADINGS, "")
    values |= {key: cells[place] for key, place in table.columns.items() if place < len(cells)}
    # A spreadsheet may write 40123 as 40,123 or 40123.0.
    port = re.sub(r"[.,]0{1,2}$|(?<=\d)[,.' ](?=\d{3}$)", "", values["port"].lstrip("'"))
    endpoint = values["address"]
    if port and not endpoint.endswith(f":{port}"):
        endpoint += f":{port}"
    for key in table.columns.keys() & {"time", "date"}:
        found = _ZONE_IN_HEADING.search(table.headings[table.columns[key]])
        if found and (zone := zone_named(found[1] or found[2] or "")):
            habits = habits._replace(zone=zone)
    when = values["time"] or values["date"]
    if values["date"] and re.match(r"\d\d?(:|\s*[ap]m)", values["time"], re.IGNORECASE):
        when = f"{values['date']} {values['time']}"
    protocol = read_protocol(values["protocol"])
    address, number = read_source(endpoint, protocol)
    remote = read_remote(values["victim"].partition(":")[0]) if number == NO_PORT else None
    if not re.fullmatch(r"[\d.]{9,}", when):  # A Unix time has no zone.
        when += f" {values['zone']}"
    return Report(address, number, protocol, read_time(when, habits), remote)


def _plain_rows(lines: Sequence[str], file: str, habits: Habits) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        # Delimiters and quotes only part the words, but a comma in 02:29:07,5 is a decimal one.
        line = re.sub(r"(:\d\d:\d\d),(\d+)(?=Z|[-+ ])", r"\1.\2", line.partition("#")[0])
        if words := re.sub(f'[{_DELIMITERS}"]', " ", line).replace("[.]", ".").split():
            try:
                yield Row(number, _from_words(" ".join(words), habits))
            except ChainfoldError as error:
                yield _bad_row(file, number, error)


def _from_words(line: str, habits: Habits) -> Report:
    """Reads a report whose words are in any order, except that a protocol's number comes last."""
    endpoints = _ENDPOINT.findall(line)
    rest, protocol = _ENDPOINT.sub(" ", line).strip(), None
    numbers = "|".join(map(str, PROTOCOLS.values()))
    if found := _PROTOCOL.search(rest) or re.search(rf" ({numbers})$", rest):
        protocol, rest = read_protocol(found[1]), rest[: found.start()] + rest[found.end() :]
    if len(endpoints) != 1 or not (endpoints[0][1] or protocol in TUNNEL_PROTOCOLS):
        cause = f"{quoted(line)} does not have just one address, with its port"
        remedy = "write ADDRESS:PORT TIME [PROTOCOL], or add a header such as ip,port,time,protocol"
        raise ChainfoldError(None, cause, remedy)
    address, port = read_source(":".join(endpoints[0]), protocol)
    return Report(address, port, protocol, read_time(rest.strip().removeprefix("at "), habits))


def _bad_row(file: str, number: int, error: ChainfoldError) -> Row:
    return Row(number, ChainfoldError(Place(file, number), error.cause, error.remedy))
