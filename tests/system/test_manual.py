"""Follows the tutorial and the runbook's drills, and compares the output with what they show."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from support.manual import blocks, commands, page, patch
from support.running import COMMAND

END = "end-of-output"
STATUS_PATIENCE_S = 30
DRILL_SETUP, *JOBS = page("runbook").split("\n## ")[1:]
DRILLS = {job.partition("\n")[0]: job for job in JOBS if "**Drill.**" in job}


def lines_of(text):
    """Leaves out blank lines, reports of progress, and the padding of columns."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [line for line in lines if line and not re.match(r"\[ ?\d+ s\] ", line)]


def matches(shown, output):
    """In `shown`, "..." stands for any text within a line, or by itself for any lines."""
    pattern = ""
    for line in lines_of(shown):
        if line == "...":
            pattern += r"(?:.*\n)*"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + r"\n"
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines_of(output))))


class Terminal:
    """A shell in `folder`, and the prompt of a lab once the shell has started one."""

    def __init__(self, folder):
        self.folder = folder
        self._lab = None
        self._options = {
            "cwd": folder,
            "env": os.environ | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"},
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
        }

    def run(self, command):
        if command.prompt == "mininet>":
            return self.leave_lab() if command.line == "exit" else self._at_prompt(command.line)
        if command.line.startswith("chainfold lab "):
            self._lab = subprocess.Popen(
                command.line.split(), stdin=subprocess.PIPE, **self._options
            )
            return self._at_prompt("")
        done = subprocess.run(command.line, shell=True, **self._options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def _at_prompt(self, line):
        print(f"{line}\nsh echo {END}", file=self._lab.stdin, flush=True)
        output = ""
        for printed in self._lab.stdout:
            if printed.strip() == END:
                return output
            output += printed
        pytest.fail(f"the lab ended at '{line}':\n{output}")

    def leave_lab(self):
        if not self._lab:
            return ""
        lab, self._lab = self._lab, None
        try:
            output, _ = lab.communicate("exit\n", timeout=60)
        finally:
            lab.kill()
        assert lab.returncode == 0, output
        return output


@pytest.fixture
def terminal(tmp_path):
    opened = Terminal(tmp_path)
    yield opened
    opened.leave_lab()


def check(terminal, command):
    output = terminal.run(command)
    if command.line == "sh chainfold status":  # It shows a change a moment after it happens.
        deadline = time.monotonic() + STATUS_PATIENCE_S
        while not matches(command.shown, output) and time.monotonic() < deadline:
            output = terminal.run(command)
    assert matches(command.shown, output), f"'{command.line}' printed:\n{output}"


def follow(terminal, text):
    """Returns the commands that it ran."""
    ran = []
    for block in blocks(text):
        if block.file:
            (terminal.folder / block.file).write_text(block.text)
        elif block.language == "diff":
            patch(terminal.folder, block.text)
        elif block.language == "console":
            for command in commands(block.text):
                check(terminal, command)
                ran.append(command)
    return ran


def test_the_tutorial_leads_from_an_empty_folder_to_a_changed_edge(terminal):
    ran = " ".join(command.line for command in follow(terminal, page("tutorial")))
    for name in "init", "check", "trace", "compile", "lab", "diff", "apply", "rollback":
        assert f"chainfold {name}" in ran


@pytest.mark.slow
@pytest.mark.parametrize("job", DRILLS)
def test_a_drill_of_the_runbook_goes_as_shown(terminal, job):
    follow(terminal, DRILL_SETUP)
    assert follow(terminal, DRILLS[job])


def test_output_matches_only_if_all_that_is_left_out_is_marked():
    assert matches("a  ... c\n...\ne\n", "[  2 s] applying\na b c\n\nd\ne\n")
    assert not matches("a ... c\ne\n", "a b c\nd\ne\n")
    assert not matches("healthy\n...\n", "unhealthy\n")
    assert not matches("", "an error\n")
