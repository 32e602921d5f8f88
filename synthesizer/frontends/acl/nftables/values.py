"""Parses the values that a key is compared with.

    span     = constant, [ "-", constant | "/", length ] | "*"
    constant = primary, { ( "|" | "&" | "^" ), primary }
    primary  = "(", constant, ")" | number | name | address

An interface's name has the value 1 if the packet's interface has that name, and 0 if not.
"""

import re

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.nftables.keys import Key
from chainfold.synthesizer.frontends.acl.nftables.tokens import MAX_NESTING, Cursor, Token
from chainfold.synthesizer.frontends.acl.regions import Interval
from chainfold.synthesizer.frontends.acl.words import Words, as_address, as_number


def is_unread(key: Key) -> bool:
    """Whether its values are passed over: no packet has the key, or a firewall cannot see it."""
    return key.doubt is not None or key.needs is None


def span(words: Cursor, key: Key) -> Interval:
    if words.accept("*"):
        return 0, key.full
    low = constant(words, key)
    if words.accept("-"):
        return Words((), words.place).ordered(low, constant(words, key))
    if key.kind != "flags" and words.accept("/"):
        free = key.full >> words.number("a prefix length", key.bits)
        return low & ~free, low | free
    return low, low


def constant(words: Cursor, key: Key, depth: int = 0) -> int:
    either, odd, both = 0, 0, primary(words, key, depth)  # `&` binds tightest, and `|` least.
    while sign := words.accept("|", "or", "&", "and", "^", "xor"):
        value = primary(words, key, depth)
        if sign in ("&", "and"):
            both &= value
        elif sign in ("^", "xor"):
            odd, both = odd ^ both, value
        else:
            either, odd, both = either | odd ^ both, 0, value
    return either | odd ^ both


def flag_list(words: Cursor, key: Key) -> int:
    found = constant(words, key)
    while words.accept(","):
        found |= constant(words, key)
    return found


def primary(words: Cursor, key: Key, depth: int = 0) -> int:
    if depth < MAX_NESTING and words.accept("("):
        value = constant(words, key, depth + 1)
        words.expect(")")
        return value
    text = words.word(f"a value of '{key.name}'")
    if key.kind == "interface":
        return int(_is_interface(text, key, words))
    if key.kind == "address":
        found, remedy = as_address(text), "write an IPv4 address; host names are not looked up"
    elif key.kind == "mac":
        is_mac = re.fullmatch(r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}", text)
        found, remedy = int(text.replace(":", ""), 16) if is_mac else None, "write a MAC address"
    else:
        found = key.names.get(text, as_number(text))
        remedy = f"write a number from 0 to {key.full}" + (", or a known name" if key.names else "")
    if found is None or found > key.full:
        raise words.error(f"{quoted(text)} is not a value of '{key.name}'", remedy)
    return found


def _is_interface(text: str, key: Key, words: Cursor) -> bool:
    is_index = not key.name.endswith("name")
    if is_index and text.isdigit():
        cause = f"interface number {quoted(text)} is known only to that host"
        raise words.error(cause, f"write '{key.name}name' and its name")
    if key.interface is None and text == "lo":  # No packet on a wire has crossed the loopback.
        return False
    if key.interface is None:
        setting = "in_interface" if key.name[0] == "i" else "out_interface"
        cause = f"this rule tests '{key.name}'"
        raise words.error(cause, f"set '{setting}' to the name that it is compared with")
    if key.interface:
        key.compared.setdefault(text, words.place)
    if text.endswith("*") and not text.endswith("\\*") and not is_index:
        return key.interface.startswith(text[:-1])
    return key.interface == text.replace("\\*", "*")


def take_primary(words: Cursor) -> list[Token]:
    found = [words.take("a value")]
    depth = int(found[0].text == "(")
    while depth:
        found.append(words.take("')'"))
        depth += {"(": 1, ")": -1}.get(found[-1].text, 0)
    return found


def take_value(words: Cursor) -> list[Token]:
    """The tokens of a value of any type."""
    found = take_primary(words)
    while words.peek() in (".", ",", "-", "/", "|", "&", "^", "or", "and", "xor"):
        found += [words.take("a sign"), *take_primary(words)]
    return found
