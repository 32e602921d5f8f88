"""The commands about a carrier NAT's subscribers."""

import asyncio
import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chainfold.cli import nat_screens as screens
from chainfold.cli.output import say, warn
from chainfold.cli.rack import client_for
from chainfold.cli.values import LOGS
from chainfold.common.errors import ChainfoldError
from chainfold.common.files import read_text
from chainfold.controller.natlog.abuse_reports import Report, Row, read_reports, read_source
from chainfold.controller.natlog.excerpts import Excerpt, excerpt_of
from chainfold.controller.natlog.files import find_logs
from chainfold.controller.natlog.question import NO_PORT, Question, time_text
from chainfold.controller.natlog.reader import runs_of
from chainfold.controller.natlog.times import Habits, read_time
from chainfold.controller.natlog.whois import Answer, answer_patiently
from chainfold.controller.rewriter.sessions import from_sockets

FORMAT = 1
SOCKETS = "/run/chainfold"
_MOST_REPORTS = 10_000  # In one request, as controller/api/openapi.json has it.


def _places(arguments: Namespace, given: list[Path], variable: str, usual: str) -> list[Path]:
    """The log folders or sockets to use on this server. Empty if the controller is to be asked."""
    if given and arguments.api:
        raise ChainfoldError(None, "--api rules out --logs and --rewriter", "leave one out")
    if given or arguments.api:
        return given
    if os.environ.get(variable):
        return [Path(text) for text in os.environ[variable].split(os.pathsep)]
    return [] if os.environ.get("CHAINFOLD_API") else [Path(usual)]


def whois(arguments: Namespace) -> int:
    """Say which subscriber had a public address and port at a given time, from the rewriters' logs."""
    habits = Habits(arguments.zone, {"dmy": True, "mdy": False}.get(arguments.dates))
    if arguments.reports and not (arguments.endpoint or arguments.at or arguments.remote):
        return _whois_for_file(arguments, habits)
    if arguments.reports or not (arguments.endpoint and arguments.at):
        remedy = "give ADDRESS:PORT with --at TIME, or else --reports FILE"
        raise ChainfoldError(None, "whois needs one question, or a file of them", remedy)
    public, port = read_source(arguments.endpoint, arguments.protocol)
    if arguments.remote and port != NO_PORT:
        cause = "the logs have remote addresses only for ESP and GRE"
        raise ChainfoldError(None, cause, "leave --remote out, or give --protocol esp or gre")
    report = Report(public, port, None, read_time(arguments.at, habits), arguments.remote)
    [found] = _answers(arguments, [report])
    say([json.dumps(found)] if arguments.json else screens.answer_lines(found))
    return 0 if found["answer"] == "subscriber" else 1


def _whois_for_file(arguments: Namespace, habits: Habits) -> int:
    rows = read_reports(read_text(arguments.reports), str(arguments.reports), habits)
    reports = {row.line: row.report for row in rows if isinstance(row.report, Report)}
    answers = dict(zip(reports, _answers(arguments, list(reports.values())), strict=True))
    found = [_result(row, answers.get(row.line, {})) for row in rows]
    if arguments.json:
        say([json.dumps({"format": FORMAT, "reports": found})])
    else:
        say(line for each in found for line in screens.report_lines(each))
    if bad := [row.report for row in rows if row.line not in reports]:
        print(*(f"chainfold: {error}" for error in bad), sep="\n", file=sys.stderr)
        return 2
    return 0 if all(each["answer"] == "subscriber" for each in found) else 1


def _result(row: Row, answer: Answer) -> dict[str, Any]:
    if isinstance(row.report, ChainfoldError):
        why = f"{row.report.cause}; {row.report.remedy}"
        return {"line": row.line, "answer": "unreadable", "why": why, "holders": [], "notes": []}
    address, port, protocol, *_ = row.report
    return {"line": row.line, "address": str(address), "port": port, "protocol": protocol} | answer


def _answers(arguments: Namespace, reports: Sequence[Report]) -> list[Answer]:
    questions = [
        Question(
            address,
            port,
            protocol or arguments.protocol,
            time,
            arguments.slack,
            arguments.name,
            span,
            remote,
        )
        for address, port, protocol, (time, span), remote in reports
    ]
    if not questions:
        return []
    if folders := _places(arguments, arguments.logs, "CHAINFOLD_LOGS", LOGS):
        return answer_patiently(lambda: _read(folders, questions, arguments.name), questions)
    client, found = client_for(arguments), []
    for first in range(0, len(questions), _MOST_REPORTS):
        body = {
            "reports": [_as_request(each) for each in questions[first : first + _MOST_REPORTS]],
            "slack": arguments.slack,
        } | ({"chain": arguments.name} if arguments.name else {})
        found += client.ask("POST", "whois", body=body)["answers"]
    return found


def _as_request(question: Question) -> dict[str, Any]:
    return {
        "address": str(question.address),
        "port": question.port,
        "protocol": question.protocol or "any",
        "time": time_text(question.time),
        "span": question.span,
    } | ({"remote": question.remote} if question.remote else {})


def _read(
    folders: Sequence[Path], questions: Sequence[Question], chain: str | None
) -> tuple[list[Excerpt], list[str]]:
    remedy = "name the rewriters' logs with --logs, or ask the controller with --api"
    for folder in folders:
        if not folder.is_dir():
            raise ChainfoldError(None, f"'{folder}' is not a folder", remedy)
    files, skipped = find_logs(folders)
    if not (runs := runs_of(files)):
        where = ", ".join(f"'{folder}'" for folder in folders)
        cause = f"found no log files (nat-*.jsonl) with entries in {where}"
        raise ChainfoldError(None, "; ".join([cause, *skipped]), remedy)
    chains = (nat.chain for run in runs for part in run.parts for nat in part.nats.values())
    if chain is not None and chain not in chains:
        raise ChainfoldError(None, f"no log names the chain '{chain}'", "check --name")
    return [excerpt_of(run, questions) for run in runs], skipped


def _sockets(places: list[Path]) -> list[Path]:
    """The control sockets at `places`. A stopped rewriter leaves none, so one is enough."""
    found = [
        path
        for place in places
        for path in (sorted(place.glob("*.sock")) if place.is_dir() else [place])
    ]
    if not any(path.is_socket() for path in found):
        cause = f"there is no rewriter at {', '.join(map(str, places))}"
        remedy = "name each one's control socket with --rewriter, or ask the controller with --api"
        raise ChainfoldError(None, cause, remedy)
    return list({path.resolve(): path for path in found}.values())


def sessions(arguments: Namespace) -> int:
    """List a subscriber's mappings in the running rewriters, or clear them."""
    subscriber, name, clear = arguments.subscriber, arguments.name, arguments.clear
    if places := _places(arguments, arguments.sockets, "CHAINFOLD_SOCKETS", SOCKETS):
        mappings, silent = asyncio.run(from_sockets(_sockets(places), subscriber, name, clear))
        warn(silent)
    else:
        method, path = "DELETE" if clear else "GET", ("subscribers", str(subscriber), "sessions")
        query = {"chain": name} if name else None
        mappings = client_for(arguments).ask(method, *path, query=query)["mappings"]
    found = {"format": FORMAT, "cleared": clear, "mappings": mappings}
    say([json.dumps(found)] if arguments.json else screens.session_lines(mappings, clear))
    return 0
