"""Seeded stateful rule sets, each written for iptables and for nftables."""

from typing import NamedTuple

from support.stateful.traffic import INSIDE, OUTSIDE, SERVICES

STATES = "NEW", "ESTABLISHED", "RELATED", "INVALID"
_NETS = ["10.0.0.0/16", "10.0.0.0/25", "192.0.2.0/24", "198.51.100.0/27", *INSIDE, *OUTSIDE]


class Test(NamedTuple):
    iptables: str
    nftables: str


class Rule(NamedTuple):
    target: str  # ACCEPT, DROP, RETURN or a chain.
    states: tuple[str, ...] = STATES
    tests: tuple[Test, ...] = ()
    negates: bool = False  # It is written as "none of the other states".

    def _named_states(self):
        return [state for state in STATES if (state in self.states) != self.negates]

    def iptables(self):
        words = [test.iptables for test in self.tests]
        if self.states != STATES:
            module = "state" if len(self.tests) % 2 else "conntrack"
            option = "--state" if module == "state" else "--ctstate"
            words.append(
                f"-m {module} {'! ' * self.negates}{option} {','.join(self._named_states())}"
            )
        return " ".join([*words, "-j", self.target])

    def nftables(self):
        words = [test.nftables for test in self.tests]
        if self.states != STATES:
            names = ",".join(self._named_states()).lower()
            is_set = self.negates or len(self.tests) % 2
            words.append(f"ct state {'!= ' * self.negates}{f'{{ {names} }}' if is_set else names}")
        is_verdict = self.target.isupper()
        return " ".join([*words, self.target.lower() if is_verdict else f"jump {self.target}"])


class RuleSet(NamedTuple):
    chains: dict[str, list[Rule]]  # FORWARD is the first. A chain jumps only to later ones.
    policy: str = "DROP"

    def text(self, dialect):
        return self._nftables() if dialect == "nftables" else self._iptables()

    def _iptables(self):
        lines = [f":{n} {self.policy if n == 'FORWARD' else '-'} [0:0]" for n in self.chains]
        lines += [f"-A {name} {r.iptables()}" for name, own in self.chains.items() for r in own]
        return "\n".join(["*filter", *lines, "COMMIT", ""])

    def _nftables(self):
        lines = ["table ip filter {"]
        for name, rules in reversed(self.chains.items()):
            hook = f"type filter hook forward priority 0; policy {self.policy.lower()};"
            body = [*[hook] * (name == "FORWARD"), *(rule.nftables() for rule in rules)]
            lines += [f"\tchain {name} {{", *(f"\t\t{line}" for line in body), "\t}"]
        return "\n".join([*lines, "}", ""])

    def screen(self):
        """A raw table, with which Linux too drops before tracking what is denied in every state.

        It has a copy of the chains for each state. Where one copy drops, the next is tried.
        """
        names = [f"{state}-{name}" for state in STATES for name in self.chains]
        lines = [f":{name} - [0:0]" for name in names] + ["-A PREROUTING -j NEW-FORWARD"]
        lines.append("-A RELATED-FORWARD ! -p icmp -j INVALID-FORWARD")
        for state, following in zip(STATES, [*STATES[1:], None], strict=True):
            targets = {name: f"{state}-{name}" for name in self.chains}
            targets["DROP"] = f"{following}-FORWARD" if following else "DROP"
            for name, rules in self.chains.items():
                for rule in [*rules, *[Rule(self.policy)] * (name == "FORWARD")]:
                    if state in rule.states:
                        settled = Rule(targets.get(rule.target, rule.target), tests=rule.tests)
                        lines.append(f"-A {state}-{name} {settled.iptables()}")
        return "\n".join(["*raw", *lines, "COMMIT", ""])


def revealing(state):
    """Passes NEW packets and those in `state`. The table fills alike, whichever that is."""
    return RuleSet({"FORWARD": [Rule("ACCEPT", ("NEW", state))]})


def _tests(rng):
    def maybe(chance, option, expression, *values):
        value, negated = rng.choice(values), rng.random() < 0.15
        for_nftables = f"{expression} {'!= ' * negated}{str(value).replace(':', '-')}"
        return [Test(f"{'! ' * negated}{option} {value}", for_nftables)] * (rng.random() < chance)

    tests = maybe(0.4, "-i", "iifname", "lan0", "lan0", "wan0")
    tests += maybe(0.25, "-s", "ip saddr", *_NETS) + maybe(0.25, "-d", "ip daddr", *_NETS)
    protocol = rng.choice(["tcp", "tcp", "tcp", "udp", "icmp", "esp", "gre", None, None, None])
    if protocol:
        tests.append(Test(f"-p {protocol}", f"ip protocol {protocol}"))
    if protocol in ("tcp", "udp"):
        side = rng.choice(["dport", "dport", "sport"])
        tests += maybe(0.7, f"--{side}", f"{protocol} {side}", *SERVICES, "1:1023", "1024:65535")
    if protocol == "tcp" and rng.random() < 0.3:
        syn = "tcp flags & (fin|syn|rst|ack)"
        flags = Test("--syn", f"{syn} == syn"), Test("! --syn", f"{syn} != syn")
        tests.append(rng.choice([*flags, Test("--tcp-flags RST RST", "tcp flags & rst == rst")]))
    if protocol == "icmp" and rng.random() < 0.6:
        kind = rng.choice([0, 3, 8, 8, 11])
        tests.append(Test(f"--icmp-type {kind}", f"icmp type {kind}"))
    return tuple(tests)


def _rule(rng, targets):
    states = rng.choice([STATES, STATES, ("NEW",), ("NEW",), rng.sample(STATES, rng.randint(1, 3))])
    tests = _tests(rng)
    while not tests:
        tests = _tests(rng)
    return Rule(rng.choice(targets), tuple(states), tests, rng.random() < 0.15)


def rule_set(rng):
    names = ["FORWARD", "one", "two"][: rng.randint(1, 3)]
    chains = {}
    for n, name in enumerate(names):
        targets = ["ACCEPT", "ACCEPT", "ACCEPT", "DROP", "DROP", *names[n + 1 :] * 2]
        targets += ["RETURN"] * (n > 0)
        chains[name] = [_rule(rng, targets) for _ in range(rng.randint(2, 7))]
    usual = [
        Rule("ACCEPT", rng.choice([("ESTABLISHED", "RELATED"), ("ESTABLISHED",)])),
        Rule("DROP", ("INVALID",)),
        Rule("ACCEPT", rng.choice([STATES, ("NEW",)]), (Test("-i lan0", "iifname lan0"),)),
    ]
    for rule in rng.sample(usual, 3 if rng.random() < 0.6 else 2):
        chains["FORWARD"].insert(rng.randint(0, len(chains["FORWARD"])), rule)
    return RuleSet(chains, rng.choice(["DROP", "DROP", "ACCEPT"]))
