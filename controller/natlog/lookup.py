"""Answers `whois` for a whole rack, in a process of its own.

Reading logs can take minutes, and neither a controller's failover nor a relay's heartbeats may wait for
that. The controller's process reads the folders that it can see, and asks the relays of the other
servers for excerpts of theirs. A relay makes those in such a process too.
"""

import asyncio
import json
import os
import struct
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.controller.config.addresses import Address, Identity
from chainfold.controller.errors import BadRequest
from chainfold.controller.natlog import excerpts
from chainfold.controller.natlog.abuse_reports import read_protocol, read_remote, read_source
from chainfold.controller.natlog.excerpts import Excerpt
from chainfold.controller.natlog.files import find_logs
from chainfold.controller.natlog.question import Question
from chainfold.controller.natlog.reader import runs_of
from chainfold.controller.natlog.times import read_time
from chainfold.controller.natlog.whois import FORMAT, answer_patiently

COMMAND = b"excerpts"  # Framed as a rewriter's commands are, and served by its relay.
SIZES = struct.Struct("<II")  # Of a command and of its body.
TIMEOUT_S = 1800
_LONGEST_ANSWER = 1 << 30
Json = dict[str, Any]


async def in_process(job: Json) -> bytes:
    """Runs a job in a new process. Returns one line of JSON: the result, or an `error` with a `remedy`."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
    )
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT_S):
                output, _ = await process.communicate(json.dumps(job).encode())
            if process.returncode == 0:
                return output
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    cause = f"reading the logs failed, or took over {TIMEOUT_S} s"
    return json.dumps({"error": cause, "remedy": "run `whois --logs` on a copy"}).encode() + b"\n"


def raise_if_error(line: bytes) -> None:
    """Raises the error in a line from `in_process`. A result is left unparsed, since it may be long."""
    if line.startswith(b'{"error"'):
        failure = json.loads(line)
        kind = BadRequest if failure.get("bad_request") else ChainfoldError
        raise kind(None, failure["error"], failure["remedy"])


def _asked_in(job: Json) -> list[Question]:
    """The questions in the reports of a request to the API."""
    questions = []
    for number, report in enumerate(job["reports"]):
        try:
            protocol = read_protocol(str(report.get("protocol", "")))
            address, port = read_source(f"{report['address']}:{report['port']}", protocol)
            remote = read_remote(report.get("remote", ""))
            time, span = read_time(report["time"])
        except ChainfoldError as error:
            raise BadRequest(None, f"in 'reports/{number}', {error.cause}", error.remedy) from None
        span = report.get("span", span)
        questions.append(
            Question(address, port, protocol, time, job["slack"], job["chain"], span, remote)
        )
    return questions


def _cause_of(error: ChainfoldError) -> str:
    return f"{error.place}: {error.cause}" if error.place else error.cause


def _from_server(
    folder: Path, socket: str, questions: Sequence[Question]
) -> tuple[list[Excerpt], list[str]]:
    """The excerpts, and a sentence for each thing there that could not be read."""
    spare = Path(f"{socket}.spare")  # Where a rewriter logs while its folder's disk is full.
    files, skipped = find_logs(
        [folder, spare] if spare.is_absolute() and spare.is_dir() else [folder]
    )
    if not (runs := runs_of(files)):
        cause = "; ".join(skipped) or f"there is no NAT log in '{folder}'"
        raise ChainfoldError(None, cause, "check the folder's name")
    return [excerpts.excerpt_of(run, questions, more_elsewhere=True) for run in runs], skipped


async def _from_relay(
    address: Address, identity: Identity | None, questions: Sequence[Question]
) -> tuple[list[Excerpt], list[str]]:
    # An excerpt does not depend on `remote`, which a relay that is yet to be upgraded would refuse.
    asked = [{k: v for k, v in each._asdict().items() if k != "remote"} for each in questions]
    body = json.dumps(asked, default=str).encode()
    try:
        reader, writer = await address.connect(identity, _LONGEST_ANSWER)
        with closing(writer):
            writer.write(SIZES.pack(len(COMMAND), len(body)) + COMMAND + body)
            answer = json.loads(await reader.readline())
    except (OSError, ValueError):
        raise ChainfoldError(None, f"its relay at {address} does not answer", "start it") from None
    if "remedy" in answer:
        raise ChainfoldError(None, f"on its server, {answer['error']}", answer["remedy"])
    if "excerpts" not in answer:  # The rewriter has refused the command that it was passed.
        raise ChainfoldError(None, "its relay is of an earlier release", "upgrade it")
    return [excerpts.from_json(each) for each in answer["excerpts"]], answer["skipped"]


async def _gather(job: Json, questions: Sequence[Question]) -> tuple[list[Excerpt], list[str]]:
    """The excerpts of every rewriter's logs, and a sentence for each place that could not be read."""
    identity = Identity(*map(Path, job["identity"])) if job["identity"] else None

    async def of_rewriter(source: Json) -> tuple[list[Excerpt], list[str]]:
        address, cause = Address(*source["address"]), "the rack file gives it no 'logs'"
        # A relay comes first, since a folder here can only be a copy, and may be behind.
        if address.scheme == "tls":
            try:
                return await _from_relay(address, identity, questions)
            except ChainfoldError as error:
                cause = error.cause
        if source["logs"]:
            try:
                return await asyncio.to_thread(
                    _from_server, Path(source["logs"]), address.host, questions
                )
            except ChainfoldError as error:
                cause = _cause_of(error)
        return [], [f"the logs of {source['name']} are missing: {cause}"]

    gathered = await asyncio.gather(*map(of_rewriter, job["rewriters"]))
    found = excerpts.merged([each for own, _ in gathered for each in own])
    return found, [text for _, lacking in gathered for text in lacking]


def _do(job: Json) -> Json:
    if "questions" in job:  # The job is a relay's.
        asked = [Question(**q | {"address": IPv4Address(q["address"])}) for q in job["questions"]]
        found, skipped = _from_server(Path(job["logs"]), job["socket"], asked)
        return {"excerpts": [excerpts.as_json(each) for each in found], "skipped": skipped}
    questions = _asked_in(job)
    answers = answer_patiently(lambda: asyncio.run(_gather(job, questions)), questions)
    return {"format": FORMAT, "answers": answers}


def _main() -> None:
    os.nice(10)
    try:
        result = _do(json.load(sys.stdin))
    except ChainfoldError as error:
        result = {"error": _cause_of(error), "remedy": error.remedy}
        result["bad_request"] = isinstance(error, BadRequest)
    print(json.dumps(result))


if __name__ == "__main__":
    _main()
