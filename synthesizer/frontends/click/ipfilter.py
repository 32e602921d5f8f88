"""The expression language of IPFilter and IPClassifier: operators, qualifiers and carry-over."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from chainfold.common import protocol_names
from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.protocol_names import ICMP, TCP, TCP_OR_UDP, UDP
from chainfold.synthesizer.frontends.click import values
from chainfold.synthesizer.frontends.click.filtertests import FIELDS, KINDS, Slice, Test, meaning
from chainfold.synthesizer.frontends.click.values import Addresses
from chainfold.synthesizer.model.expressions import (
    FALSE,
    TRUE,
    All,
    Any,
    Expression,
    Not,
    Operator,
    all_of,
    any_of,
)

MAX_NESTING = 40
_WORD = re.compile(r"&&|\|\||[<>!=]=|\$?[\w.@/:-]+|\S", re.ASCII)
_BRACKETS = re.compile(r"(\w+)(?:([:,])(\w+))?")
_OPERATORS: dict[str, Operator] = {
    "=": "==", "==": "==", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">=",
}  # fmt: skip
_AND, _OR, _DST = ("and", "&&"), ("or", "||"), ("dst", "dest")
_ENDS_TERM = ("", ")", "?", ":", *_OR)


def parse_expression(text: str, place: Place, addresses: Addresses) -> Expression:
    """Parse one rule's expression."""
    if text.strip() in ("", "-", "any", "all"):
        return TRUE
    if not addresses.names:
        with suppress(ChainfoldError):
            return _parse_unnamed(text)
    return _parse(text, place, addresses)


@lru_cache(1 << 15)
def _parse_unnamed(text: str) -> Expression:
    """Parses a rule that uses no names. It is cached, since a controller rereads a list for each change."""
    return _parse(text, Place(""), Addresses({}))


def _parse(text: str, place: Place, addresses: Addresses) -> Expression:
    parser = _Parser(_WORD.findall(text), place, addresses)
    expression = parser.expression(0)
    if parser.peek():
        raise parser.error(f"unexpected {quoted(parser.peek())}", "check the parentheses")
    return expression


class _Parser:
    def __init__(self, words: list[str], place: Place, addresses: Addresses) -> None:
        self._words = words
        self._at = 0
        self._place = place
        self._addresses = addresses
        self._previous = Test()

    def error(self, cause: str, remedy: str) -> ChainfoldError:
        return ChainfoldError(self._place, f"in this filter rule, {cause}", remedy)

    def peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._words[at] if at < len(self._words) else ""

    def _accept(self, *words: str) -> bool:
        if found := self.peek() in words:
            self._at += 1
        return found

    def expression(self, depth: int) -> Expression:
        terms = [self._term(depth)]
        while self._accept(*_OR):
            terms.append(self._term(depth))
        condition = any_of(terms)
        if not self._accept("?"):
            return condition
        chosen = self.expression(depth + 4)  # The condition is used twice, so these cost more.
        if not self._accept(":"):
            raise self.error("'?' has no ':'", "write c ? a : b, with spaces round the colon")
        return Any((All((condition, chosen)), All((Not(condition), self.expression(depth + 1)))))

    def _term(self, depth: int) -> Expression:
        factors = [self._factor(depth)]
        while self._accept(*_AND) or self.peek() not in _ENDS_TERM:
            factors.append(self._factor(depth))
        return all_of(factors)

    def _factor(self, depth: int) -> Expression:
        if depth > MAX_NESTING:
            raise self.error("the expression is nested too deeply", "split it into several rules")
        if self._accept("not", "!"):
            return Not(self._factor(depth + 1))
        if self._accept("("):
            inner = self.expression(depth + 1)
            if not self._accept(")"):
                raise self.error("a '(' is never closed", "add the missing ')'")
            return inner
        if self._accept("true"):
            return TRUE
        return FALSE if self._accept("false") else self._test()

    def _test(self) -> Expression:
        start, test = self._at, Test()
        negated = self._qualifiers(test)
        qualified = self._at > start
        if qualified and not test.kind and self._accept("["):
            test.kind, test.slice = "field", self._brackets(test)
        if self._accept("&"):
            test.mask = self._mask(test)
        if has_operator := self.peek() in _OPERATORS:
            test.operator = _OPERATORS[self.peek()]
            self._at += 1
        if not self._value(test) and (has_operator or not qualified or self._unknown_follows(test)):
            if self.peek() in (*_ENDS_TERM, *_AND):
                raise self.error("a test or a value is missing", "complete the expression")
            remedy = "expected a header field, a number, an address or a known name"
            if self.peek().startswith("$"):
                remedy = "define that variable"
            raise self.error(f"{quoted(self.peek())} is not understood", remedy)
        if not test.kind:
            self._infer_kind(test, Test() if qualified else self._previous)
        self._previous = replace(test)
        if test.kind == "proto" and test.operator == "==" and test.mask is None:
            self._previous.protocol = test.value if test.value_kind else test.protocol
        expression = meaning(test, self.error)
        return Not(expression) if negated else expression

    def _unknown_follows(self, test: Test) -> bool:
        takes_value = test.kind not in ("", "frag", "unfrag", "ect", "ce", "proto")
        takes_value |= test.kind == "proto" and test.protocol is None
        return (takes_value or bool(test.direction)) and self.peek() not in (*_ENDS_TERM, *_AND)

    def _qualifiers(self, test: Test) -> bool:
        """Read qualifiers into `test`, and return whether they negate it."""
        negated = False
        while True:
            word = self.peek()
            if word in KINDS or word in FIELDS:
                if test.kind:
                    raise self.error(
                        f"{quoted(word)} follows another test", "put 'and' between them"
                    )
                test.kind = word if word in KINDS else "field"
                if word in FIELDS:
                    test.slice = FIELDS[word]
                    self._set_protocol(test, test.slice.protocol)
            elif word in protocol_names.PROTOCOLS:
                self._set_protocol(test, protocol_names.PROTOCOLS[word])
            elif word == "src" or word in _DST:
                if test.direction:
                    raise self.error("a test has two directions", "put 'and' between two tests")
                test.direction = "src" if word == "src" else "dst"
                if word == "src" and self.peek(2) in _DST and self.peek(1) in (*_AND, *_OR):
                    test.direction = "and" if self.peek(1) in _AND else "or"
                    self._at += 2
            elif word in ("ip", "ether") and not test.header:
                test.header = word
            elif word in ("not", "!"):
                negated = not negated
            else:
                return negated
            self._at += 1

    def _set_protocol(self, test: Test, protocol: int | None) -> None:
        if protocol is not None:
            if test.protocol not in (None, protocol):
                raise self.error("a test names two protocols", "join two tests with 'or'")
            test.protocol = protocol

    def _brackets(self, test: Test) -> Slice:
        inside = ""
        while self.peek() not in ("]", ""):
            inside += self.peek()
            self._at += 1
        found = _BRACKETS.fullmatch(inside)
        first = values.integer(found[1]) if found else None
        second = values.integer(found[3] or "1") if found else None
        if not self._accept("]") or not found or first is None or second is None:
            raise self.error("a byte offset is malformed", "write [POS], [POS:LEN] or [FIRST,LAST]")
        size = second - first + 1 if found[2] == "," else second
        if size < 1 or first // 4 != (first + size - 1) // 4 or first > 255:
            remedy = "keep it inside one aligned 4-byte word, within the first 256 bytes"
            raise self.error(f"[{inside}] is not a field", remedy)
        return Slice(test.protocol, first, size, 8 * size, 0)

    def _mask(self, test: Test) -> int:
        word = self.peek()
        self._at += 1
        number = values.integer_in(0, values.ALL_ONES)(word)
        test.mask_is_number = number is not None
        for mask in (number, self._addresses.ip(word), self._addresses.mac(word)):
            if mask:
                return mask
        raise self.error(f"{quoted(word)} is not a mask", "give a number or address other than 0")

    def _value(self, test: Test) -> bool:
        word, addresses = self.peek(), self._addresses
        if named := self._named_value(word, test):
            test.value_kind, test.value = named
        elif (number := values.integer(word)) is not None:
            test.value_kind, test.value = "number", number
        elif test.header != "ether" and (address := addresses.ip(word)) is not None:
            test.value_kind, test.value = "host", address
            if self.peek(1) == "mask" and (mask := addresses.ip(self.peek(2))) is not None:
                test.value_kind, test.netmask = "net", mask
                self._at += 2
            elif test.kind == "net" and (prefix := addresses.prefix(word)):
                test.value_kind, (test.value, test.netmask) = "net", prefix
        elif test.header != "ether" and (prefix := addresses.prefix(word)):
            test.value_kind, (test.value, test.netmask) = "net", prefix
        elif test.header != "ip" and (mac := addresses.mac(word)) is not None:
            test.value_kind, test.value = "ether", mac
        else:
            return False
        self._at += 1
        return True

    def _named_value(self, word: str, test: Test) -> tuple[str, int] | None:
        tables = (
            ("proto", protocol_names.PROTOCOLS, True),
            ("port", protocol_names.PORTS, test.protocol in (None, TCP, UDP, TCP_OR_UDP)),
            ("opt", protocol_names.TCP_FLAGS, test.protocol in (None, TCP, TCP_OR_UDP)),
            ("type", protocol_names.ICMP_TYPES, test.protocol in (None, ICMP)),
        )
        known = [(kind, table[word], fits) for kind, table, fits in tables if word in table]
        wanted = "type" if test.slice == FIELDS["type"] else test.kind
        fitting = [(kind, value) for kind, value, fits in known if fits and wanted in ("", kind)]
        if known and len(fitting) != 1:
            hints = " or ".join(f"'{kind} {word}'" for kind, _, _ in known)
            problem = "ambiguous" if fitting else "meaningless here"
            raise self.error(f"{quoted(word)} is {problem}", f"write {hints}")
        return fitting[0] if fitting else None

    def _infer_kind(self, test: Test, previous: Test) -> None:
        """Complete a test that names no kind, from its value and the test before it."""
        test.kind = test.value_kind
        if test.kind == "number":
            if previous.kind not in ("field", "proto", "port"):
                raise self.error(f"{test.value} stands alone", "say what it is, as in 'port 80'")
            test.kind, test.slice = previous.kind, previous.slice
            if test.slice:
                test.protocol = test.slice.protocol
        elif test.kind == "type":
            test.kind, test.slice, test.protocol = "field", FIELDS["type"], ICMP
        elif not test.kind:
            if test.protocol is None:
                raise self.error("a test is incomplete", "add a value, as in 'src 10.0.0.1'")
            test.kind = "proto"
        test.direction = test.direction or previous.direction
        if test.kind == "port" and test.protocol is None:
            test.protocol = previous.protocol
