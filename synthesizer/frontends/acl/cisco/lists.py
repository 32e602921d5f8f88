"""Carries out the commands that build one ACL, as the router would, and so puts its entries in order."""

import re
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.memo import remembered
from chainfold.synthesizer.frontends.acl.cisco import entries as cisco_entries
from chainfold.synthesizer.frontends.acl.cisco.config import Block, action_of
from chainfold.synthesizer.frontends.acl.cisco.entries import Divert
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command
from chainfold.synthesizer.frontends.acl.regions import LATER, MAX_RULES, Choice, check_size, size
from chainfold.synthesizer.frontends.acl.stages import Evaluate, Reflect
from chainfold.synthesizer.frontends.acl.words import Words

MAX_SEQUENCE = 2**32 - 1
MAX_EDIT_WORK = 5_000_000  # Entries gone over for `no` and `resequence` commands.

# Its words alone do not say what it matches.
_NAMES_MORE = re.compile(r"group|\bset\b|time-range|nexthop", re.IGNORECASE)


class Entry(NamedTuple):
    does: bool | Reflect | Evaluate | Divert  # True permits, and False denies.
    choices: list[Choice]
    place: Place

    @property
    def is_for_fragments(self) -> bool:
        return [(LATER,)] in self.choices


class AccessList:
    def __init__(self, block: Block, context: cisco_entries.Context) -> None:
        self._block, self._context = block, context
        self._entries: dict[int, Entry | None] = {}  # None is a remark that has taken a number.
        self._last = self._size = self._edits = 0
        self._by_words = remembered((Entry, block.kind, context.reflexive_timeout), self._entry_of)
        self._words = Words((), block.place)  # The command that is being carried out.
        self._other_fragments: Entry | None = None  # What NX-OS's `fragments` setting stands for.
        # Whether a permit that tests ports admits later fragments. EOS can turn that off.
        self.has_fragment_rules = True
        self._read()

    @property
    def entries(self) -> list[Entry]:
        entries = [kept for number in sorted(self._entries) if (kept := self._entries[number])]
        if not self._other_fragments:
            return entries
        explicit = [entry for entry in entries if entry.is_for_fragments]
        others = [entry for entry in entries if not entry.is_for_fragments]
        return [*explicit, self._other_fragments, *others]

    def _read(self) -> None:
        problems = self._block.problems()
        for command in self._block.commands:
            try:
                self._command(command)
            except ChainfoldError as error:
                problems.add(error)
            if self._size > MAX_RULES or self._edits > MAX_EDIT_WORK:
                with problems.noting():
                    self._check_limits(command.place)
                break
        problems.check()
        if not any(self._entries.values()):
            cause = f"ACL {quoted(self._block.name)} has no entries"
            remedy = "add 'permit ip any any' if all should pass"
            raise ChainfoldError(self._block.place, cause, remedy)

    def _check_limits(self, place: Place) -> None:
        check_size(self._size, place)
        if self._edits > MAX_EDIT_WORK:
            cause = "the ACL is edited too often for its length"
            raise ChainfoldError(place, cause, "give the output of 'show running-config' instead")

    def _command(self, command: Command) -> None:
        words = self._words = Words(command.words, command.place)
        removes = words.accept("no")
        number = words.number("a sequence number", MAX_SEQUENCE) if words.peek().isdigit() else None
        if words.accept("statistics", "counters", "description"):
            pass
        elif setting := words.accept("fragments", "fragment-rules", "ignore"):
            self._setting(setting, words, bool(removes))
        elif words.accept("remark"):
            if self._block.kind in ("xr", "nxos") and not removes:
                self._remark(self._last + 10 if number is None else number)
        elif removes and number is not None:
            self._entries.pop(number, None)
            if number == self._last:
                self._replace(self._entries)
        elif words.accept("resequence"):
            start, step = (words.number("a step", MAX_SEQUENCE) if words else 10 for _ in range(2))
            kept = [self._entries[old] for old in sorted(self._entries)]
            self._replace({start + n * (step or 1): entry for n, entry in enumerate(kept)})
        elif removes:
            gone = self._entry(command)[:2]
            self._replace({n: e for n, e in self._entries.items() if not e or e[:2] != gone})
        else:
            self._add(self._last + 10 if number is None else number, self._entry(command))

    def _setting(self, setting: str, words: Words, removes: bool) -> None:
        if setting == "fragment-rules":
            self.has_fragment_rules = not removes
        elif setting == "ignore":  # It has the list judge multicast too, as a firewall always does.
            words.accept("routable")
        elif (verdict := words.accept("permit-all", "deny-all")) or removes:
            entry = Entry(verdict == "permit-all", [[(LATER,)]], words.place)
            self._other_fragments = None if removes else entry
        else:
            cause = "'fragments' by itself is neither an entry nor a setting"
            raise words.error(cause, "join it to the line above, or add 'deny-all' or 'permit-all'")
        words.finish()

    def _replace(self, entries: dict[int, Entry | None]) -> None:
        self._edits += len(self._entries)
        self._entries, self._last = entries, max(entries, default=0)

    def _remark(self, number: int) -> None:
        if self._block.kind == "xr" or number not in self._entries:
            self._entries[number] = None
        self._last = max(self._last, number)

    def _add(self, number: int, entry: Entry) -> None:
        other = self._entries.get(number)
        if other and self._block.kind != "xr" and other[:2] != entry[:2]:
            cause = f"sequence number {number} is taken by line {other.place.line}"
            raise ChainfoldError(entry.place, cause, f"renumber it, or put 'no {number}' first")
        self._entries[number], self._last = entry, max(self._last, number)

    def _entry(self, command: Command) -> Entry:
        if _NAMES_MORE.search(" ".join(command.words)):
            entry = self._entry_of(command.words)
        else:
            entry = self._by_words(command.words)._replace(place=command.place)
        self._size += max(size(entry.choices), 1)
        return entry

    def _entry_of(self, _: tuple[str, ...]) -> Entry:
        """It reads from the open cursor, so that an error names its line."""
        words = self._words
        cisco_entries.refuse_unsupported(words)
        if words.accept("evaluate"):
            evaluate = Evaluate(words.take("the name of a reflexive list"))
            words.finish()
            return Entry(evaluate, [], words.place)
        word = words.take("'permit' or 'deny'")
        if (action := action_of(word)) is None:
            cause = f"{quoted(word)} does not start an ACL entry"
            raise words.error(cause, "write permit, deny or remark")
        choices, then = cisco_entries.entry(words, self._block.kind, self._context)
        if isinstance(then, Reflect) and action == "deny":
            raise words.error("a packet that is denied has no replies", "remove 'reflect'")
        return Entry(action == "permit" and (then or True), choices, words.place)
