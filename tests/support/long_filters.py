"""Random long filters in several chains, and random one-line edits of them."""

from chainfold.synthesizer.frontends.bundle import Bundle

_EGRESS = "EtherEncap(0x0800, 2:0:0:0:0:1, 2:0:0:0:0:2) -> Queue -> ToDevice"
_INGRESS = "Strip(14) -> MarkIPHeader"
_NAT = "nat :: IPRewriter(pattern 10.1.1.1 1024-65535 - - 0 1, drop);"
_FIREWALL = "  fw: {firewall: {outbound: {file: list.acl}, inbound: {file: list.acl}}}\n"
_NAPT = "  nat: {napt: {address: 10.1.1.1}}\n"
CLICK = {
    "exits": f"""FromDevice(in) -> {_INGRESS} -> f :: IPFilter(RULES);
        f[0] -> {_EGRESS}(out); f[1] -> {_EGRESS}(other);""",
    "behind a router": f"""FromDevice(in) -> {_INGRESS} -> GetIPAddress(16)
        -> r :: RadixIPLookup(10.2.0.0/16 1, 0.0.0.0/0 0); r[1] -> {_EGRESS}(in);
        r[0] -> DecIPTTL -> f :: IPFilter(RULES); f[0] -> {_EGRESS}(out); f[1] -> {_EGRESS}(other);""",
    "before a NAT": f"""{_NAT} FromDevice(in) -> {_INGRESS} -> f :: IPFilter(RULES);
        f[0] -> [0]nat[0] -> {_EGRESS}(out); f[1] -> {_EGRESS}(other);
        FromDevice(out) -> {_INGRESS} -> [1]nat[1] -> {_EGRESS}(in);""",
    "after a NAT": f"""{_NAT} FromDevice(in) -> {_INGRESS} -> [0]nat[0] -> f :: IPFilter(RULES);
        f[0] -> {_EGRESS}(out); f[1] -> {_EGRESS}(other);
        FromDevice(out) -> {_INGRESS} -> [1]nat[1] -> {_EGRESS}(in);""",
    "on replies": f"""{_NAT} FromDevice(in) -> {_INGRESS} -> [0]nat[0] -> {_EGRESS}(out);
        FromDevice(out) -> {_INGRESS} -> [1]nat[1] -> f :: IPFilter(RULES);
        f[0] -> {_EGRESS}(in); f[1] -> {_EGRESS}(other);""",
}
YAML = {
    "firewall, NAPT": f"functions:\n{_FIREWALL}{_NAPT}",
    "NAPT, firewall": f"functions:\n{_NAPT}{_FIREWALL}",
}
SHAPES = [*CLICK, *YAML]


def _network(rng, wide):
    length = 0 if wide else rng.choice((0, 24, 24, 32, 32, 32))
    address = 10 << 24 | rng.randrange(1, 4) << 16 | rng.randrange(1, 9) << 8 | rng.randrange(1, 4)
    address &= -1 << 32 - length
    return ".".join(map(str, address.to_bytes(4))), length


def _ports(rng, new_ranges):
    low = rng.randrange(1, 9000) if new_ranges else 1024
    port = rng.choice((22, 23, 53, 80))
    return rng.choice((None, (port, port), (port, port), (low, low + 2000)))


def rule(rng, shape, wide=False, new_ranges=False):
    source, destination = _network(rng, wide), _network(rng, wide)
    while not (wide or source[1] or destination[1]):
        destination = _network(rng, False)
    protocol = rng.choice(("tcp", "udp") if wide else ("tcp", "tcp", "udp", "ip"))
    ports = [_ports(rng, new_ranges) if rng.random() < share else None for share in (0.2, 1)]
    ends = zip((source, destination), (None, None) if protocol == "ip" else ports, strict=True)
    if shape in YAML:
        words = [rng.choice(("permit", "deny")), protocol]
        for (address, length), own in ends:
            words.append({0: "any", 24: f"{address} 0.0.0.255", 32: f"host {address}"}[length])
            words += ["range {} {}".format(*own)] if own else []
        return " ".join(words)
    tests = [] if protocol == "ip" else [protocol]
    for side, ((address, length), own) in zip(("src", "dst"), ends, strict=True):
        tests += [f"{side} net {address}/{length}"] if length else []
        tests += [f"{side} port >= {own[0]} && {side} port <= {own[1]}"] if own else []
    return f"{rng.choice(('allow', 'deny', '1'))} {' && '.join(tests)}"


def rules(rng, shape, count=210):
    return [rule(rng, shape) for _ in range(count)]


def edited(rng, shape, lines):
    """With one line inserted, changed or deleted, at the top, the end or anywhere."""
    at = rng.choice((0, len(lines) - 1, rng.randrange(len(lines))))
    new = [rule(rng, shape, wide=rng.random() < 0.3, new_ranges=True)]
    added, removed = rng.choice(((new, 0), (new, 1), ([], 1)))
    return [*lines[:at], *added, *lines[at + removed :]]


def bundle(shape, lines):
    if shape in YAML:
        return Bundle("chain.yaml", (("chain.yaml", YAML[shape]), ("list.acl", "\n".join(lines))))
    text = CLICK[shape].replace("RULES", ",\n".join(lines))
    return Bundle("chain.click", (("chain.click", text),))
