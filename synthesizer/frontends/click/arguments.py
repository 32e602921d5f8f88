"""Argument lists: variables, commas, quotes and keywords."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.click.lexer import STRING, Text

T = TypeVar("T")

MAX_EXPANSION = 1 << 24
VARIABLE = re.compile(r"\$\w+", re.ASCII)
_REFERENCE = r"\$(?P<bare>\w+)|\$\{(?P<braced>\w+)(?:-(?P<default>[^}]*))?\}"
_REFERENCES = re.compile(_REFERENCE, re.ASCII)
_QUOTES_OR_REFERENCES = re.compile(rf"{STRING}|{_REFERENCE}", re.ASCII | re.DOTALL)
_QUOTES_OR_COMMAS = re.compile(rf"{STRING}|,", re.DOTALL)
_WORDS = re.compile(rf"(?:{STRING}|\S)+", re.DOTALL)
_QUOTED = re.compile(rf"{STRING}|\\<[^>]*>", re.DOTALL)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|<[^>]*>|.)", re.DOTALL)
_NAMED_ESCAPES = dict(zip("abfnrtv\n", [*"\a\b\f\n\r\t\v", ""], strict=True))
_KEYWORD = re.compile(r"[A-Z][A-Z0-9_]*")
_NAME = re.compile(r"[A-Za-z][\w.-]*(?::[a-z0-9]+)?")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def substitute(config: Text, variables: Mapping[str, str]) -> Text:
    """Replace `$name` outside single quotes. Lines stay where they were."""
    added = 0

    def replace(found: re.Match[str]) -> str:
        nonlocal added
        text = found.group()
        if text[0] != "$":
            return text if text[0] == "'" else _REFERENCES.sub(replace, text)
        fallback = text if found["default"] is None else found["default"]
        value = variables.get(found["bare"] or found["braced"], fallback)
        added += len(value)
        if added > MAX_EXPANSION:
            cause = f"variables expand to over {MAX_EXPANSION >> 20} MiB here"
            raise ChainfoldError(config.place, cause, "shorten them")
        return value.replace("\n", " ")

    return Text(_QUOTES_OR_REFERENCES.sub(replace, config.text), config.place)


def split(config: Text) -> list[Text]:
    """Split at commas outside quotes. One empty final argument is ignored."""
    text, line, start = config.text, config.place.line, 0
    commas = [found.start() for found in _QUOTES_OR_COMMAS.finditer(text) if found.group() == ","]
    result = []
    for end in [*commas, len(text)]:
        piece = text[start:end]
        blank = len(piece) - len(piece.lstrip())
        place = Place(config.place.file, line + piece.count("\n", 0, blank))
        result.append(Text(piece.strip(), place))
        line += piece.count("\n")
        start = end + 1
    return result if result[-1].text else result[:-1]


def first_word(text: str) -> tuple[str, str]:
    word, rest = [*text.split(None, 1), "", ""][:2]
    return word, rest


def words(text: str) -> list[str]:
    return [unquote(word) for word in _WORDS.findall(text)]


def unquote(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        code = found[1]
        if code[0] == "<":
            return "".join(chr(int(pair, 16)) for pair in re.findall("[0-9a-fA-F]{2}", code))
        if code[0] == "x" and len(code) > 1:
            return chr(int(code[1:], 16))
        return chr(int(code, 8)) if code[0] in "01234567" else _NAMED_ESCAPES.get(code, code)

    def piece(found: re.Match[str]) -> str:
        text = found.group()
        if text[0] == "'":
            return text[1:-1]
        return _ESCAPE.sub(escape, text[1:-1] if text[0] == '"' else text)

    return _QUOTED.sub(piece, text)


def convert(text: str, place: Place, reader: Callable[[str], T | None], wanted: str) -> T:
    """Read `text` with `reader`, or say that it should have been `wanted`."""
    value = reader(text)
    if value is None:
        remedy = "define that variable" if text.startswith("$") else "correct it"
        if _NAME.fullmatch(text) and re.search(r"\b(?:an|MAC) address|a prefix", wanted):
            remedy = (
                "correct it, or define the name with AddressInfo, since the host is not asked for "
                "a device's addresses"
            )
        raise ChainfoldError(place, f"{quoted(text)} is not {wanted}", remedy)
    return value


def take_keywords(given: list[Text], known: Collection[str]) -> tuple[list[Text], dict[str, Text]]:
    """Separate the `known` keywords, of which the last occurrence wins, from the rest."""
    rest, found = [], {}
    for argument in given:
        keyword, value = first_word(argument.text)
        if keyword in known and value:
            found[keyword] = Text(value, argument.place)
        else:
            rest.append(argument)
    return rest, found


class Keywords:
    """An element's arguments by name. `positional` ones may also be given by keyword."""

    def __init__(
        self, kind: str, place: Place, given: list[Text], positional: str = "", others: str = ""
    ) -> None:
        names, known = positional.split(), (positional + " " + others).split()
        rest, self._found = take_keywords(given, known)
        self._kind, self._place = kind, place
        for index, argument in enumerate(rest):
            word, value = first_word(argument.text)
            if index >= len(names) or (value and _KEYWORD.fullmatch(word)):
                remedy = f"it takes {', '.join(known)}" if known else "it takes no arguments"
                cause = f"{kind} does not take {quoted(argument.text)}"
                raise ChainfoldError(argument.place, cause, remedy)
            if argument.text:
                self._found.setdefault(names[index], argument)

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def get(
        self, name: str, reader: Callable[[str], T | None], wanted: str, default: T | None = None
    ) -> T:
        """Read one argument. Without a default it is mandatory."""
        if name in self._found:
            text, place = self._found[name]
            return convert(
                unquote(text), place, reader, f"{wanted}, as {self._kind}'s {name} must be"
            )
        if default is None:
            raise ChainfoldError(self._place, f"{self._kind} lacks its {name}", f"give {wanted}")
        return default

    def flag(self, name: str, default: bool) -> bool:
        return self.get(name, _BOOLEANS.get, "true or false", default)
