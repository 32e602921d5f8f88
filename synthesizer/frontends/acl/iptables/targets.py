"""What the target of an iptables rule does: parts of the rule, and its verdict."""

from collections.abc import Mapping

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.acl.iptables import nat_targets
from chainfold.synthesizer.frontends.acl.iptables.host_matches import value_and_mask
from chainfold.synthesizer.frontends.acl.iptables.setting import Given, Setting
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    ACCEPT,
    DROP,
    RETURN,
    Changes,
    NoTrack,
    Part,
    SetMark,
    UnknownMark,
    Verdict,
)
from chainfold.synthesizer.frontends.acl.words import FULL, Words
from chainfold.synthesizer.model.fields import DSCP, ECN, TTL, Field
from chainfold.synthesizer.model.filter_steps import ClampMSS, Reject

ETHERNET_MTU = 1500
_IP_AND_TCP_HEADERS = 40

VERDICTS: dict[str, Verdict] = {"ACCEPT": ACCEPT, "DROP": DROP, "RETURN": RETURN}
# Targets that change a packet and let it go on, with the fields that they change and a rule can test.
_REWRITES: dict[str, tuple[Field, ...]] = {
    "DSCP": (DSCP,), "TOS": (DSCP, ECN), "ECN": (ECN,), "TTL": (TTL,), "TCPOPTSTRIP": (),
}  # fmt: skip
# Targets that let a packet go on unchanged. They log or copy it, or make a note that only a refused
# match could read.
_OBSERVERS = (
    "", "LOG", "NFLOG", "ULOG", "TRACE", "AUDIT", "TEE", "SECMARK", "CONNSECMARK", "CLASSIFY", "SET",
    "RATEEST", "IDLETIMER", "LED", "CHECKSUM",
)  # fmt: skip
_ANSWERS = {
    "icmp-net-unreachable": 0, "icmp-host-unreachable": 1, "icmp-proto-unreachable": 2,
    "icmp-port-unreachable": 3, "icmp-net-prohibited": 9, "icmp-host-prohibited": 10,
    "icmp-admin-prohibited": 13, "tcp-reset": None,
}  # fmt: skip
_SHORT_ANSWERS = {
    "net-unreach": 0, "host-unreach": 1, "proto-unreach": 2, "port-unreach": 3, "net-prohib": 9,
    "host-prohib": 10, "admin-prohib": 13, "tcp-rst": None,
}  # fmt: skip

_MARKING = {f"--{name}": 1 for name in ("set-xmark", "set-mark", "and-mark", "or-mark", "xor-mark")}
# The options of the targets that have some that matter, and how many values each takes.
OPTIONS: dict[str, dict[str, int]] = {
    **nat_targets.OPTIONS,
    "REJECT": {"--reject-with": 1},
    "TCPMSS": {"--set-mss": 1, "--clamp-mss-to-pmtu": 0},
    "MARK": _MARKING,
    "CONNMARK": {
        **_MARKING,
        "--save-mark": 0,
        "--restore-mark": 0,
        "--nfmask": 1,
        "--ctmask": 1,
        "--mask": 1,
    },
    "CT": {"--notrack": 0, "--helper": 1, "--ctevents": 1, "--expevents": 1},
    "LOG": {
        "--log-prefix": 1,
        "--log-level": 1,
        "--log-uid": 0,
        "--log-macdecode": 0,
        **{f"--log-{name}": 0 for name in ("tcp-sequence", "tcp-options", "ip-options")},
    },
    "NFLOG": {f"--nflog-{name}": 1 for name in ("group", "prefix", "range", "size", "threshold")},
    "ULOG": {f"--ulog-{name}": 1 for name in ("nlgroup", "prefix", "cprange", "qthreshold")},
}


def effect(
    target: str, given: Mapping[str, Given], words: Words, setting: Setting
) -> tuple[list[Part], Verdict | None]:
    """Raises for a target that cannot be compiled."""
    if target in _OBSERVERS:
        return [], None
    if setting.table == "nat" and target in ("DROP", "REJECT"):
        cause = "the nat table sees only a connection's first packet, and cannot filter"
        raise words.error(cause, "move this to the filter table")
    if target in VERDICTS:
        return [], VERDICTS[target]
    if target == "REJECT":
        return [], _answer(given, words)
    if target in nat_targets.OPTIONS:
        return [], nat_targets.translating(target, given, words, setting)
    return _parts(target, given, words, setting), None


def _parts(target: str, given: Mapping[str, Given], words: Words, setting: Setting) -> list[Part]:
    ruleset = setting.ruleset
    if target == "TCPMSS":
        return [ClampMSS(_mss(given, words, setting))]
    if target == "MARK":
        if setting.table == "nat":
            return [UnknownMark("the nat table, which only a connection's first packet meets")]
        return [_set_mark(given, words)]
    if target == "HMARK":
        return [UnknownMark("a hash")]
    if target == "CONNMARK":
        return [UnknownMark("the connection")] if "--restore-mark" in given else []
    if target in ("CT", "NOTRACK"):
        if "--helper" in given and ruleset.tests_state:
            text = "no helper reads the connection, so those that it announces are NEW, not RELATED"
            ruleset.warn(words.place, text)
        return [NoTrack()] if target == "NOTRACK" or "--notrack" in given else []
    if target in _REWRITES and setting.table != "filter":
        ruleset.warn(words.place, f"a firewall does not make the change of this {target} rule")
        return [Changes(_REWRITES[target])]
    raise _refusal(target, words)


def _refusal(target: str, words: Words) -> ChainfoldError:
    if target in _REWRITES:
        cause, remedy = f"'{target}' changes packets, which a firewall does not", "remove the rule"
    else:
        cause = f"{quoted(target)} is neither a user chain nor a target that can be compiled"
        remedy = "declare the chain, or use -j with ACCEPT, DROP, REJECT, RETURN or LOG"
    return words.error(cause, remedy)


def _answer(given: Mapping[str, Given], words: Words) -> Reject:
    name = given["--reject-with"].value.lower() if given else "icmp-port-unreachable"
    if name not in _ANSWERS and name not in _SHORT_ANSWERS:
        cause = f"{quoted(name)} is not an answer that REJECT gives"
        raise words.error(cause, f"use one of {', '.join(_ANSWERS)}")
    return Reject((_ANSWERS | _SHORT_ANSWERS)[name])


def _mss(given: Mapping[str, Given], words: Words, setting: Setting) -> int:
    if len(given) != 1:
        raise words.error("TCPMSS needs one option", "give --set-mss or --clamp-mss-to-pmtu")
    if "--set-mss" in given:
        most = 0xFFFF - _IP_AND_TCP_HEADERS
        return words.number("a segment size", most, word=given["--set-mss"].value)
    if (mtu := setting.ruleset.host.mtu) is None:
        text = f"the path's MTU is taken to be {ETHERNET_MTU}; set 'mtu' if it is another"
        setting.ruleset.warn(words.place, text)
    return (mtu or ETHERNET_MTU) - _IP_AND_TCP_HEADERS


def _set_mark(given: Mapping[str, Given], words: Words) -> SetMark:
    if len(given) != 1:
        raise words.error("MARK needs one option", f"give one of {', '.join(_MARKING)}")
    [(option, own)] = given.items()
    value, mask = value_and_mask(words, own.value)
    return {
        "--set-xmark": SetMark(FULL ^ mask, value),
        "--set-mark": SetMark(FULL ^ (mask | value), value),
        "--and-mark": SetMark(value, 0),
        "--or-mark": SetMark(FULL ^ value, value),
        "--xor-mark": SetMark(FULL, value),
    }[option]
