"""Parses Click source into bodies of declarations and connections, compounds unexpanded."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.files import identity, read_text
from chainfold.synthesizer.frontends.click import arguments
from chainfold.synthesizer.frontends.click.lexer import Lexer, Text, Token

MAX_NESTING = 50
MAX_PORT = 4095
_AND_SO_ON = -1  # Ends a port list such as [1,], which `=>` continues as far as it needs.


class Port(NamedTuple):
    element: str
    number: int


class Connection(NamedTuple):
    source: Port
    target: Port
    place: Place


class Formal(NamedTuple):
    keyword: str  # Empty for a positional argument.
    variable: str


@dataclass
class Body:
    """A file, or one overload of a compound. `depth` counts the scopes around it."""

    depth: int
    formals: list[Formal] = field(default_factory=list)
    defines: dict[str, Text] = field(default_factory=dict)
    declarations: dict[str, Declaration] = field(default_factory=dict)
    connections: list[Connection] = field(default_factory=list)


@dataclass(frozen=True)
class Compound:
    overloads: tuple[Body, ...]
    fallback: Compound | str | None


class Declaration(NamedTuple):
    kind: Compound | str | None  # None is a junction, which joins input n to output n.
    config: Text
    place: Place


@dataclass
class _Mention:
    """One element in a connection. A port list of None was left out."""

    entry: str
    exit: str
    inputs: list[int] | None
    outputs: list[int] | None
    place: Place


def parse(text: str, file: str) -> Body:
    """Parse one file, with the libraries that it requires."""
    body = Body(depth=0)
    _Parser(Lexer(text, file), body, ChainMap(), {identity(Path(file))}, 0).statements("end")
    return body


@dataclass
class _Parser:
    lexer: Lexer
    body: Body
    classes: ChainMap[str, Compound | str]
    libraries: set[Path]
    nesting: int
    ends: tuple[str, str] | None = None  # What `input` and `output` name here.

    def statements(self, *closers: str) -> None:
        lexer = self.lexer
        if self.nesting > MAX_NESTING:
            cause = f"nested more than {MAX_NESTING} deep"
            raise ChainfoldError(lexer.token.place, cause, "flatten the configuration")
        while lexer.token.kind not in closers:
            if lexer.token.kind == "end":
                raise lexer.unexpected(f"'{closers[0]}'")
            if lexer.accept(";"):
                continue
            if lexer.token.text == "elementclass":
                lexer.take()
                name = lexer.expect("word", "a class name").text
                self.classes[name] = self._class(name)
            elif lexer.token.text in ("define", "require", "provide"):
                self._directive(lexer.take())
            else:
                self._connection()

    def _directive(self, token: Token) -> None:
        if self.lexer.token.kind != "(":
            raise self.lexer.unexpected("'('")
        for argument in arguments.split(self.lexer.arguments()):
            name, value = arguments.first_word(argument.text)
            if token.text == "define" and name:
                self._define(name, value, argument.place)
            elif token.text == "require" and name == "library":
                self._include(arguments.unquote(value), argument.place)

    def _define(self, name: str, value: str, place: Place) -> None:
        if not arguments.VARIABLE.fullmatch(name):
            raise ChainfoldError(
                place, f"{quoted(name)} is no variable", "write define($name value)"
            )
        if name[1:] in self.body.defines or any(f.variable == name[1:] for f in self.body.formals):
            raise ChainfoldError(place, f"{name} is defined twice", "remove one definition")
        self.body.defines[name[1:]] = Text(value, place)

    def _include(self, name: str, place: Place) -> None:
        if self.ends:
            raise ChainfoldError(place, "a library is required inside a compound", "move it out")
        path = Path(place.file).parent / name
        text = read_text(path, place)
        if (known := identity(path)) not in self.libraries:
            self.libraries.add(known)
            lexer = Lexer(text, str(path))
            library = _Parser(lexer, self.body, self.classes, self.libraries, self.nesting + 1)
            library.statements("end")

    def _class(self, name: str | None = None) -> Compound | str:
        lexer = self.lexer
        if not lexer.accept("{"):
            word = lexer.expect("word", "an element class").text
            return self.classes.get(word, word)
        overloads, fallback = [], None
        while True:
            if name and lexer.accept("..."):
                fallback = self.classes.get(name, name)
                break
            body = Body(self.body.depth + 1, self._formals())
            scope = self.classes.new_child()
            ends = ("input", "output")
            _Parser(lexer, body, scope, self.libraries, self.nesting + 1, ends).statements(
                "}", "||"
            )
            overloads.append(body)
            if not lexer.accept("||"):
                break
        lexer.expect("}", "'}'")
        return Compound(tuple(overloads), fallback)

    def _formals(self) -> list[Formal]:
        lexer = self.lexer
        formals = []
        while lexer.token.kind == "variable" or lexer.variable_follows():
            keyword = lexer.take().text if lexer.token.kind == "word" else ""
            formals.append(Formal(keyword, lexer.take().text[1:]))
            if not lexer.accept(","):
                lexer.expect("|", "',' or '|' after a compound's argument")
                break
        else:
            lexer.accept("|")
        return formals

    def _connection(self) -> None:
        left = self._mentions(first=True)
        while self.lexer.token.kind in ("->", "=>"):
            arrow = self.lexer.take()
            right = self._mentions(first=False)
            self._join(left, right, arrow)
            left = right

    def _mentions(self, first: bool) -> list[_Mention]:
        lexer = self.lexer
        mentions: list[_Mention] = []
        undeclared: list[tuple[Token, _Mention]] = []  # Bare names: `a, b :: C` may declare them.
        while True:
            place, inputs = lexer.token.place, self._ports()
            if lexer.token.kind not in ("word", "{", "("):
                return [*mentions, self._implied_end(first, inputs, place)]
            mention = _Mention("", "", inputs, None, place)
            declared = self._element(mention, undeclared)
            mention.outputs = self._ports()
            mentions.append(mention)
            if declared and first and lexer.token.kind not in ("->", "=>"):
                for name, earlier in undeclared:
                    self._declare(name.text, declared._replace(place=name.place), earlier)
                undeclared.clear()
            if not lexer.accept(","):
                break
        for name, mention in undeclared:
            kind = self.classes.get(name.text, name.text)
            self._declare(None, Declaration(kind, Text("", name.place), name.place), mention)
        return mentions

    def _implied_end(self, first: bool, ports: list[int] | None, place: Place) -> _Mention:
        """Inside a compound or a group, a missing element is `input` or `output`."""
        follows = ("->", "=>") if first else (";", ")", "}", "||")
        if not self.ends or self.lexer.token.kind not in follows:
            raise self.lexer.unexpected("an element")
        return _Mention(self.ends[1], self.ends[0], ports, ports, place)

    def _element(
        self, mention: _Mention, undeclared: list[tuple[Token, _Mention]]
    ) -> Declaration | None:
        """Read one element into `mention`. Return its declaration if it is `name :: Class`."""
        lexer, token = self.lexer, self.lexer.token
        if lexer.accept("("):
            self._group(mention)
        elif token.kind == "{":
            self._declare(None, Declaration(self._class(), lexer.arguments(), token.place), mention)
        else:
            lexer.take()
            if lexer.accept("::"):
                declaration = Declaration(self._class(), lexer.arguments(), token.place)
                self._declare(token.text, declaration, mention)
                return declaration
            if self.ends and token.text in ("input", "output"):
                mention.entry = mention.exit = self.ends[0 if token.text == "input" else 1]
            elif token.text in self.body.declarations:
                mention.entry = mention.exit = token.text
            elif lexer.token.kind == "(":
                kind = self.classes.get(token.text, token.text)
                self._declare(None, Declaration(kind, lexer.arguments(), token.place), mention)
            else:
                undeclared.append((token, mention))
        return None

    def _group(self, mention: _Mention) -> None:
        junction = Declaration(None, Text("", mention.place), mention.place)
        self._declare(None, junction, mention)
        entry = mention.entry
        self._declare(None, junction, mention)
        mention.entry = entry
        ends = (entry, mention.exit)
        inner = _Parser(self.lexer, self.body, self.classes, self.libraries, self.nesting + 1, ends)
        inner.statements(")")
        self.lexer.take()

    def _declare(self, name: str | None, declaration: Declaration, mention: _Mention) -> None:
        known = self.body.declarations
        if name is None:
            kind = declaration.kind
            name = f"{kind if isinstance(kind, str) else ''}@{len(known) + 1}"
            while name in known:
                name += "@"
        elif name in known:
            cause = f"'{name}' is already declared on line {known[name].place.line}"
            raise ChainfoldError(declaration.place, cause, "rename one of the two")
        elif any(part.isdigit() for part in name.split("/")) or name in (self.ends or ()):
            raise ChainfoldError(declaration.place, f"'{name}' cannot name an element", "rename it")
        known[name] = declaration
        mention.entry = mention.exit = name

    def _ports(self) -> list[int] | None:
        lexer = self.lexer
        if not lexer.accept("["):
            return None
        ports: list[int] = []
        while not lexer.accept("]"):
            low = self._port()
            ports += range(low, (self._port() if lexer.accept("-") else low) + 1)
            if lexer.token.kind != "]":
                lexer.expect(",", "']'")
                if lexer.token.kind == "]":
                    ports.append(_AND_SO_ON)
        return ports or None

    def _port(self) -> int:
        text = self.lexer.token.text
        if not (text.isdigit() and len(text) < 6 and int(text) <= MAX_PORT):
            raise self.lexer.unexpected(f"a port number up to {MAX_PORT}")
        return int(self.lexer.take().text)

    def _join(self, left: list[_Mention], right: list[_Mention], arrow: Token) -> None:
        sources = [Port(m.exit, n) for m in left for n in m.outputs or [0] if n != _AND_SO_ON]
        targets = [Port(m.entry, n) for m in right for n in m.inputs or [0] if n != _AND_SO_ON]
        if arrow.kind == "->":
            pairs = [(source, target) for source in sources for target in targets]
        else:
            open_left = _is_open([m.outputs for m in left])
            open_right = _is_open([m.inputs for m in right])
            count = max(len(sources), len(targets))
            if open_left and open_right:
                count = max(count, self._group_width(left[0].exit, right[0].entry))
            for ports, is_open in ((sources, open_left), (targets, open_right)):
                while is_open and len(ports) < count:
                    ports.append(Port(ports[-1].element, ports[-1].number + 1))
            if len(sources) != len(targets):
                cause = f"'=>' pairs {len(sources)} outputs with {len(targets)} inputs"
                raise ChainfoldError(arrow.place, cause, "give both sides the same number")
            pairs = list(zip(sources, targets, strict=True))
        self.body.connections += [Connection(s, t, arrow.place) for s, t in pairs]

    def _group_width(self, source: str, target: str) -> int:
        """How many ports `source => target` joins: all of a group's, otherwise one."""
        groups = {name for name, known in self.body.declarations.items() if known.kind is None}
        used = [c.target for c in self.body.connections if c.target.element == source]
        used += [c.source for c in self.body.connections if c.source.element == target]
        return 1 + max((port.number for port in used if port.element in groups), default=0)


def _is_open(port_lists: list[list[int] | None]) -> bool:
    return port_lists == [None] or _AND_SO_ON in (port_lists[-1] or ())
