"""Object groups of networks, services and ports, each read when an entry first names it."""

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.cisco import terms
from chainfold.synthesizer.frontends.acl.cisco.config import Block, Kind, by_name
from chainfold.synthesizer.frontends.acl.cisco.nesting import Nesting
from chainfold.synthesizer.frontends.acl.regions import Choice, check_size, combine, within
from chainfold.synthesizer.frontends.acl.words import Words, is_netmask
from chainfold.synthesizer.model.fields import DPORT, ICMP, SPORT, TCP, UDP, Field
from chainfold.synthesizer.model.match import Match, equal, masked


class Groups:
    def __init__(
        self, blocks: dict[tuple[Kind, str], Block], wildcards: bool, sets: tuple[str, ...] = ()
    ) -> None:
        """The masks in an address group are `wildcards` on NX-OS, and netmasks on IOS."""
        self.sets = sets  # The chain's address sets, which an entry names as it does a group.
        self._wildcards = wildcards
        self._blocks: dict[Kind, dict[str, Block]] = {}
        for (kind, name), block in blocks.items():
            self._blocks.setdefault(kind, {})[name] = block
        self._nesting = Nesting()

    def named(self, words: Words, kind: Kind, field: Field) -> Choice:
        """The group that the next word names, as a test of `field`."""
        name = words.take("the name of an object group")
        if (block := by_name(name, self._blocks.get(kind, {}))) is None:
            cause = f"there is no {kind} object group {quoted(name)}"
            raise words.error(cause, "add its definition to this file")
        key = kind, block.name, field
        if not (
            members := self._nesting.expand(words, name, key, lambda: self._read(block, field))
        ):
            cause = f"object group {quoted(name)} is empty, and routers differ on what that matches"
            raise words.error(cause, "give it a member, or remove this line")
        return members

    def _read(self, block: Block, field: Field) -> Choice:
        problems = block.problems()
        members: dict[tuple[Match, ...], None] = {}
        numbered: dict[str, tuple[Match, ...]] = {}  # NX-OS gives members sequence numbers.
        count = 0
        for command in block.commands:
            words = Words(command.words, command.place)
            removes = words.accept("no")
            if words.accept("description"):
                continue
            has_number = block.kind != "service" and words.peek().isdigit()
            number = words.take("a number") if has_number and len(command.words) > 1 else ""
            member: tuple[Match, ...] = ()
            with problems.noting():
                if removes and number and not words:
                    if number not in numbered:
                        cause = f"no member above has the number {quoted(number)}"
                        raise words.error(cause, "give the output of 'show running-config' instead")
                    member = numbered.pop(number)
                else:
                    member = tuple(self._member(words, block.kind, field))
                    words.finish()
            count += len(member)
            check_size(count, command.place)
            self._nesting.count(words, len(member))
            if removes:
                members.pop(member, None)
            else:
                members[member], numbered[number] = None, member
        problems.check()
        return list(dict.fromkeys(match for member in members for match in member))

    def _member(self, words: Words, kind: Kind, field: Field) -> Choice:
        if words.accept("group-object", "object-group"):
            return self.named(words, kind, field)
        if kind == "network":
            return _network(words, field, self._wildcards)
        return terms.ports(words, field) if kind == "port" else _service(words)


def _network(words: Words, field: Field, wildcards: bool) -> Choice:
    if words.accept("any"):
        return [()]
    if words.accept("host", "host-info"):
        return [(equal(field, words.address()),)]
    if words.accept("range"):
        return within(field, [words.ordered(words.address(), words.address())])
    text = words.take("a network")
    if wildcards and words and "/" not in text + words.peek():
        address = words.address(word=text)
        return [(masked(field, address, terms.wildcard(words, address)),)]
    if words and "/" not in text:
        text += "/" + words.take("a netmask").removeprefix("/")
    address, mask = words.prefix(text)
    if not is_netmask(mask) or (address and not mask):
        cause = "an object group takes a netmask, not a wildcard"
        raise words.error(cause, "write it as in '10.0.0.0 255.255.255.0'")
    return [(masked(field, address, mask),)]


def _service(words: Words) -> Choice:
    numbers = [TCP, UDP] if words.accept("tcp-udp") else [terms.protocol(words)]
    choices = [[match for number in numbers for match in terms.is_protocol(number)]]
    if numbers[0] in names.WITH_PORTS:
        if words.accept("source"):
            choices.append(terms.ports(words, SPORT))
        if words:
            choices.append(terms.ports(words, DPORT))
    elif numbers[0] == ICMP and words:
        choices.append(terms.icmp(words))
    return combine(choices, words.place)
