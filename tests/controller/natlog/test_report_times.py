"""Times as abuse reports spell them are read rightly, or refused with the reason."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.natlog.times import Habits, read_time, zone_named

THEN = 1798597747  # 2026-12-30T02:29:07Z


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-30T02:29:07Z",
        "2026-12-30t02:29:07z",
        "2026-12-30 02:29:07 UTC",
        "2026-12-30 02:29:07UTC",
        "2026-12-30 02:29:07 (UTC)",
        "2026-12-30 02:29:07 utc",
        " 2026-12-30\xa0 02:29:07 GMT ",
        "2026-12-30 02:29:07+00",
        "2026-12-30 02:29:07 +0000 UTC",
        "2026-12-30 03:29:07 +0100 CET",
        "2026-12-30T03:29:07+01:00",
        "2026-12-30T03:29:07+01:00[Europe/Berlin]",
        "2026-12-30 03:29:07 UTC+1",
        "2026-12-30 03:29:07 (UTC+01:00)",
        "2026-12-30 07:59:07 GMT+5:30",
        "2026-12-29 21:29:07 UTC-5",
        "2026-12-29 21:29:07 \N{MINUS SIGN}05:00",
        "2026-12-30 03:29:07 CET",
        "2026-12-29 21:29:07 EST",
        "2026-12-30 03:29:07 Europe/Berlin",
        "2026/12/30 02:29:07 UTC",
        "2026.12.30 02:29:07 UTC",
        "2026-12-30_02:29:07 UTC",
        "20261230T022907Z",
        "20261230T032907+0100",
        "20261230022907Z",
        "2026-W53-3T02:29:07Z",
        "Wed, 30 Dec 2026 02:29:07 GMT",
        "Wed, 30 Dec 2026 02:29:07 -0000",
        "Wed, 30 Dec 2026 03:29:07 +0100 (CET)",
        "Tue, 29 Dec 2026 20:29:07 -0600 (CST)",
        "Tue, 29 Dec 2026 18:29:07 PST",
        "30/Dec/2026:02:29:07 +0000",
        "[29/Dec/2026:19:29:07 -0700]",
        "30-Dec-2026 02:29:07 UTC",
        "Wed Dec 30 02:29:07 UTC 2026",
        "Wed Dec 30 02:29:07 +0000 2026",
        "Wed Dec 30 2026 03:29:07 GMT+0100 (Central European Standard Time)",
        "December 30th, 2026 at 2:29:07 a.m. UTC",
        "12/29/2026 9:29:07 PM -05:00",
        "30.12.2026 03:29:07 +01:00",
        "30/12/2026 02:29:07 UTC",
        "1798597747",
        "@1798597747",
    ],
)
def test_a_time_to_the_second(text):
    assert read_time(text) == (THEN, 1)


@pytest.mark.parametrize(
    ("text", "later", "span"),
    [
        ("2026-12-30 02:29 UTC", -7, 60),
        ("2026-12-30T03:29+01:00", -7, 60),
        ("20261230T0229Z", -7, 60),
        ("2026-12-30T02Z", -1747, 3600),
        ("30 Dec 2026 2am UTC", -1747, 3600),
        ("2026-12-30 UTC", -8947, 86400),
        ("2026-12-30T02:29:07.5Z", 0.5, 0.1),
        ("2026-12-30 02:29:07,250 UTC", 0.25, 0.001),
        ("2026-12-30T02:29:07.250000000Z", 0.25, 1e-9),
        ("1798597747.25", 0.25, 0.01),
        ("1798597747250", 0.25, 0.001),
        ("1798597747250000", 0.25, 1e-6),
        ("1798597747250000000", 0.25, 1e-9),
    ],
)
def test_a_time_stands_for_all_that_its_precision_leaves_open(text, later, span):
    assert read_time(text) == (THEN + later, pytest.approx(span))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("20261230", "looks like a date"),
        ("202612300229", "looks like a date"),
        ("20261230022907", "looks like a date"),
        ("2099123002", "looks like a date"),
        ("179859774725", "no unit of Unix time"),
        ("1.7986E+12", "cannot be read"),
        ("2026-12-30", "has no zone"),
        ("2026-12-30 02:29:07", "has no zone"),
        ("2026-12-30 02:29:07 CST", "'CST', which is no zone, or is ambiguous"),
        ("2026-12-30 02:29:07 IST", "ambiguous"),
        ("2026-12-30 02:29:07 PST", "ambiguous"),
        ("2026-12-30 02:29:07 BST", "ambiguous"),
        ("2026-07-30 02:29:07 CET", "CEST was in force"),
        ("2026-12-30 02:29:07 +0100 UTC", "two zones"),
        ("2026-12-30 02:29:07 +0100 (UTC)", "two zones"),
        ("2026-12-30 02:29:07 +0100 +0200", "cannot be read"),
        ("2026-12-30 02:29:07-02:35:00 UTC", "cannot be read"),
        ("2026-12-30 02:29 - 02:35", "cannot be read"),
        ("2026-12-30 02:29:07 03:00:00 UTC", "cannot be read"),
        ("2026-10-25 02:30 Europe/Berlin", "clocks changed"),
        ("2026-03-29 02:30 Europe/Berlin", "clocks changed"),
        ("01/02/2026 02:29 UTC", "on 2026-01-02 or on 2026-02-01"),
        ("30-Dec-26 02:29 UTC", "on 2026-12-30 or on 2030-12-26"),
        ("Dec 30 02:29:07 UTC", "lacks its day, month or year"),
        ("02:29:07Z", "lacks its day, month or year"),
        ("Mon, 30 Dec 2026 02:29:07 GMT", "is not on a Mon"),
        ("2026-13-01 02:29:07 UTC", "cannot be read|not in the order"),
        ("2026-02-30 02:29:07 UTC", "cannot be read"),
        ("1969-12-31 23:59:59 UTC", "out of range"),
        ("9999-12-31 23:59:59 UTC", "out of range"),
        ("", "cannot be read"),
        ("yesterday", "cannot be read"),
    ],
)
def test_what_could_mean_two_times_is_refused(text, complaint):
    with pytest.raises(ChainfoldError, match=complaint):
        read_time(text)


def test_the_user_can_give_the_zone_and_the_order_of_a_date():
    berlin, february = ZoneInfo("Europe/Berlin"), datetime.fromisoformat("2026-02-01T10:00Z")
    assert read_time("2026-12-30 03:29:07", Habits(berlin)).time == THEN
    assert read_time("2026-12-30 02:29:07Z", Habits(berlin)).time == THEN
    assert read_time("20261230", Habits(zone_named("UTC"))) == (THEN - 8947, 86400)
    for text, day_first in ("01/02/2026", True), ("02/01/26", False), ("2026-02-01", True):
        assert read_time(f"{text} 10:00Z", Habits(None, day_first)).time == february.timestamp()
    with pytest.raises(ChainfoldError, match="not in the order"):
        read_time("12/30/2026 10:00Z", Habits(None, day_first=True))
