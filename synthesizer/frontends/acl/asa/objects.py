"""An ASA's objects and object groups, each read when an entry first names it."""

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.acl.asa import terms
from chainfold.synthesizer.frontends.acl.asa.config import Block, Configuration
from chainfold.synthesizer.frontends.acl.cisco.nesting import Nesting
from chainfold.synthesizer.frontends.acl.regions import Choice, check_size
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Match

# The word that starts a member, in each kind of group.
_MEMBER = {
    "network": "network-object",
    "service": "service-object",
    "port": "port-object",
    "protocol": "protocol-object",
    "icmp-type": "icmp-object",
}


class Objects:
    def __init__(self, found: Configuration) -> None:
        self._found, self._nesting = found, Nesting()

    def kind_of_group(self, name: str) -> str | None:
        block = self._found.objects.get(("object-group", name))
        return block.kind if block else None

    def named(self, words: Words, what: str, kinds: tuple[str, ...], field: Field) -> Choice:
        """The "object" or "object-group" that the next word names, as a test of `field`."""
        name = words.take(f"the name of an {what}")
        if (block := self._found.objects.get((what, name))) is None:
            remedy = "add its definition to this file, or give the output of 'show access-list'"
            raise words.error(f"there is no {what} {quoted(name)}", remedy)
        if block.kind not in kinds:
            cause = f"{what} {quoted(name)} is of the kind '{block.kind}'"
            raise words.error(cause, f"name one of the kind '{kinds[0]}' here")
        key = what, name, field
        return self._nesting.expand(words, name, key, lambda: self._read(what, block, field))

    def _read(self, what: str, block: Block, field: Field) -> Choice:
        problems = block.problems()
        members: dict[tuple[Match, ...], None] = {}
        count = 0
        for command in block.commands:
            words = Words(command.words, command.place)
            removes = words.accept("no")
            if words.accept("description", "nat"):
                continue
            member: tuple[Match, ...] = ()
            with problems.noting():
                read = self._value if what == "object" else self._member
                member = tuple(read(words, block.kind, field))
                words.finish()
            count += len(member)
            check_size(count, command.place)
            self._nesting.count(words, len(member))
            if removes:
                members.pop(member, None)
            elif what == "object":  # It has one value, which a later line replaces.
                members = {member: None}
            else:
                members[member] = None
        problems.check()
        if not members:
            cause = f"{what} {quoted(block.name)} is empty, so an ASA would refuse an entry with it"
            raise ChainfoldError(block.place, cause, "fill it, or remove the lines that name it")
        return list(dict.fromkeys(match for member in members for match in member))

    def _value(self, words: Words, kind: str, field: Field) -> Choice:
        if kind == "service" and words.accept("service"):
            return terms.service(words)
        if kind == "network" and (
            words.accept("subnet") or words.peek() in ("host", "range", "fqdn")
        ):
            return terms.network(words, field, self._found.names)
        remedy = "write 'service'" if kind == "service" else "write 'host', 'subnet' or 'range'"
        raise words.error(f"{quoted(words.peek())} does not give an object its value", remedy)

    def _member(self, words: Words, kind: str, field: Field) -> Choice:
        if words.accept("group-object"):
            return self.named(words, "object-group", (kind,), field)
        if not words.accept(_MEMBER[kind]):
            cause = f"{quoted(words.peek())} does not start a member of this group"
            raise words.error(cause, f"write '{_MEMBER[kind]}' or 'group-object'")
        if kind in ("network", "service") and words.accept("object"):
            return self.named(words, "object", (kind,), field)
        match kind:
            case "network":
                return terms.network(words, field, self._found.names)
            case "service":
                return terms.service(words)
            case "port":
                return terms.ports(words, field)
            case "protocol":
                return terms.protocols(words)
        return terms.icmp(words)
