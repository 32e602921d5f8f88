"""Seeded random chains with address sets and live routes, and random contents for those."""

from dataclasses import replace

from chainfold.common.prefixes import MASKS, address_of, covers, length_of, parse_prefix
from chainfold.synthesizer.model.chain import Branch
from chainfold.synthesizer.model.expressions import Compare, InSet, Not
from chainfold.synthesizer.model.runtime import REFUSALS, AddressSet, Contents, NextHop
from support.random_chains import HOSTS, PORTS, Draft

NETS = [
    "10.0.0.0/8",
    "10.0.0.0/24",
    "10.0.0.128/25",
    "192.0.2.0/24",
    "192.0.2.8/29",
    "198.51.100.0/24",
    "203.0.113.0/30",
    "128.0.0.0/1",
]
PREFIXES = [parse_prefix(text) for text in (*NETS, *HOSTS, "0.0.0.0/0")]
# Each interface's address, and the hosts on its link that may be next hops.
LINKS = {
    "inside": ("10.0.0.1/24", ["10.0.0.2", "10.0.0.130"]),
    "up1": ("192.0.2.1/29", ["192.0.2.2", "192.0.2.3"]),
    "up2": ("192.0.2.10/29", ["192.0.2.9", "192.0.2.11"]),
}
# In a Click chain, a test of one of these prefixes becomes a test of a set. There are more sets
# than a switch has bits for.
_SETS = {prefix: "abcdef"[n % 6] for n, prefix in enumerate(PREFIXES[:12])}


def with_sets(chain):
    """Click has no sets, so they are put into the chain once it has been read."""

    def changed(test):
        if isinstance(test, Not):
            return Not(changed(test.term))
        if not isinstance(test, Compare):
            return type(test)(tuple(map(changed, test.terms)))
        for prefix, name in _SETS.items():
            for side, at in ("src", 12), ("dst", 16):
                if test == Compare("ip", at, 4, MASKS[length_of(prefix)], "==", address_of(prefix)):
                    return InSet(name, side)
        return test

    elements = dict(chain.elements)
    for name, element in elements.items():
        if isinstance(does := element.behaviour, Branch) and does.needs_ip:
            cases = tuple(case._replace(condition=changed(case.condition)) for case in does.cases)
            elements[name] = replace(element, behaviour=replace(does, cases=cases))
    sets = tuple(AddressSet(name, (), 100) for name in sorted(set(_SETS.values())))
    return replace(chain, elements=elements, sets=sets)


class YamlDraft(Draft):
    """Its one function is the text of a whole chain."""

    def write(self, folder):
        (folder / "chain.yaml").write_text(self.functions[0])
        return folder / "chain.yaml"


def _listed(indent, items):
    return "".join(f"\n{' ' * indent}- {item}" for item in items)


def _firewall(rng):
    def end():
        return rng.choice(
            ["any", "any", f"host {rng.choice(HOSTS)}", *(f"set {s}" for s in "aabc")]
        )

    def rule():
        kind = rng.choice(["ip", "ip", "tcp", "udp"])
        port = f" gt {rng.choice(PORTS)}" if kind != "ip" else ""
        return f"{rng.choice(['permit', 'deny'])} {kind} {end()} {end()}{port}"

    text = "firewall:"
    for direction in "outbound", "inbound":
        rules = [*(rule() for _ in range(rng.randint(0, 3))), "permit ip any any"]
        text += f"\n      {direction}:\n        rules:{_listed(10, rules)}"
    return text


def _router(rng):
    text = "router:\n      live: {}\n      interfaces:"
    for name, (address, hosts) in LINKS.items():
        fixed = [
            f"{host}: '02:00:00:00:09:0{n}'" for n, host in enumerate(hosts) if rng.random() < 0.4
        ]
        settings = [f"address: {address}", *[f"neighbours: {{{', '.join(fixed)}}}"] * bool(fixed)]
        if rng.random() < 0.25:
            settings.append(f"mtu: {rng.choice([160, 1500])}")
        if rng.random() < 0.25:
            settings.append(f"twin: {name}")
        text += f"\n        {name}: {{{', '.join(settings)}}}"
    gateways = [host for _, hosts in LINKS.values() for host in hosts]
    routes = [
        rng.choice([*[f"{net} {rng.choice(gateways)}"] * 4, f"blackhole {net}", f"prohibit {net}"])
        for net in rng.sample(["default", NETS[0], NETS[2], *NETS[5:]], rng.randint(0, 2))
    ]
    return text + (f"\n      routes:{_listed(8, routes)}" if routes else "")


def _bump(rng):
    napt = f"napt: {{address: {rng.choice(HOSTS[-2:])}}}"
    balancer = f"load_balancer: {{address: {HOSTS[-1]}, backends: [{HOSTS[2]}, {HOSTS[5]}]}}"
    return rng.choice([_firewall(rng), _firewall(rng), _firewall(rng), napt, balancer])


def live_edge(rng):
    """A live router, with up to two bumps in the wire on any of its interfaces."""
    functions, links = {"rt": _router(rng)}, []
    ends = {name: f"rt.{name}" for name in LINKS}
    for name in (f"f{n}" for n in range(rng.randint(0, 2))):
        interface = rng.choice(list(LINKS))
        near, far = ("outside", "inside") if interface == "inside" else ("inside", "outside")
        functions[name] = _bump(rng)
        links.append(f"[{ends[interface]}, {name}.{near}]")
        ends[interface] = f"{name}.{far}"
    text = "".join(f"  {name}:\n    {function}\n" for name, function in functions.items())
    sets = {"a": "{}", "b": "{}", "c": f"{{members: [{rng.choice(NETS)}]}}"}
    used = ", ".join(f"{name}: {own}" for name, own in sets.items() if f"set {name}" in text)
    whole = f"sets: {{{used}}}\nfunctions:\n{text}links: [{', '.join(links)}]\n"
    return YamlDraft((whole,), ring=False)


def _next_hop(rng, router):
    if rng.random() < 0.2:
        return NextHop(rng.choice([*REFUSALS, "gone"]))
    name = rng.choice(router.interfaces).name
    gateways = [address_of(parse_prefix(host)) for host in LINKS[name][1]]
    return NextHop(name, rng.choice([*gateways, *gateways, 0]))


def contents(rng, chain):
    def some(most):
        return rng.sample(PREFIXES, rng.randint(0, most))

    def group(router):
        return tuple(_next_hop(rng, router) for _ in range(rng.choice([0, *[1] * 6, 2, 2, 3])))

    sets = {own.name: frozenset(some(4)) for own in chain.sets}
    routes = {r.name: {prefix: group(r) for prefix in some(7)} for r in chain.live_routers}
    return Contents(sets, routes)


def members(chain, held):
    """Each set in full. A router's `specifics` is as small as it may be."""
    sets = {own.name: {*own.members, *held.sets[own.name]} for own in chain.sets}
    for router in chain.live_routers:
        live = held.routes[router.name]
        sets[router.specifics] = {
            p for p in live if any(own != p and covers(own, p) for own in router.own)
        }
    return sets
