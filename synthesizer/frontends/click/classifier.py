"""The pattern language of Classifier: `[!]OFFSET/HEX[%MASK]` clauses, all of which must hold."""

import re

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.model.expressions import TRUE, Compare, Expression, Not, all_of

MAX_OFFSET = 1500
_CLAUSE = re.compile(r"(!?)\s*([0-9]{1,9})/([0-9a-fA-F?]+)(?:%([0-9a-fA-F]+))?(?:\s+|$|(?=!))")


def parse_pattern(text: str, place: Place) -> Expression:
    if text == "-":
        return TRUE
    clauses: list[Expression] = []
    at = 0
    while at < len(text):
        found = _CLAUSE.match(text, at)
        if not found:
            remedy = "write clauses such as 12/0800 or !14/40%f0"
            raise ChainfoldError(place, f"{quoted(text[at:])} is not a Classifier pattern", remedy)
        negated, offset, digits, mask_digits = found.groups()
        if len(digits) % 2 or len(mask_digits or digits) != len(digits):
            remedy = "give whole bytes, and a mask as long as its value"
            raise ChainfoldError(
                place, f"{quoted(found.group())} has a wrong number of digits", remedy
            )
        size = len(digits) // 2
        if int(offset) + size > MAX_OFFSET:
            cause = f"{quoted(found.group())} reads past byte {MAX_OFFSET}"
            raise ChainfoldError(place, cause, "classify on headers")
        mask = int("".join("0" if digit == "?" else "f" for digit in digits), 16)
        if mask_digits:
            mask &= int(mask_digits, 16)
        value = int(digits.replace("?", "0"), 16) & mask
        clause = Compare("data", int(offset), size, mask, "==", value) if mask else TRUE
        clauses.append(Not(clause) if negated else clause)
        at = found.end()
    return all_of(clauses)
