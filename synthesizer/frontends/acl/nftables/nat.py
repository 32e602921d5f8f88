"""Parses `snat`, `dnat`, `masquerade` and `redirect`.

statement = verb, [ family ], [ "prefix" ], [ "to", ( target | keys, "map", map ) ], [ flags ]
target    = [ addresses ], [ ( ":" | "." ), ports ]
"""

from dataclasses import replace

from chainfold.synthesizer.frontends.acl.netfilter.rules import Test
from chainfold.synthesizer.frontends.acl.nftables import matches, names, values
from chainfold.synthesizer.frontends.acl.nftables.keys import Key
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Setting
from chainfold.synthesizer.frontends.acl.nftables.selectors import STARTS, read_keys
from chainfold.synthesizer.frontends.acl.nftables.tokens import Cursor
from chainfold.synthesizer.frontends.acl.regions import Interval
from chainfold.synthesizer.frontends.acl.translations import Translate

VERBS = ("snat", "masquerade", "dnat", "redirect")
_ADDRESS = Key("the address to translate to", 32, "address")
_PORT = Key("the port to translate to", 16, names=names.PORTS)


def translations(verb: str, words: Cursor, setting: Setting) -> list[tuple[Test, Translate]]:
    """Each translation of the statement, with the test for its packets."""
    hooks = ("input", "postrouting") if verb in VERBS[:2] else ("prerouting", "output")
    if setting.base.hook not in hooks:
        raise words.error(f"'{verb}' cannot be used at hook {setting.base.hook}", "move the rule")
    if words.accept("ip", "ip6") == "ip6":
        words.rest()
        return []
    if words.accept("addr"):
        words.expect(".")
        words.expect("port")
    is_own = verb in ("masquerade", "redirect")
    start = Translate(to_own=is_own, keeps_host=words.accept("prefix", "interval") == "prefix")
    has_target = words.accept("to") or not is_own
    if has_target and words.peek() in ("numgen", "jhash", "symhash"):
        cause = f"'{words.peek()}' is not supported"
        raise words.error(cause, "spread connections with a load_balancer function")
    found = [(Test([]), start)]
    if has_target and words.peek() in STARTS:
        keys = read_keys(words, setting)
        words.expect("map")
        found = []
        for test, row in matches.by_data(keys, words, setting):
            data = Cursor(row, words.place)
            found.append((test, _target(data, start)))
            data.finish()
    elif has_target:
        found = [(Test([]), _target(words, start))]
    while flag := words.accept("random", "fully-random", "persistent", ","):
        if flag.endswith("random"):
            found = [(test, replace(to, random_port=True)) for test, to in found]
    return found


def _target(words: Cursor, start: Translate) -> Translate:
    if start.to_own:
        words.accept(":")
        return replace(start, ports=_ports(words))
    addresses = None if words.peek() == ":" else values.span(words, _ADDRESS)
    size = addresses[1] - addresses[0] + 1 if addresses else 1
    if start.keeps_host and (not addresses or size & size - 1 or addresses[0] % size):
        raise words.error("'prefix' needs a prefix to translate to", "write ADDRESS/LENGTH")
    ports = _ports(words) if words.accept(":", ".") else None
    return replace(start, addresses=addresses, ports=ports)


def _ports(words: Cursor) -> Interval:
    low, high = values.span(words, _PORT)
    if not low:
        raise words.error("port 0 cannot be translated to", "start at port 1")
    return low, high
