"""Single changes to a compile's files. Each is one that the switch or the rewriter will load."""

import re
from collections import defaultdict
from typing import NamedTuple

from support.mutation import flows_file
from support.mutation.entries_file import read_entry
from support.mutation.flows_file import MASKABLE, PORTS, read_flow
from support.mutation.program_file import DECISION, EMIT, packed, read_program

KINDS = ("mask bit", "priority", "missing entry", "range edge", "TTL step", "exit")
PROGRAM = "rewriter.program"
READERS = {"flows.txt": read_flow, "entries.txtpb": read_entry}


class Mutant(NamedTuple):
    file: str
    content: bytes
    description: str
    line: int | None = None  # The changed entry's, from 0, if it is still there.


def _some_bit(rng, mask, bits):
    """Mostly a bit that the mask has, or one beside it."""
    near = [n for n in range(bits) if (mask | mask << 1 | mask >> 1) >> n & 1]
    return 1 << rng.choice(near if near and rng.random() < 0.8 else range(bits))


def _put(items, index, item):
    return (*items[:index], item, *items[index + 1 :])


def _flow_changes(flow, kind, rng, report):
    actions = flow.actions
    for n, (name, value, mask) in enumerate(flow.match):
        if (
            kind == "mask bit"
            and name in MASKABLE
            and (name not in PORTS or report["target"] == "ovs")
        ):
            if name == "metadata" and rng.random() < 0.8:  # Most of its bits are never set.
                continue
            mask ^= _some_bit(rng, mask, MASKABLE[name])
            yield flow._replace(match=_put(flow.match, n, (name, value & mask, mask)))
        elif kind == "range edge" and name in (*PORTS, "nw_ttl"):
            value += rng.choice((-1, 1)) * (mask & -mask)
            if 0 <= value < (256 if name == "nw_ttl" else 65536):
                yield flow._replace(match=_put(flow.match, n, (name, value, mask)))
    if kind == "TTL step" and "dec_ttl" in actions:
        yield flow._replace(
            actions=actions.replace("dec_ttl,", rng.choice(("", "dec_ttl," * 2)), 1)
        )
    if (
        kind == "TTL step"
        and ("eth_type", 0x800) in (m[:2] for m in flow.match)
        and re.match("output|in_port|set_field|push_mpls", actions)
    ):
        yield flow._replace(actions=f"dec_ttl,{actions}")
    if kind == "exit" and (found := re.search(r"output:\d+|in_port", actions)):
        port = rng.choice([*report["ports"].values(), *report["rewriter_ports"]])
        yield flow._replace(actions=actions.replace(found[0], f"output:{port}"))


def _entry_changes(entry, kind, rng, report):
    for n, key in enumerate(entry.match):
        if kind == "mask bit" and key.kind == "ternary" and (key.other or rng.random() < 0.1):
            mask = key.other ^ _some_bit(rng, key.other, key.bits)
            key = key._replace(value=key.value & mask, other=mask)
        elif kind == "range edge" and key.kind == "range":
            end = rng.choice(("value", "other"))
            key = key._replace(**{end: getattr(key, end) + rng.choice((-1, 1))})
            if not 0 <= key.value <= key.other < 1 << key.bits:
                continue
        yield entry._replace(match=_put(entry.match, n, key))
    for n, (name, value) in enumerate(entry.parameters):
        if (kind, name) == ("TTL step", "hops"):
            value = abs(value + rng.choice((-1, 1)))
        elif (kind, name) == ("exit", "port"):
            value = rng.choice([*report["ports"].values(), *report["rewriter_ports"]])
        yield entry._replace(parameters=_put(entry.parameters, n, (name, value)))


def _mutate_switch(file, content, kind, rng, report):
    lines = content.decode().splitlines()
    entries, tables = [*map(READERS[file], lines)], defaultdict(list)
    for line, entry in enumerate(entries):
        tables[entry.table].append(line)
    # By table, so that long ones do not take all, and half of the time among the rule lists.
    lists = [
        t["id" if file == "flows.txt" else "name"]
        for t in report["tables"]
        if t["kind"] in ("acl", "route")
    ]
    lines_of_table = tables[rng.choice(lists if lists and rng.random() < 0.5 else list(tables))]
    entry = entries[line := rng.choice(lines_of_table)]
    if kind == "missing entry":
        return Mutant(
            file, _text(lines[:line] + lines[line + 1 :]), f"without line {line + 1}: {lines[line]}"
        )
    if kind == "priority":
        priority = entries[rng.choice(lines_of_table)].priority + rng.choice((-1, 0, 1))
        is_flow = isinstance(entry, flows_file.Flow)
        options = [entry._replace(priority=priority)] * (
            priority >= 0 if is_flow else min(priority, entry.priority) > 0
        )
    else:
        changes = _flow_changes if file == "flows.txt" else _entry_changes
        options = changes(entry, kind, rng, report)
    taken = {other.key for other in entries} - {entry.key}
    if not (options := [new for new in options if new != entry and new.key not in taken]):
        return None
    new = str(rng.choice(options))
    return Mutant(
        file, _text(_put(lines, line, new)), f"line {line + 1}: {lines[line]} becomes {new}", line
    )


def _text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def with_tie_broken(mutant, wins):
    """The file with its order kept, except that the changed entry wins or loses any tie."""
    entries = map(READERS[mutant.file], mutant.content.decode().splitlines())
    return _text(
        entry._replace(priority=2 * entry.priority + 2 + (n == mutant.line) * (1 if wins else -1))
        if entry.priority or mutant.file == "flows.txt"
        else entry
        for n, entry in enumerate(entries)
    )


def _rule_changes(rule, at, kind, rng):
    """(position, word) for each change to the rule that starts at `at`."""
    for n, word in enumerate(rule.lanes):
        low, high, most = word & 0xFFFF, word >> 16, 255 if n == 6 else 0xFFFF
        size = high - low + 1
        if size > most:
            continue
        if kind == "range edge":
            step = rng.choice((-1, 1))
            low, high = rng.choice(((low + step, high), (low, high + step)))
        elif n < 7 and not size & size - 1 and not low % size:  # A prefix gains or loses a bit.
            size = rng.choice((2 * size, size // 2 or 2))
            low, high = low & -size, low & -size | size - 1
        if 0 <= low <= high <= most:
            yield at + 1 + n, high << 16 | low
    for n, (_, _, size, mask, low, high) in enumerate(rule.checks):
        check = at + 10 + 6 * n
        if kind == "mask bit":
            yield check + 3, mask ^ _some_bit(rng, mask, 8 * size or 1)
        else:
            place, word = rng.choice(((4, low), (5, high)))
            yield check + place, abs(word + rng.choice((-1, 1))) & 0xFFFFFFFF


def _mutate_program(content, kind, rng):
    """It leaves alone what follows a service at which the z3 model ends."""
    program = read_program(content)
    words = list(program.words)
    served = program.after_services()
    nodes = [(n, node) for n, node in enumerate(program.nodes) if n not in served]
    if kind == "TTL step":
        options = [
            (f"node {n}", node.ttl_at, abs(words[node.ttl_at] + rng.choice((-1, 1))))
            for n, node in nodes
            if node.ttl_at
        ]
    elif kind == "exit":
        options = [
            (f"node {n}", node.port_at, rng.randrange(len(program.entries)))
            for n, node in nodes
            if node.kind == EMIT
        ]
    else:
        unseen = {program.nodes[n].list for n in served if program.nodes[n].kind == DECISION}
        lists = [n for n, rules in enumerate(program.lists) if rules and n not in unseen]
        if not lists:
            return None
        spans = program.rules_at[number := rng.choice(lists)]
        index, other = (rng.randrange(len(spans)) for _ in range(2))
        where = f"list {number}, rule {index}"
        if kind in ("missing entry", "priority"):
            rules = [words[span] for span in spans]
            rule = rules.pop(index)
            if kind == "priority":
                rules.insert(other, rule)
            words[program.lists_at[number] : spans[-1].stop] = [
                len(rules),
                *(w for r in rules for w in r),
            ]
            return Mutant(
                PROGRAM,
                packed(words),
                f"{where} moves to {other}" if kind == "priority" else f"without {where}",
            )
        options = [
            (where, *c)
            for c in _rule_changes(program.lists[number][index], spans[index].start, kind, rng)
        ]
    if not options:
        return None
    where, at, word = rng.choice(options)
    old, words[at] = words[at], word
    return Mutant(PROGRAM, packed(words), f"{where}: word {at}, {old:#x} becomes {word:#x}")


def mutate(files, report, file, kind, rng):
    """A change of this kind, or None if this draw gives none."""
    if file == PROGRAM:
        mutant = _mutate_program(files[file], kind, rng)
    else:
        mutant = _mutate_switch(file, files[file], kind, rng, report)
    return mutant if mutant and mutant.content != files[file] else None
