"""Cuts a ruleset into tokens where nft does, and pairs its braces."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.words import Words, after_shell_prompt

MAX_CHARACTERS = 8_000_000
MAX_WORDS = 600_000  # With signs and ends of lines.
MAX_NESTING = 16  # Of braces, and of parentheses.
GIVE_A_LISTING = "load it on a test machine, and give the output of 'nft list ruleset'"

_TOKEN = re.compile(
    r"""[^\S\n]*+ (?:
          \\\n
        | (?P<comment> \#[^\n]*+ )
        | " (?P<string> [^"\n]*+ ) "
        | (?P<word> (?:[0-9a-fA-F]{0,4}+:){2,8}+ [0-9a-fA-F.]*+    # An IPv6 or MAC address.
                  | [0-9] [\w.]*+
                  | [$@]? [A-Za-z_] [\w/.-]*+ (?:\\?\*)? )
        | (?P<sign> [=!<>]= | << | >> | \S | \n )
        | \Z )""",
    re.VERBOSE | re.ASCII,
)
_WORD = re.compile(r"\w[\w.]*+|\S|\n", re.ASCII)
_NFT = re.compile(r"(?:sudo\s+)?(?:[\w/]{0,40}/)?nft\s")
_PAGER = re.compile(r"--More--(?:\([0-9]{1,3}%\))?")


class Token(NamedTuple):
    kind: str  # "word", "string", "sign" or "braces".
    text: str
    line: int
    inside: Sequence["Token"] = ()  # What is between the braces.


def tokens(text: str, whole: Place, problems: Problems) -> list[Token]:
    """Raises if the braces do not pair, since no statement's block is known then."""
    if len(text) > MAX_CHARACTERS or any(islice(_WORD.finditer(text), MAX_WORDS, None)):
        cause = f"the ruleset has over {MAX_CHARACTERS:,} characters or {MAX_WORDS:,} words"
        raise ChainfoldError(whole, cause, "move long lists of addresses to the chain's 'sets'")
    if re.search(r'(?m)^\s{0,20}\{\s{0,20}"nftables"', text):
        cause = "this is nft's JSON, which is not read"
        raise ChainfoldError(whole, cause, "give the output of 'nft list ruleset', without -j")
    is_from_iptables = "managed by iptables-nft" in text
    text = "\n".join(_without_shell(_PAGER.sub("", text), whole, problems))
    line, open_ = whole.line or 1, [Token("braces", "{", 0, [])]
    found: list[list[Token]] = [[]]
    is_paired, unquoted = True, 0  # The latter is the last line whose quotation never ends.
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup
        own = match[kind] if kind else ""
        if kind == "comment":
            is_in_rule = bool(found[-1]) and found[-1][-1].text != "\n"
            hides = "counter packets" in own and (is_in_rule or is_from_iptables)
            if hides or own.startswith("# xt_"):  # nft lists what it cannot translate like this.
                found[-1].append(Token("word", "xt", line))
        elif kind == "sign" and own == "{":
            found.append([])
            open_.append(Token("braces", "{", line, found[-1]))
            if len(open_) > MAX_NESTING:
                cause = f"braces nest over {MAX_NESTING} deep"
                raise ChainfoldError(Place(whole.file, line), cause, "close those before")
        elif kind == "sign" and own == "}" and len(open_) > 1:
            found.pop()
            found[-1].append(open_.pop())
        elif kind == "sign" and own in '}"':
            cause = "this brace closes nothing" if own == "}" else "a quotation never ends"
            problems.add(ChainfoldError(Place(whole.file, line), cause, "correct the line"))
            is_paired &= own != "}"
            if own == '"':
                unquoted = line
                while found[-1] and found[-1][-1].text not in ("\n", ";"):
                    found[-1].pop()
        elif kind and (line != unquoted or own == "\n"):
            found[-1].append(Token(kind, own, line))
        line += match[0].endswith("\n")
    if len(open_) > 1:
        place = Place(whole.file, open_[-1].line)
        problems.add(ChainfoldError(place, "this brace is never closed", "give the whole ruleset"))
    if len(open_) > 1 or not is_paired:
        problems.check()
    return found[0]


def _without_shell(text: str, whole: Place, problems: Problems) -> Iterator[str]:
    """The lines, with each `nft` command as nft gets it from the shell, and without prompts."""
    for number, line in enumerate(text.split("\n"), whole.line or 1):
        typed = after_shell_prompt(line) if line[:1] not in ("\t", "#") else None
        command = (line if typed is None else typed).strip()
        if _NFT.match(command):
            own = ""
            with problems.noting():
                own = _arguments(command, Place(whole.file, number))
            yield own
        else:
            is_prompt = typed is not None and command.split()[:1] in ([], ["cat"], ["sudo"])
            yield "" if is_prompt else line


def _arguments(command: str, place: Place) -> str:
    Words([command], place)  # Refuses a line that is too long.
    try:
        words = shlex.split(command, comments=True)
    except ValueError:
        cause = "this shell command does not end on its line"
        raise ChainfoldError(place, cause, GIVE_A_LISTING) from None
    words = words[2 if words[0] == "sudo" else 1 :]
    while words and words[0].startswith("-"):
        if not re.fullmatch(r"-[anseyp]+|--(?:handle|numeric|stateless|echo)", words[0]):
            cause = f"nft's option {quoted(words[0])} changes what it reads or prints"
            raise ChainfoldError(place, cause, "give the output of plain 'nft list ruleset'")
        del words[0]
    return " ".join(words)


def split(row: Sequence[Token], *signs: str) -> Iterator[list[Token]]:
    """The stretches between the `signs` that are not empty."""
    own: list[Token] = []
    for token in row:
        if token.kind != "sign" or token.text not in signs:
            own.append(token)
        elif own:
            yield own
            own = []
    if own:
        yield own


def spelling(row: Sequence[Token]) -> str:
    return " ".join(token.text for token in row)


class Cursor:
    """Reads one statement's tokens from left to right. Each error names its line."""

    def __init__(self, row: Sequence[Token], place: Place) -> None:
        self.place = place
        self._left = list(reversed(row))

    def __bool__(self) -> bool:
        return bool(self._left)

    def error(self, cause: str, remedy: str) -> ChainfoldError:
        return ChainfoldError(self.place, cause, remedy)

    def peek(self, ahead: int = 0) -> str:
        """A coming word or sign. It is '"' for a quoted string, and "" at the end."""
        if ahead >= len(self._left):
            return ""
        token = self._left[-1 - ahead]
        return '"' if token.kind == "string" else token.text

    def take(self, what: str) -> Token:
        if not self._left:
            raise self.error(f"the line ends where {what} should be", "complete it")
        return self._left.pop()

    def word(self, what: str) -> str:
        """The next word or string."""
        token = self.take(what)
        if token.kind not in ("word", "string"):
            raise self.error(f"{quoted(token.text)} stands where {what} should be", "correct it")
        return token.text

    def accept(self, *keywords: str) -> str:
        return self._left.pop().text if self.peek() in keywords else ""

    def expect(self, *keywords: str) -> str:
        wanted = " or ".join(f"'{keyword}'" for keyword in keywords)
        if not (found := self.accept(*keywords)):
            cause = f"{quoted(self.take(wanted).text)} stands where {wanted} should be"
            raise self.error(cause, "correct the line")
        return found

    def braces(self) -> Sequence[Token] | None:
        """What the next braces hold, if braces come next."""
        return self._left.pop().inside if self.peek() == "{" else None

    def number(self, what: str, most: int) -> int:
        return Words((), self.place).number(what, most, word=self.word(what))

    def rest(self) -> list[Token]:
        found, self._left = self._left[::-1], []
        return found

    def finish(self) -> None:
        if self._left:
            cause = f"{quoted(self._left[-1].text)} is not expected here"
            raise self.error(cause, "correct the line")
