"""Reads times as abuse reports spell them.

A guess could name the wrong subscriber, so whatever can be read in two ways is refused.
"""

import re
import time
import warnings
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dateutil import parser

from chainfold.common.errors import ChainfoldError, quoted

LAST_TIME = 253402128000  # Two days before the end of 9999, which leaves room for any span.
_LONGEST = 120  # Characters.
_EXAMPLE = "write it with its zone, like 2026-03-01T14:05:09Z, or as Unix seconds, or now"
_UNIVERSAL = ("Z", "UT", "UTC", "GMT", "ZULU")
# Abbreviations with one meaning, by a place that uses them. CST, IST, BST and others have several.
_ABBREVIATIONS = {
    "Europe/Lisbon": "WET WEST",
    "Europe/Berlin": "CET CEST",
    "Europe/Athens": "EET EEST",
    "Europe/Moscow": "MSK",
    "Africa/Johannesburg": "SAST",
    "America/New_York": "EST EDT",
    "America/Denver": "MST MDT",
    "America/Los_Angeles": "PDT",
    "Asia/Hong_Kong": "HKT",
    "Asia/Seoul": "KST",
    "Asia/Tokyo": "JST",
    "Australia/Perth": "AWST",
    "Australia/Sydney": "AEST AEDT",
    "Pacific/Auckland": "NZST NZDT",
}
_PLACES = {name: place for place, names in _ABBREVIATIONS.items() for name in names.split()}
_MAIL_PLACES = {"PST": "America/Los_Angeles"}  # In mail it is defined (RFC 5322, 4.3).
_MAIL_DATE = re.compile(r"[A-Za-z]{3},? \d\d? [A-Za-z]{3} \d{4} \d\d:\d\d")
_OFFSET = r"(?:UTC?|GMT)? ?(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>00|15|30|45))?"
# An offset follows the time of day, which tells it from a hyphen in the date.
_TIME_AND_OFFSET = re.compile(
    rf"(?P<time>(?::\d\d|\dT\d\d(?:\d\d){{0,2}})(?:[.,]\d+)?(?: ?[AP]M)?) ?{_OFFSET}(?![\d:/-])",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Za-z]+(?:/[A-Za-z_]+(?:-[A-Za-z_]+)*)*")
_WORDS = parser.parserinfo()
_UNITS = {13: 10**3, 16: 10**6, 19: 10**9}  # In a second, by the digits of a Unix time.
_DATES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# The text is parsed over each of these. A field that then differs was not in the text.
_DEFAULTS = datetime(2000, 1, 1, 0, 0, 0), datetime(2004, 3, 2, 1, 1, 1)


class Moment(NamedTuple):
    time: float
    span: float  # Seconds after `time` that its precision leaves open.


class Habits(NamedTuple):
    """What the user knows of a reporter's times, where they do not say it themselves."""

    zone: tzinfo | None = None
    day_first: bool | None = None  # Whether 01/02/2026 is in February.


def _refusal(text: str, cause: str, remedy: str = _EXAMPLE) -> ChainfoldError:
    return ChainfoldError(None, f"the time {quoted(text)} {cause}", remedy)


def zone_named(text: str) -> tzinfo | None:
    """UTC, an offset such as +01:00, or a place such as Europe/Berlin."""
    if text.upper() in _UNIVERSAL:
        return UTC
    try:
        if found := re.fullmatch(_OFFSET, text, re.IGNORECASE):
            return _offset(found)
        return ZoneInfo(text) if "/" in text else None
    except (ValueError, LookupError, OSError):
        return None


def _offset(found: re.Match[str]) -> tzinfo:
    size = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
    if size > timedelta(hours=14):
        raise ValueError("no zone is so far from UTC")
    return timezone(-size if found["sign"] == "-" else size)


def read_time(given: str, habits: Habits | None = None) -> Moment:
    text = " ".join(given.replace("\N{MINUS SIGN}", "-").split()).strip("[]'\" ")
    if text.lower() == "now":
        return Moment(time.time(), 0)
    habits = habits or Habits()
    try:
        if len(text) > _LONGEST or not text.isascii():
            raise ValueError(text)
        if re.fullmatch(r"@?\d+([.,]\d+)?", text) and not (habits.zone and _is_date(text)):
            moment = _unix_time(text)
        else:
            moment = _calendar_time(text, habits)
    except (ValueError, ArithmeticError):
        raise _refusal(text, "cannot be read") from None
    if not 0 <= moment.time <= LAST_TIME:
        raise _refusal(text, "is out of range")
    return moment


def _is_date(digits: str) -> bool:
    """Whether the digits are a date. Ten digits are a Unix time, unless that would be in the future."""
    if not re.fullmatch(r"(19|20)\d+", digits) or len(digits) not in _DATES:
        return False
    try:
        datetime.strptime(digits, _DATES[len(digits)])
    except ValueError:
        return False
    return len(digits) != 10 or int(digits) > time.time()


def _unix_time(text: str) -> Moment:
    if _is_date(text):
        raise _refusal(text, "looks like a date with no zone", f"{_EXAMPLE}; @{text} is seconds")
    whole, _, fraction = text.lstrip("@").replace(",", ".").partition(".")
    if len(whole) > 10 and len(whole) not in _UNITS:
        raise _refusal(text, "is in no unit of Unix time")
    unit = _UNITS.get(len(whole), 1)
    return Moment(float(Decimal(f"{whole}.{fraction}") / unit), 10.0 ** -len(fraction) / unit)


def _calendar_time(text: str, habits: Habits) -> Moment:
    bare, offset, names = _without_zone(text)
    local, span = _local_time(text, bare, habits.day_first)
    times = {local.replace(tzinfo=offset).timestamp()} if offset else set()
    for name in names:
        # Beside an offset, as in `-0600 (CST)`, a name that is not known is only a comment.
        if not offset or name.upper() in _UNIVERSAL:
            times.add(_time_in(text, local, name))
    if len(times) > 1:
        raise _refusal(text, "has two zones that differ", "leave one out")
    if times:
        return Moment(times.pop(), span)
    if not habits.zone:
        raise _refusal(text, "has no zone", f"{_EXAMPLE}; or give --zone")
    return Moment(_only_time(text, local, habits.zone), span)


def _without_zone(text: str) -> tuple[str, tzinfo | None, list[str]]:
    """The date and the time of day, any offset, and the words that can only be names of zones.

    dateutil would take a name that it does not know for no zone, and UTC+1 for an hour behind.
    """
    # A web log has 30/Dec/2026:02:29:07, and a file's name 2026-12-30_02:29:07.
    text = re.sub(r"(?<=[A-Za-z]{3}/\d{4}):|(?<=\d)_", " ", text)
    text = re.sub(r"\d{4}-?W\d\d-?\d", lambda week: str(date.fromisoformat(week[0])), text)
    text = re.sub(r"\(((?:UTC|GMT)[-+][\d:]+)\)", r"\1", text)
    text = re.sub(r"(?i)\b([ap])\.m\.", r"\1m", text)
    offset, names = None, []
    if found := _TIME_AND_OFFSET.search(text):
        offset = _offset(found)
        rest = re.sub(r"\((?!UTC\)).*\)|\[.*", "", text[found.end() :])  # Comments.
        text = text[: found.end("time")] + rest
    if text.count(":") > 2 or len(re.findall(r"\d+(?::\d+)+", text)) > 1:
        raise ValueError("there are several times of day, and dateutil would take the last")

    def take_name(word: re.Match[str]) -> str:
        kinds = _WORDS.month, _WORDS.weekday, _WORDS.ampm
        if _WORDS.jump(word[0]) or any(kind(word[0]) is not None for kind in kinds):
            return word[0]
        names.append(word[0])
        return " "

    return _WORD.sub(take_name, text).replace("( )", "").strip(), offset, names


def _local_time(text: str, bare: str, day_first: bool | None) -> tuple[datetime, float]:
    """The time with no zone, and the seconds that it leaves open."""

    def parsed(default: datetime, day_first: bool, year_first: bool = False) -> datetime:
        with warnings.catch_warnings(action="ignore"):
            found = parser.parse(bare, default=default, dayfirst=day_first, yearfirst=year_first)
        if found.tzinfo:
            raise ValueError("an offset is out of place")
        return found

    if re.fullmatch(r"\d{10}", bare):
        bare = f"{bare[:8]}T{bare[8:]}"
    if re.search(r"(?<![\d:.,])\d{4}([-/.]\d\d?[-/.]\d|\d{4})", bare):
        day_first = False  # The year comes first, and then the month always follows.
    local, other = (parsed(default, bool(day_first)) for default in _DEFAULTS)
    if local.date() != other.date():
        raise _refusal(text, "lacks its day, month or year")
    if day_first is None:
        orders = (True, False), (False, True)
        if rivals := {parsed(_DEFAULTS[0], *order).date() for order in orders} - {local.date()}:
            cause = f"may be on {local.date()} or on {min(rivals)}"
            raise _refusal(text, cause, "write the year first, or give --dates dmy or --dates mdy")
    # Where the order that was asked for gives no date, dateutil tries the other.
    numbers = re.search(r"(?<![\d:])(\d{4}[-/.])?(\d\d?)[-/.]\d\d?(?(1)|[-/.])", bare)
    first = local.day if day_first else local.month
    if numbers and day_first is not None and int(numbers[2]) != first:
        raise _refusal(text, "is not in the order that was expected", "check --dates")
    for word in _WORD.findall(bare):
        if _WORDS.weekday(word) not in (None, local.weekday()):
            raise _refusal(text, f"is not on a {word}", "ask the reporter which is right")
    for field, span in ("hour", 86400), ("minute", 3600), ("second", 60):
        if getattr(local, field) != getattr(other, field):
            return local, span
    fraction = re.search(r"(?::\d\d:\d\d|\d{6})[.,](\d+)", bare)
    return local, 10.0 ** -len(fraction[1]) if fraction else 1


def _time_in(text: str, local: datetime, name: str) -> float:
    if zone := zone_named(name):
        return _only_time(text, local, zone)
    remedy = "put the offset from UTC in its place, like +01:00"
    places = _PLACES | _MAIL_PLACES if _MAIL_DATE.match(text) else _PLACES
    if name.upper() not in places:
        cause = f"has {quoted(name)}, which is no zone, or is ambiguous as one"
        raise _refusal(text, cause, remedy)
    for fold in 0, 1:
        moment = local.replace(tzinfo=ZoneInfo(places[name.upper()]), fold=fold)
        if moment.tzname() == name.upper():
            return moment.timestamp()
    # People write CET or EST all year, and in summer mean an hour more.
    raise _refusal(text, f"is ambiguous, since {moment.tzname()} was in force, not {name}", remedy)


def _only_time(text: str, local: datetime, zone: tzinfo) -> float:
    times = {local.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    if len(times) > 1:
        cause = f"is ambiguous in {zone}, whose clocks changed in that hour"
        raise _refusal(text, cause, "write it with its offset from UTC, like +01:00")
    return times.pop()
