"""`define`, and the variables that it makes."""

from collections import ChainMap
from typing import TypeAlias

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Row
from chainfold.synthesizer.frontends.acl.nftables.tokens import MAX_NESTING, Cursor, Token

MAX_TOKENS = 2_000_000  # That all uses of variables stand for.

Scope: TypeAlias = ChainMap[str, Row]


class Variables:
    def __init__(self) -> None:
        self._spent = 0

    def define(self, words: Cursor, scope: Scope) -> None:
        verb, name = words.word("a command"), words.word("a variable's name")
        if verb == "undefine":
            for level in scope.maps:
                level.pop(name, None)
            return
        words.expect("=")
        if verb == "define" and name in scope.maps[0]:
            raise words.error(f"{quoted(name)} is defined already", "write 'redefine'")
        if not words:
            words.take("a value")
        scope[name] = self.replaced(words.rest(), scope, words.place, True)

    def replaced(self, row: Row, scope: Scope, place: Place, is_deep: bool) -> Row:
        """`row` with each variable's value in its place. Inside braces too, if `is_deep`."""
        found: list[Token] = []
        for token in row:
            if token.kind == "word" and token.text[0] == "$":
                if token.text[1:] not in scope:
                    cause = f"the variable {quoted(token.text)} is not defined by this line"
                    raise ChainfoldError(place, cause, "add a 'define' for it")
                self._count(scope[token.text[1:]], place, 0)
                found += scope[token.text[1:]]
            elif token.inside and is_deep:
                found.append(token._replace(inside=self.replaced(token.inside, scope, place, True)))
            else:
                found.append(token)
        return found

    def _count(self, row: Row, place: Place, depth: int) -> None:
        self._spent += len(row)
        if self._spent > MAX_TOKENS or depth > MAX_NESTING:
            cause = f"the variables stand for over {MAX_TOKENS:,} words, or nest too deeply"
            raise ChainfoldError(place._replace(line=0), cause, "use named sets")
        for token in row:
            if token.inside:
                self._count(token.inside, place, depth + 1)
