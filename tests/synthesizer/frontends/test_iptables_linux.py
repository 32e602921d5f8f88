"""iptables rules that keep state, in the interpreter, against Linux. Listings against dumps."""

import os
import random
import re
from dataclasses import replace

import pytest
from test_iptables import random_rule

from chainfold.synthesizer.frontends.acl.stages import Step
from support.linux_host import Host, differences, firewall, in_linux
from support.rule_edges import conversations
from support.running import slow_but
from support.verdicts import read

SEEDS = slow_but(range(*map(int, os.environ.get("CHAINFOLD_SEEDS", "0:20").split(":"))), 0)
SETS = """\
create nets hash:net family inet hashsize 1024 maxelem 65536
add nets 198.18.0.0/28
add nets 198.18.0.8/30 nomatch
add nets 198.18.0.9
add nets 198.19.0.4/30
create pairs hash:ip,port
add pairs 198.19.0.3,tcp:22
add pairs 198.19.0.5,udp:53
create ports bitmap:port range 0-1024
add ports 50-80
create blocks hash:ip netmask 30
add blocks 198.18.0.5
create both list:set
add both nets
add both blocks
"""
HEADERS = [
    "-s 198.18.0.0/29", "! -s 198.18.0.4/30", "-d 198.19.0.8/29", "-p udp", "! -p icmp", "-i lan0",
    "-p tcp -m multiport --ports 22,80", "-p tcp -m tcp --dport 22:53", "-s 192.0.2.0/24", "", "",
    "-d 192.0.2.255",
]  # fmt: skip
MATCHES = [
    "-m state --state NEW", "-m conntrack ! --ctstate NEW,INVALID", "-m state --state UNTRACKED",
    "-m mark --mark 0x1/0x1", "-m mark ! --mark 0x2", "-m set --match-set nets src",
    "-m set ! --match-set both src", "-m set --match-set pairs dst,dst",
    "-m set --match-set ports dst", "-m iprange --src-range 198.18.0.3-198.18.0.9",
    "-m addrtype ! --dst-type BROADCAST", "-m pkttype --pkt-type unicast",
    "-m conntrack --ctstate NEW --ctproto 6 --ctorigdstport 22",
]  # fmt: skip
STEPS = [
    "-m limit --limit 1/min --limit-burst 9", "-m recent --set --name a",
    "-m recent --rcheck --seconds 600 --hitcount 3 --name a", "-m recent --remove --name a",
    "-m recent --update --hitcount 2 --name a --rdest", "-m recent ! --rcheck --name a",
]  # fmt: skip
HASHLIMITS = [
    "-m hashlimit --hashlimit-above 1/min --hashlimit-mode srcip --hashlimit-srcmask 30 --hashlimit-name s",
    "-m hashlimit --hashlimit-upto 1/min --hashlimit-mode srcip,dstip --hashlimit-burst 2 --hashlimit-name p",
]  # fmt: skip
MARKS = [
    "--set-mark 0x2",
    "--set-xmark 0x1/0x1",
    "--xor-mark 0x3",
    "--and-mark 0x2",
    "--or-mark 0x4",
]


def random_table(rng, name, hooks, matches, ends, length):
    def rule(chain, targets):
        own = rng.sample(matches, rng.choice([0, 1, 1, 2]))
        header = rng.choice([h for h in HEADERS if "-i" not in h or name == "filter"])
        if "-i" in header and chain != "FORWARD":
            header = ""
        return " ".join(["-A", chain, header or "-s 198.0.0.0/8", *own, rng.choice(targets)])

    chains = ["a", "b"]
    lines = [f"*{name}", *(f":{hook} ACCEPT" for hook in hooks), *(f":{c} -" for c in chains)]
    for chain in *hooks, *chains:
        later = chains[chains.index(chain) + 1 :] if chain in chains else chains
        targets = [*ends, "-j RETURN", *(f"{how} {c}" for c in later for how in ("-j", "-j", "-g"))]
        lines += [rule(chain, targets) for _ in range(length)]
    return "\n".join([*lines, "COMMIT\n"])


def random_ruleset(rng, steps):
    early = ["-m state --state UNTRACKED", "-m rpfilter", "-m rpfilter --invert"]
    text = random_table(rng, "raw", ["PREROUTING"], early, ["-j ACCEPT", "-j NOTRACK"], 1)
    marking = ["-j ACCEPT", "-j DROP", *(f"-j MARK {mark}" for mark in MARKS)]
    text += random_table(rng, "mangle", ["PREROUTING", "POSTROUTING"], MATCHES, marking, 2)
    ends = ["-j ACCEPT", "-j DROP", "-j DROP", "-j REJECT", "-j LOG", ""]
    return text + random_table(
        rng, "filter", ["FORWARD", "INPUT", "OUTPUT"], MATCHES + steps, ends, 4
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_steps_marks_and_sets_give_the_verdicts_of_linux(seed, tmp_path):
    rng = random.Random(seed)
    rules = random_ruleset(rng, 2 * STEPS + HASHLIMITS)
    host = Host(rules, rng.choice(["FORWARD", "FORWARD", "INPUT"]), ipsets=SETS)
    sent, _, wrong = differences(host, firewall(host, tmp_path), conversations(host, rng))
    assert len(sent) > 50
    assert not wrong, rules


def without_places(rules):
    """Nor has it the names of limits, which come from a rule's words."""

    def bare(stage):
        if not isinstance(stage, Step):
            return [rule[:2] for rule in stage]
        is_limit = "@" in getattr(stage.does, "name", "")
        return replace(stage.does, name="") if is_limit else stage.does, stage.yes, stage.no

    return list(map(bare, rules.stages)), [rule[:2] for rule in rules.untracked]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_listing_means_what_the_dump_does(seed):
    rng = random.Random(seed)
    ends = ["-j ACCEPT", "-j REJECT --reject-with icmp-host-prohibited", "-j a", "-g b", ""]
    more = [f"-I FORWARD {random_rule(rng, ends)}" for _ in range(8)]
    more.append("-I FORWARD -p tcp --syn -j TCPMSS --set-mss 1400")
    more.append('-I FORWARD -m limit -j LOG --log-prefix "a b " --log-uid')
    rules = random_ruleset(rng, STEPS + HASHLIMITS).removesuffix("COMMIT\n")
    rules = re.sub(
        r"(?s)\*raw.*?COMMIT\n", "*raw\n-A PREROUTING -p udp -j NOTRACK\nCOMMIT\n", rules
    )
    names = iter(range(1000))
    rules = re.sub(r"--hashlimit-name \w", lambda _: f"--hashlimit-name h{next(names)}", rules)
    host = Host(rules + "\n".join([*more, "COMMIT\n"]), ipsets=SETS)
    style = rng.choice(["", " -x", " --line-numbers"])
    listings = [f" -t {table} -L -n -v{style}" for table in ("filter", "raw", "mangle")]
    dump, *shown = in_linux(host, [], ["-save", *listings]).shown.values()
    devices = {"in_interface": "lan0", "out_interface": "wan0"}
    listed, dumped = (read(SETS + text, **devices) for text in ("".join(shown), dump))
    assert without_places(listed) == without_places(dumped), dump
