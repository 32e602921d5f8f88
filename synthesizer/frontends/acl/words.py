"""Lines with their places, and a cursor over one line's words."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted

MAX_LINE = 10_000  # Characters in a line that is read as a rule.
FULL = 0xFFFFFFFF

_NUMBER = re.compile(r"0|[1-9][0-9]{0,9}|0[xX][0-9a-fA-F]{1,8}")
_OCTETS = {str(number): number for number in range(256)}
_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
# As in "admin@fw:~$ iptables-save", "[root@fw ~]# ", "fw:~# ", "/ # " and "$ ".
_SHELL_PROMPT = re.compile(
    r"\s*(?:\[?[\w.-]+@[^#$%]{0,200}[#$%]|\w[\w.:~/-]{0,200}[#$]|[/~] #|\$)(?:\s|$)"
)


class Line(NamedTuple):
    text: str
    place: Place


def plain_text(text: str) -> str:
    """The text without a terminal's colour codes, byte order marks and carriage returns."""
    return _ESCAPE.sub("", text).replace("\ufeff", "").replace("\r\n", "\n")


def numbered_lines(text: str, first: Place) -> Iterator[Line]:
    """The lines that are not blank."""
    for number, line in enumerate(text.split("\n"), first.line or 1):
        if line := line.rstrip():
            yield Line(line, Place(first.file, number))


def after_shell_prompt(text: str) -> str | None:
    """What was typed, if the line starts with a prompt."""
    prompt = _SHELL_PROMPT.match(text)
    return text[prompt.end() :] if prompt else None


def as_number(word: str) -> int | None:
    return int(word, 0) if _NUMBER.fullmatch(word) else None


def as_address(word: str) -> int | None:
    """Reads a dotted address with no leading zeros, several times as fast as `ipaddress` does."""
    try:
        a, b, c, d = word.split(".", 4)
        return _OCTETS[a] << 24 | _OCTETS[b] << 16 | _OCTETS[c] << 8 | _OCTETS[d]
    except (KeyError, ValueError):
        return None


def is_netmask(mask: int) -> bool:
    """Whether its ones all come before its zeros."""
    return not (FULL ^ mask) & ((FULL ^ mask) + 1)


def listed(names: Iterable[str], most: int = 12) -> str:
    """Lists the names for a message, at most `most` of them."""
    every = list(names)
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(name[:60] for name in every[:most]) + more


class Words:
    """A cursor over one line's words. Every error that it raises names the line."""

    def __init__(self, words: Sequence[str], place: Place) -> None:
        self.place = place
        self._left = list(reversed(words))
        if sum(map(len, words)) > MAX_LINE:
            raise self.error(f"the line has over {MAX_LINE:,} characters", "write one rule a line")

    def __bool__(self) -> bool:
        return bool(self._left)

    def error(self, cause: str, remedy: str) -> ChainfoldError:
        return ChainfoldError(self.place, cause, remedy)

    def peek(self) -> str:
        """The next word in lower case, or "" at the end."""
        return self._left[-1].lower() if self._left else ""

    def second(self) -> str:
        """The word after the next, as it is written, or "" if there is none."""
        return self._left[-2] if len(self._left) > 1 else ""

    def rest(self) -> tuple[str, ...]:
        """The words that have not been taken."""
        return tuple(reversed(self._left))

    def take(self, what: str) -> str:
        if not self._left:
            raise self.error(f"the line ends where {what} should be", "complete it")
        return self._left.pop()

    def accept(self, *keywords: str) -> str:
        """Take the next word and return it in lower case if it is one of these. Otherwise ""."""
        return self._left.pop().lower() if self.peek() in keywords else ""

    def finish(self) -> None:
        if self._left:
            raise self.error(f"{quoted(self._left[-1])} is not expected here", "correct the line")

    def number(
        self, what: str, most: int, names: Mapping[str, int] | None = None, word: str | None = None
    ) -> int:
        """`word`, or else the next word, as a number or one of `names`."""
        word = self.take(what) if word is None else word
        value = (names or {}).get(word.lower(), as_number(word))
        if value is None or value > most:
            remedy = f"write a number from 0 to {most}" + (", or a known name" if names else "")
            raise self.error(f"{quoted(word)} is not {what}", remedy)
        return value

    def address(self, what: str = "an IPv4 address", word: str | None = None) -> int:
        word = self.take(what) if word is None else word
        if (value := as_address(word)) is None:
            remedy = "write four numbers from 0 to 255, with dots and no leading zeros"
            raise self.error(f"{quoted(word)} is not {what}", remedy)
        return value

    def prefix(self, word: str) -> tuple[int, int]:
        """The address and mask of "A", "A/LENGTH" or "A/MASK"."""
        address, slash, length = word.partition("/")
        value = self.address(word=address)
        if "." in length:
            return value, self.address("a netmask", length)
        bits = self.number("a prefix length", 32, word=length) if slash else 32
        return value, FULL ^ FULL >> bits

    def network(self, word: str) -> tuple[int, int]:
        """Like `prefix`, but refuses a dotted mask that could be mistaken for a wildcard."""
        address, mask = self.prefix(word)
        if "." in word.partition("/")[2] and (not is_netmask(mask) or (address and not mask)):
            cause = f"the mask of {quoted(word)} looks like a wildcard, but a netmask belongs here"
            raise self.error(cause, "write it as A/LENGTH")
        return address, mask

    def ordered(self, low: int, high: int) -> tuple[int, int]:
        if low > high:
            raise self.error("a range ends below its start", "put the lower value first")
        return low, high
