"""Parses a Junos configuration, in braces or as commands, into a tree.

file      = { prompt | banner | command | statement }
command   = verb, words, newline
statement = { tag }, words, ( ";" | "{", { statement }, "}" )
words     = { word | "[", { word }, "]" }
tag       = "inactive:" | "active:" | "replace:" | "delete:" | "protect:"
"""

from difflib import get_close_matches
from functools import lru_cache

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.junos import names
from chainfold.synthesizer.frontends.acl.junos.tokens import Token, tokens
from chainfold.synthesizer.frontends.acl.junos.tree import (
    MAX_DEPTH,
    Path,
    Tree,
    paths_of,
)

Words = list[str | list[str]]

MAX_MOVES = 5_000_000  # Statements that `insert` and `rename` shift.
GIVE_THE_CONFIGURATION = "give the output of 'show configuration'"
_TAGS = ("inactive:", "active:", "replace:", "delete:", "protect:")
_EDITS = ("set", "delete", "deactivate", "activate", "insert", "rename", "edit", "top", "exit")
# Commands that change no filter, and the first words of the router's replies to them.
_IDLE = (
    "annotate", "protect", "unprotect", "configure", "commit", "quit", "run", "show", "Entering",
    "Exiting",
)  # fmt: skip
_REFUSED = ("copy", "load", "rollback", "up", "wildcard", "replace")
_READ = ("firewall", "policy-options", "interfaces", "groups", "apply-groups", "logical-systems")
# What `show configuration firewall` and the like leave out above their first word.
_IMPLIED: dict[str, Path] = {
    **dict.fromkeys(("family", "filter", "policer", "interface-set"), ("firewall",)),
    "term": ("firewall", "filter", "unnamed"),
    "prefix-list": ("policy-options",),
}


def parse(text: str, whole: Place, problems: Problems) -> Tree:
    """A statement that is not understood is added to `problems`, and left out."""
    return _Parser(text, whole, problems).file()


class _Parser:
    def __init__(self, text: str, whole: Place, problems: Problems) -> None:
        self._tokens = tokens(text, whole)
        self._next = next(self._tokens)
        self._tree = Tree(whole.file)
        self._problems = problems
        self._levels: list[Path] = [()]  # One more for each `edit`.
        self._shown: Path = ()  # What the last `show` asked for.

    def file(self) -> Tree:
        while self._next.kind != "end":
            token = self._next
            if token.kind in ("\n", ";"):
                self._take()
            elif token.kind == "banner":
                self._levels = [(), tuple(self._take().text[1:-1].split()[1:])]
            elif token.kind == "prompt":
                self._prompt()
            elif token.kind == "}":
                self._note(self._take().line, "this brace closes nothing", "remove it")
            elif token.text in (*_EDITS, *_IDLE, *_REFUSED):
                self._command()
            else:
                self._statement(None)
        return self._tree

    def _take(self) -> Token:
        token = self._next
        self._next = next(self._tokens, token)
        return token

    def _error(self, line: int, cause: str, remedy: str) -> ChainfoldError:
        return ChainfoldError(Place(self._tree.file, line), cause, remedy)

    def _note(self, line: int, cause: str, remedy: str) -> None:
        self._problems.add(self._error(line, cause, remedy))

    def _give_up(self, line: int, cause: str, remedy: str) -> None:
        self._note(line, cause, remedy)
        self._problems.check()

    def _words(self) -> Words:
        words: Words = []
        while self._next.kind in ("word", "["):
            token = self._take()
            words.append(token.text if token.kind == "word" else self._list(token.line))
            if len(words) > 10 * MAX_DEPTH:
                self._give_up(token.line, "this line is too long", "write one statement a line")
        return words

    def _list(self, line: int) -> list[str]:
        values = []
        while self._next.kind in ("word", "\n"):
            if (token := self._take()).kind == "word":
                values.append(token.text)
        if self._next.kind != "]" or not values:
            self._note(line, "this list is empty, or has no ']'", "complete it")
        if self._next.kind == "]":
            self._take()
        return values

    def _prompt(self) -> None:
        if self._take().text.endswith(">"):
            self._levels = [()]
            self._show(self._words(), skipped=2)
        elif self._next.kind == "word":
            self._command()

    def _show(self, words: Words, skipped: int) -> None:
        """Notes which part of the configuration a `show` is about to print."""
        plain = [word for word in words if isinstance(word, str)]
        asked, _, pipes = " ".join(plain).partition("|")
        if not asked.startswith("sh"):
            return
        self._shown = tuple(asked.split()[skipped:])
        kinds = {pipe.split()[0] for pipe in pipes.split("|") if pipe.strip()}
        if cutting := kinds & {"match", "grep", "find", "last", "compare"}:
            cause = f"'| {min(cutting)}' leaves out part of the configuration"
            self._note(self._next.line, cause, "give all of it, or remove this line if it is whole")

    def _command(self) -> None:
        verb = self._take()
        words = self._words()
        with self._problems.noting():
            if verb.text == "show":
                self._show([verb.text, *words], 2 if words[:1] == ["configuration"] else 1)
            elif verb.text in _EDITS:
                self._edit(verb.text, words, verb.line)
            elif verb.text not in _IDLE:
                cause = f"the command {quoted(verb.text)} is not carried out"
                raise self._error(verb.line, cause, GIVE_THE_CONFIGURATION)
        if self._tree.moves > MAX_MOVES:
            cause = f"by this line, 'insert' and 'rename' shift over {MAX_MOVES:,} statements"
            self._give_up(verb.line, cause, GIVE_THE_CONFIGURATION)

    def _edit(self, verb: str, words: Words, line: int) -> None:
        tree = self._tree
        if verb == "exit":
            self._levels = self._levels[:-1] or [()]
        elif verb == "top" and words:
            raise self._error(line, "'top' is followed by a command", "give each a line")
        elif verb == "top":
            self._levels = [()]
        elif verb in ("insert", "rename"):
            self._move(verb, words, line)
        else:
            self._shown = ()
            for path in paths_of(self._above(words, line), words):
                if verb == "set":
                    tree.set(path, line)
                elif verb == "edit":
                    self._levels.append(path[: MAX_DEPTH + 1])
                elif verb == "delete":
                    tree.delete(path)
                elif tree.find(path) or (path and path[0] in _READ):
                    tree.get(path, line).inactive = verb == "deactivate"

    def _move(self, verb: str, words: Words, line: int) -> None:
        plain = [word for word in words if isinstance(word, str)]
        links = ("to",) if verb == "rename" else ("before", "after")
        at = next((n for n, word in enumerate(plain) if n and word in links), 0)
        if not 0 < at < len(plain) - 1:
            raise self._error(line, f"this '{verb}' has no '{links[0]}' and name", "complete it")
        path = (*self._above(words, line), *plain[:at])
        if verb == "rename":
            self._tree.rename(path, plain[-1], line)
        else:
            self._tree.insert(path, plain[at] == "after", plain[-1], line)

    def _above(self, words: Words, line: int) -> Path:
        """The path under which a line that is in no block stands."""
        first = words[0] if words and isinstance(words[0], str) else ""
        level = (*self._levels[-1], *self._shown)
        if level and first != level[0] and first != "firewall":  # `display set` gives whole paths.
            return level
        if meant := _misspelt(first):
            self._note(line, f"{quoted(first)} is not a Junos keyword", f"write '{meant}'")
        return _IMPLIED.get(first, ())

    def _statement(self, above: Path | None) -> None:
        tags: list[str] = []
        while self._next.text in _TAGS or (tags and self._next.kind == "\n"):
            tags.append(self._take().text)
        line, words = self._next.line, self._words()
        while words and self._next.kind == "\n":
            self._take()
        if not words or not isinstance(words[0], str):
            stray = "[" if words else self._take().text
            self._note(line, f"{quoted(stray)} is not expected here", "correct the line")
            return
        if self._next.kind not in (";", "{"):
            self._unended(words[0], line)
            return
        is_block = self._take().kind == "{"
        above = self._above(words, line) if above is None else above
        tagged = (*above, *_identity(above, words, is_block))
        if "replace:" in tags:
            self._tree.clear(tagged)
        paths = list(paths_of(above, words)) or [above]
        try:
            for path in paths:
                self._tree.set(path, line)
        except ChainfoldError as error:
            self._give_up(line, error.cause, error.remedy)
        if is_block:
            self._block(paths[-1], line)
        if "delete:" in tags:
            self._tree.delete(tagged)
        elif {"inactive:", "active:"} & set(tags) and (node := self._tree.find(tagged)):
            node.inactive = "inactive:" in tags

    def _unended(self, first: str, line: int) -> None:
        if first in names.VYOS:
            self._give_up(line, *names.VYOS_PROBLEM)
        cause = f"the line that starts with {quoted(first)} is no command, and has no ';' or '{{'"
        self._note(line, cause, "join it to the line before if it was wrapped, or else remove it")

    def _block(self, path: Path, line: int) -> None:
        while self._next.kind != "}":
            if self._next.kind in ("end", "prompt"):
                self._give_up(line, "this block is never closed", "give the whole configuration")
            if self._next.kind in ("\n", ";"):
                self._take()
            else:
                self._statement(path)
        self._take()


def _identity(above: Path, words: Words, is_block: bool) -> Path:
    """The words that name a statement, such as `term web` or `protocol`. A tag applies to these."""
    first, second = str(words[0]), words[1] if len(words) > 1 else []
    if isinstance(second, list) or first[:1].isdigit() or second == "except":
        return (first,)
    in_filter = "term" in above or above[-1:] == ("filter",)
    if in_filter and not is_block and first not in names.ADDRESS_LISTS:
        return (first,)
    return first, second


@lru_cache(256)
def _misspelt(word: str) -> str | None:
    """The keyword that a first word is short for or close to. Such a line would go unread."""
    if word in _READ or word in _IMPLIED or word == "apply-groups-except" or len(word) < 2:
        return None
    lower = word.lower()[:40]
    meant = [each for each in _READ if each.startswith(lower)]
    return next(iter(meant or get_close_matches(lower, _READ, 1, 0.8)), None)
