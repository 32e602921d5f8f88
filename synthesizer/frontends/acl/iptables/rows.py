"""Turns the rows of `iptables -L -n -v` back into the words of rules.

A row has fixed columns, and then a phrase for each match and for the target's options. Each phrase is
one production of `_PHRASES`. Words that none of them reads become a match that cannot be compiled.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.acl.words import Line

_COUNTERS = r"[0-9]+[KMGT]?\s+[0-9]+[KMGT]?\s+"
_COLUMNS = (
    r"(?:(?P<target>\S+)\s+)??(?P<p>!?[\w.+-]+?)\s*(?P<fragments>--|-f|!f)\s+(?P<i>\S+)\s+(?P<o>\S+)"
    r"\s+(?P<s>\S+)\s+(?P<d>\S+)(?:\s+(?P<rest>.*))?"
)
_ROWS = {False: _COUNTERS + _COLUMNS, True: r"[0-9]{1,9}\s+" + _COUNTERS + _COLUMNS}
_ANYTHING = ("*", "any", "all", "0", "0.0.0.0/0", "anywhere")

UNNAMED = "line "  # Starts the name of a hashlimit in a listing, which does not show the real one.
_NOT = r"\s*(!?)\s*"
_PORTS = r"([\w:-]+?)(?=flags:|\s|$)"
_QUOTED = r"""(?:".*"|`.*')"""
# Each phrase, and the words that it stands for. {1} is its first group.
_PHRASES: tuple[tuple[str, str], ...] = (
    (r"/\*.*?\*/|\[goto\]", ""),
    (r"(tcp|udp|sctp|dccp)(?=flags:|\s|$)", "-m {1}"),
    (rf"([sd])pts?:{_NOT}{_PORTS}", "{2} --{1}port {3}"),
    (rf"flags:{_NOT}([\w,]*)/([\w,]*)", "{1} --tcp-flags {2},NONE {3},NONE"),
    (rf"multiport ([sd]?ports){_NOT}(\S+)", "-m multiport {2} --{1} {3}"),
    (rf"icmp{_NOT}type ([0-9]+) code ([0-9]+)", "-m icmp {1} --icmp-type {2}/{3}"),
    (rf"icmp{_NOT}type ([0-9]+)", "-m icmp {1} --icmp-type {2}"),
    (rf"icmp{_NOT}([A-Za-z-]+)", "-m icmp {1} --icmp-type {2}"),
    (r"(!?)\s*state (\S+)", "-m state {1} --state {2}"),
    (r"(!?)\s*ctstate (\S+)", "-m conntrack {1} --ctstate {2}"),
    (r"(!?)\s*(ctproto|ctdir|ctorig(?:src|dst)(?:port)?) (\S+)", "{1} --{2} {3}"),
    (rf"source IP range{_NOT}(\S+)", "-m iprange {1} --src-range {2}"),
    (rf"destination IP range{_NOT}(\S+)", "-m iprange {1} --dst-range {2}"),
    (r"TTL match TTL (!?)=+ ([0-9]+)", "-m ttl {1} --ttl-eq {2}"),
    (r"TTL match TTL < ([0-9]+)", "-m ttl --ttl-lt {1}"),
    (r"TTL match TTL > ([0-9]+)", "-m ttl --ttl-gt {1}"),
    (rf"DSCP match{_NOT}(\S+)", "-m dscp {1} --dscp {2}"),
    (rf"(?:tos|TOS) match{_NOT}(\S+)", "-m tos {1} --tos {2}"),
    (rf"length{_NOT}([0-9:]+)", "-m length {1} --length {2}"),
    (rf"MAC{_NOT}(\S+)", "-m mac {1} --mac-source {2}"),
    (r"limit: avg (\S+) burst (\S+)(?! mode)", "-m limit --limit {1} --limit-burst {2}"),
    (r"recent: (SET|CHECK|UPDATE|REMOVE)", "-m recent --{1}"),
    (r"!\s*recent: (SET|CHECK|UPDATE|REMOVE)", "-m recent ! --{1}"),
    (r"(seconds|name|mask): (\S+?)(?=side:|\s|$)", "--{1} {2}"),
    (r"hit_count: (\S+)", "--hitcount {1}"),
    (r"side: (source|dest)", "--r{1}"),
    (r"reap", "--reap"),
    (r"(!?)\s*match-set (\S+) (\S+)", "-m set {1} --match-set {2} {3}"),
    (r"ADDRTYPE match", "-m addrtype"),
    (rf"(src|dst)-type{_NOT}(\S+)", "{2} --{1}-type {3}"),
    (r"PKTTYPE (!?)= (\S+)", "-m pkttype {1} --pkt-type {2}"),
    (rf"(?:mark|MARK) match{_NOT}(\S+)", "-m mark {1} --mark {2}"),
    (r"rpfilter", "-m rpfilter"),
    (r"(loose|invert)", "--{1}"),
    (r"PHYSDEV match", "-m physdev"),
    (r"(!?)\s*(--physdev-(?:is-\w+|(?:in|out) \S+))", "{1} {2}"),
    (r"policy match dir (in|out) pol (\w+)", "-m policy --dir {1} --pol {2}"),
    (r"(!?)\s*(reqid|spi|proto|mode|tunnel-src|tunnel-dst) (\S+)", "{1} --{2} {3}"),
    (r"(!?)\s*(?:owner|OWNER) UID match (\S+)", "-m owner {1} --uid-owner {2}"),
    (r"(!?)\s*(?:owner|OWNER) GID match (\S+)", "-m owner {1} --gid-owner {2}"),
    (r"reject-with (\S+)", "--reject-with {1}"),
    (rf"LOG (?:flags|level) \S+(?: [a-z0-9-]+)*?(?: prefix {_QUOTED})?$", ""),
    (r"(?:nflog-prefix|ULOG copy_range|nflog-group)\s.*", ""),
    (r"TCPMSS set ([0-9]+)", "--set-mss {1}"),
    (r"TCPMSS clamp to PMTU", "--clamp-mss-to-pmtu"),
    (r"MARK set (\S+)", "--set-mark {1}"),
    (r"MARK xset (\S+)", "--set-xmark {1}"),
    (r"MARK (and|or|xor) (\S+)", "--{1}-mark {2}"),
    (r"CONNMARK (save|restore).*", "--{1}-mark"),
    (r"(?:CT )?(?:NOTRACK|notrack)", "--notrack"),
    (r"CT helper (\S+)", "--helper {1}"),
    (r"(add|del)-set (\S+) (\S+)", "--{1}-set {2} {3}"),
    (r"to:(\S+)", "--to {1}"),
    (r"(?:masq ports:|redir ports) (\S+)", "--to-ports {1}"),
    (r"(random-fully|random|persistent)", "--{1}"),
)  # fmt: skip
_HASHLIMIT = (
    r"limit: (up to|above|avg) (\S+) burst (\S+)(?: mode(?: ((?:src|dst)\S+))?)?"
    r"((?: (?:htable-\w+|srcmask|dstmask) [0-9]+)*)"
)
_RESPELT = {"--SET": "--set", "--CHECK": "--rcheck", "--UPDATE": "--update", "--REMOVE": "--remove"}
_TO = {"SNAT": "--to-source", "DNAT": "--to-destination"}


def rule_words(line: Line, numbered: bool, ipv6: bool) -> list[str]:
    """The words of the rule in one row of a verbose listing."""
    row = re.fullmatch(_ROWS[numbered], line.text)
    if not row and ipv6:  # Older releases of ip6tables leave the column `opt` blank.
        row = re.fullmatch(_ROWS[numbered].replace("--|-f|!f", ""), line.text)
    if not row:
        cause = f"{quoted(line.text)} is not a row of this listing"
        raise ChainfoldError(
            line.place, cause, "join a wrapped line, or give iptables-save's output"
        )
    words = {"-f": ["-f"], "!f": ["!", "-f"]}.get(row["fragments"], [])
    for option in "sdpio":
        if row[option] not in _ANYTHING:
            value = row[option].removeprefix("!")
            value = "0.0.0.0/0" if value == "anywhere" else "+" if value in ("*", "any") else value
            words += ["!"] * row[option].startswith("!") + [f"-{option}", value]
    rest, target = " ".join((row["rest"] or "").split()), row["target"]
    # The target comes first here, so that the options in the last phrase have it.
    if target:
        words += ["-g" if rest.startswith("[goto]") else "-j", target]
    respelt = _RESPELT | {"--to": _TO.get(target, "--to")}
    return words + [respelt.get(word, word) for word in _phrases(rest, line)]


@cache
def _productions() -> list[tuple[Callable[[str, int], re.Match[str] | None], str]]:
    return [(re.compile(rf"(?:{p})(?: |$|(?=flags:|side:))").match, w) for p, w in _PHRASES]


def _phrases(text: str, line: Line) -> Iterator[str]:
    at = 0
    while at < len(text):
        for reads, words in _productions():
            if found := reads(text, at):
                yield from words.format("", *found.groups()).split()
                break
        else:
            if not (found := re.compile(_HASHLIMIT + "(?: |$)").match(text, at)):
                yield from ("-m", text[at:])
                yield from ("-m", "recent") * (
                    "recent:" in text[at:]
                )  # Even a LOG rule counts then.
                return
            yield from _hashlimit(found, line)
        at = found.end()


def _hashlimit(found: re.Match[str], line: Line) -> Iterator[str]:
    """A listing hides the name, so each rule gets buckets of its own."""
    relation, rate, burst, mode, more = found.groups()
    yield from ("-m", "hashlimit", "--hashlimit-above" if relation == "above" else "--hashlimit")
    yield from (rate, "--hashlimit-burst", burst, "--hashlimit-name", f"{UNNAMED}{line.place.line}")
    if mode:
        yield from ("--hashlimit-mode", mode.replace("-", ","))
    yield from (word if word.isdigit() else f"--hashlimit-{word}" for word in more.split())
