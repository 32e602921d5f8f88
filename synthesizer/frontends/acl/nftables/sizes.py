"""Counts the rules and the elements of sets that a base chain reaches, before any is parsed."""

from collections.abc import Iterator

from chainfold.synthesizer.frontends.acl.nftables.ruleset import Row, Setting, check_elements
from chainfold.synthesizer.frontends.acl.nftables.tokens import Token
from chainfold.synthesizer.frontends.acl.regions import check_size


def check_sets(setting: Setting) -> None:
    table, total = setting.table, 0
    reached, sizes = {setting.base.name}, dict[str, int]()
    waiting = [row for row, _ in setting.base.rules]
    for row in waiting:
        before = ""
        for token in _flat(row):
            name = token.text
            if name[:1] == "@" and name[1:] in table.sets:
                if name not in sizes:
                    named = table.sets[name[1:]]
                    sizes[name] = sum(each.text == "," for each in _flat(named.elements))
                    if named.is_map:  # Its verdicts may lead to more chains.
                        waiting.append(named.elements)
                total += sizes[name]
            elif before in ("jump", "goto") and name in table.chains and name not in reached:
                reached.add(name)
                waiting += (own for own, _ in table.chains[name].rules)
            before = name
    check_size(len(waiting), setting.base.place)
    check_elements(total, setting.base.place)


def _flat(row: Row) -> Iterator[Token]:
    for token in row:
        yield token
        if token.inside:
            yield from _flat(token.inside)
