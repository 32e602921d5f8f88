"""Splits Click source into tokens. An argument list is one token, read on request."""

import re
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted

STRING = r'"(?:[^"\\]|\\.)*"' + r"|'[^']*'"
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_PREPROCESSOR = re.compile(r"#[ \t]*(?:if|ifn?def|elif|else|endif|define|undef|include)\b")
# Any other line that starts with # changes nothing: a line number that cpp left, #!, or a remark.
_HASH_LINE = rf"(?<![^\n])(?!{_PREPROCESSOR.pattern})#[^\n]*"
_SPACE = re.compile(rf"(?:\s+|{_COMMENT}|{_HASH_LINE})*", re.DOTALL)
_TOKEN = re.compile(
    r"(?P<word>[\w@]+(?:/[\w@]+)*)|(?P<variable>\$\w+)"
    r"|(?P<mark>->|=>|::|\|\||\.\.\.|[-;,(){}\[\]|=])",
    re.ASCII,
)
_IN_ARGUMENTS = re.compile(rf"""{STRING}|{_COMMENT}|/\*|[()"']""", re.DOTALL)


class Token(NamedTuple):
    kind: str  # "word", "variable", "end", or the punctuation itself.
    text: str
    place: Place


class Text(NamedTuple):
    """A piece of an argument list, and where it starts."""

    text: str
    place: Place


class Lexer:
    """A cursor over one file, with one token of look-ahead."""

    def __init__(self, text: str, file: str) -> None:
        self._text = text
        self._file = file
        self._at = 0
        self._line = 1
        self._line_start = 0
        self.token = self._scan()

    def take(self) -> Token:
        token, self.token = self.token, self._scan()
        return token

    def accept(self, kind: str) -> bool:
        if self.token.kind != kind:
            return False
        self.take()
        return True

    def expect(self, kind: str, wanted: str) -> Token:
        if self.token.kind != kind:
            raise self.unexpected(wanted)
        return self.take()

    def variable_follows(self) -> bool:
        """Whether the next two tokens are a word and a variable, as in `KEY $value`."""
        space = _SPACE.match(self._text, self._at)
        return self.token.kind == "word" and bool(space and self._text.startswith("$", space.end()))

    def unexpected(self, wanted: str) -> ChainfoldError:
        found = "end of file" if self.token.kind == "end" else quoted(self.token.text)
        return ChainfoldError(self.token.place, f"syntax error at {found}", f"expected {wanted}")

    def arguments(self) -> Text:
        """Read a parenthesised list if one is next. Comments become blanks, keeping their lines."""
        place = self.token.place
        if self.token.kind != "(":
            return Text("", place)
        pieces, start, depth = [], self._at, 1
        for found in _IN_ARGUMENTS.finditer(self._text, start):
            text = found.group()
            if text in ('"', "'", "/*"):
                self._move(found.start())
                raise ChainfoldError(self._place(), f"this {text} is never closed", "close it")
            if text[0] == "/":
                pieces += [self._text[start : found.start()], " " + "\n" * text.count("\n")]
                start = found.end()
            elif text in ("(", ")"):
                depth += 1 if text == "(" else -1
            if depth == 0:
                pieces.append(self._text[start : found.start()])
                self._move(found.end())
                self.token = self._scan()
                return Text("".join(pieces), place)
        raise ChainfoldError(place, "syntax error: this '(' is never closed", "add the missing ')'")

    def _place(self) -> Place:
        return Place(self._file, self._line, self._at - self._line_start + 1)

    def _move(self, to: int) -> None:
        if lines := self._text.count("\n", self._at, to):
            self._line += lines
            self._line_start = self._text.rindex("\n", self._at, to) + 1
        self._at = to

    def _scan(self) -> Token:
        if space := _SPACE.match(self._text, self._at):
            self._move(space.end())
        place = self._place()
        if self._at == len(self._text):
            return Token("end", "", place)
        found = _TOKEN.match(self._text, self._at)
        if not found:
            if self._text.startswith("/*", self._at):
                raise ChainfoldError(place, "this comment is never closed", "end it with */")
            if directive := _PREPROCESSOR.match(self._text, self._at):
                cause = f"{quoted(directive.group())} is for the C preprocessor, not for Click"
                remedy = "run the file through cpp first, or start a comment with //"
                raise ChainfoldError(place, cause, remedy)
            stray = quoted(self._text[self._at])
            raise ChainfoldError(place, f"syntax error at {stray}", "remove or quote it")
        self._move(found.end())
        kind = found.group() if found.lastgroup == "mark" else str(found.lastgroup)
        return Token(kind, found.group(), place)
