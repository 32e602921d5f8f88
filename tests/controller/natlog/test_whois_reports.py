"""`whois --reports`: files of abuse reports, as people save them."""

from ipaddress import IPv4Address

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.natlog import reader
from chainfold.controller.natlog.abuse_reports import Report, read_reports
from chainfold.controller.natlog.times import Habits, Moment
from support.asking import command
from support.carrier import START, A, X, address, port
from support.packets import udp

REPORT = Report(IPv4Address("203.0.113.2"), 8000, "tcp", Moment(1798597747, 1))


@pytest.mark.parametrize(
    "text",
    [
        "203.0.113.2:8000 2026-12-30T02:29:07Z tcp",
        "# From the desk\n\n203.0.113.2 8000 2026-12-30 02:29:07 UTC 6  # Ticket 17\n",
        "Wed, 30 Dec 2026 03:29:07 +0100 203.0.113[.]2:8000/TCP",
        "TCP 203.0.113.2 port 8000 at [30/Dec/2026:02:29:07 +0000]",
        '203.0.113.2,8000,"Wed, 30 Dec 2026 02:29:07 GMT",tcp',
        "1798597747;203.0.113.2;8000;6",
        "ip,port,time,protocol\n203.0.113.2,8000,2026-12-30T02:29:07Z,tcp\n,,,\n",
        "sep=;\nReports for December\n\nSource IP;Source Port;Timestamp (UTC);Proto\n203.0.113.2;8.000;30.12.2026 02:29:07;6",
        "time\tendpoint\tprotocol\n1798597747\t203.0.113.2:8000\tTCP\t\t",
        "Date,Time,Time Zone,IP Address,Port,Protocol\n12/29/2026,9:29:07 PM,-05:00,203.0.113.2,8000.0,TCP",
        "id,dst_ip,dst_port,src_ip,src_port,timestamp_utc,protocol,notes\n"
        '#17,198.51.100.7,443,203.0.113.2,8000,2026-12-30 02:29:07,tcp,"seen twice,\nby us"',
        "# ip | port | time | protocol\n203.0.113.2 | 8000 | 2026-12-30T02:29:07Z | tcp",
    ],
)
def test_each_spelling_gives_the_same_report(text):
    assert [row.report for row in read_reports(text, "reports", Habits())] == [REPORT]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "there is no report"),
        ("ip,port,time\n", "there is no report"),
        ("ip,port,time,timestamp\n", "reports:1: the columns 'time' and 'timestamp' could each be"),
        ("src_ip,dst_ip,port,time\n", "the source's port or the destination's"),
        (
            'ip,port,time\n\n203.0.113.2,1,"now\n203.0.113.2,2,now\n',
            "reports:3: this row is not CSV",
        ),
    ],
)
def test_a_file_that_could_be_misread_is_refused(text, complaint):
    with pytest.raises(ChainfoldError, match=complaint):
        read_reports(text, "reports", Habits())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("203.0.113.2:8000 > 198.51.100.7:443 now", "does not have just one address"),
        ("203.0.113.2 2026-12-30T02:29:07Z", "with its port"),
        ("203.0.113.2 30 Dec 2026 02:29:07 UTC", "lacks its day"),
        ("ip,port,time\n203.0.113.2,,now", "with a port"),
        ("ip,port,time\n203.0.113.2:1,2,now", "with a port"),
        ("ip,port,time\n2001:db8::1,2,now", "no IPv4 address"),
        ("ip,port,time\n203.0.113.2,2,Wed, 30 Dec 2026 02:29:07 GMT", "more cells than"),
        ("ip,port,time,protocol\n203.0.113.2,2,now,sctp", "maps no protocol 'sctp'"),
    ],
)
def test_a_bad_row_is_named_by_its_line(text, complaint):
    [row] = read_reports(text, "reports", Habits())
    assert str(row.report).startswith(f"reports:{text.count(chr(10)) + 1}: ")
    assert complaint in str(row.report)


def test_each_row_gets_an_answer_from_two_readings_of_the_logs(edge, tmp_path, monkeypatch):
    nat = edge(block=64)
    holders = {nat.public(udp(f"100.64.0.{n}:1", f"{X}:53")): f"100.64.0.{n}" for n in range(2, 52)}
    nat.at(100)
    edge.stop()
    rows = [f"{address(public)};{port(public)};{START + 50}" for public in holders]
    rows += [f"192.0.2.1;1;{START + 50}", "203.0.113.1;1;2027-01-15 08:00:50"]
    (file := tmp_path / "reports.csv").write_text("\r\n".join(["IP;Port;Time", *rows]), "utf-16")
    opened, chunks = [], reader.chunks
    monkeypatch.setattr(reader, "chunks", lambda path: opened.append(path) or chunks(path))
    said = command("whois", "--reports", file, "--logs", nat.logs, "--json")
    *named, outside, bad = said.json["reports"]
    assert {f"{r['address']}:{r['port']}": r["holders"][0]["subscriber"] for r in named} == holders
    assert [(r["line"], r["answer"]) for r in (outside, bad)] == [
        (52, "unknown"),
        (53, "unreadable"),
    ]
    assert said.status == 2 and f"{file}:53: the time '2027-01-15 08:00:50' has no zone" in said.err
    assert len(opened) == 2 * len(set(opened))
    said = command("whois", "--reports", file, "--logs", nat.logs, "--zone", "UTC")
    assert said.status == 1
    assert said.out.startswith(f"line 2: {next(iter(holders))} at 2027-01-15T08:00:50.000Z: {A}\n")
