"""Seeded random chains and packets, over so few values that they often meet."""

from typing import NamedTuple

from support import packets
from support.packets import ICMP, TCP, UDP

HOSTS = [
    "10.0.0.1",
    "10.0.0.130",
    "10.1.0.1",
    "192.0.2.1",
    "192.0.2.9",
    "198.51.100.7",
    "203.0.113.1",
    "203.0.113.2",
]
NETS = [
    "10.0.0.0/8",
    "10.0.0.0/25",
    "10.0.0.128/25",
    "192.0.2.0/24",
    "192.0.2.8/29",
    "198.51.100/24",
    "203.0.113.0/30",
    "128.0.0.0/1",
]
PORTS = [2000, 2001, 2048, 3000, 4999, 5000, 40000]
RECORD_ROUTE = bytes([7, 11, 4, *bytes(8), 0])


def filter_test(rng):
    side = rng.choice(["src", "dst", "src", "dst", "", "src and dst"])
    compare = rng.choice(["", "", "!=", "<", "<=", ">", ">="])
    common = [
        f"{side} host {rng.choice(HOSTS)}",
        f"{side} net {rng.choice(NETS)}",
        f"{side} net {rng.choice(NETS)}",
        f"{rng.choice(['tcp', 'udp', ''])} {side} port {compare} {rng.choice(PORTS)}",
        f"{rng.choice(['tcp', 'udp', ''])} {side} port {compare} {rng.choice(PORTS)}",
        rng.choice(["(tcp)", "(udp)", "(icmp)", f"ip proto {compare} 6"]),
    ]
    rare = [
        f"ip ttl {compare} {rng.choice([2, 3, 5, 62])}",
        f"tcp opt {rng.choice(['syn', 'ack', 'rst'])}",
        f"icmp type {compare} {rng.choice([0, 8])}",
        f"ip {rng.choice(['dscp', 'tos'])} {compare} {rng.choice([1, 4, 46])}",
        f"ip len {compare} {rng.choice([44, 120])}",
        f"ip hl {compare} 5",
        f"({rng.choice(['ip frag', 'ip unfrag', 'ip ect', 'ip ce'])})",
        f"{side} port & {rng.choice([1, 0x0F0F, 0xFF00])} {compare} {rng.choice([0, 1, 0x0700])}",
        f"{side} host & 255.0.0.255 {rng.choice(HOSTS)}",
        f"ip[{rng.choice(['10', '12:2', '16:4', '19'])}] {compare} {rng.choice([1, 9, 130])}",
        f"{rng.choice(['tcp', 'udp', 'transp'])}[{rng.choice([0, 3, 7, 8, 17, 20])}] & 3 {compare} 1",
    ]
    return rng.choice(common if rng.random() < 0.75 else rare)


def expression(rng, depth=0):
    shape = rng.random() if depth < 2 else 1
    if shape < 0.3:
        return f"({expression(rng, depth + 1)} and {expression(rng, depth + 1)})"
    if shape < 0.4:
        return f"({expression(rng, depth + 1)} or {expression(rng, depth + 1)})"
    if shape < 0.47:
        return f"not {expression(rng, depth + 1)}"
    if shape < 0.49:
        return f"({' '.join(f'({expression(rng, 2)}) {mark}' for mark in ('?', ':', ''))})"
    return filter_test(rng)


def _firewall(rng, ways, straight):
    outputs = [straight, straight, *range(ways), "deny"]
    rules = [f"{rng.choice(outputs)} {expression(rng)}" for _ in range(rng.randint(1, 5))]
    return f"IPFilter({', '.join([*rules, *[f'{straight} all'] * (rng.random() < 0.85)])})"


def _router(rng, ways, straight):
    routes = [
        f"{net} {rng.choice(['', '', rng.choice(HOSTS)])} {rng.randrange(ways)}"
        for net in rng.choices(NETS + HOSTS, k=rng.randint(1, 4))
    ]
    return f"RadixIPLookup({', '.join([*routes, f'0.0.0.0/0 {straight}'])})"


def _classifier(rng, ways, _straight):
    clauses = [
        "9/06",
        "9/11",
        "!9/06",
        "12/0a",
        "16/c0??02",
        "!16/0a00%ff80",
        "22/07d0",
        "8/3f",
        "0/45",
        "!26/0?",
    ]
    patterns = [" ".join(rng.sample(clauses, rng.randint(1, 2))) for _ in range(ways - 1)]
    return f"Classifier({', '.join([*patterns, '-'])})"


def _spec(rng, name, ways, forward, back):
    if rng.random() < 0.1:
        forward, back = rng.randrange(ways), rng.randrange(ways)
    public, one, other = rng.sample(HOSTS, 3)
    mapper = f"{name} :: RoundRobinIPMapper(- - {one} - {forward} {back}, - - {other} - {forward} {back});"
    creating = [
        *[f"pattern {public} 1024-65535 - - {forward} {back}"] * 3,
        f"pattern {public} - - - {forward} {back}",
        f"pattern - - {one} {rng.choice(['-', 3000])} {forward} {back}",
        f"keep {forward} {back}",
        name,
    ]
    return mapper, rng.choice(
        creating if forward > back or rng.random() < 0.3 else ["drop", "drop", f"pass {forward}"]
    )


def _service(rng, ways):
    other = f"out{rng.randrange(ways)}"
    return rng.choice(
        [
            "CheckIPHeader",
            f"CheckIPHeader(BADSRC {rng.choice(HOSTS)})",
            f"SetIPDSCP({rng.choice([1, 46])})",
            f"StoreIPAddress({rng.choice(HOSTS)}, {rng.choice(['src', 'dst'])})",
            "IPMirror",
            f"EtherRewrite(2:0:0:0:7:1, 2:0:0:0:7:{rng.randrange(9)})",
            f"( input -> h :: HashSwitch(16, 4) -> output; h [1] -> {other} )".replace(
                " h ", f" h{rng.getrandbits(30)} "
            ),
            "{ input -> t :: Tee -> output; t [1] -> Unstrip(14) -> ToDevice(copies) }",
            "Unstrip(14) -> VLANEncap(5) -> VLANDecap -> Strip(14) -> MarkIPHeader",
        ]
    )


def function(rng, ways, services):
    """Click source with devices d0, d1 and so on. Packets mostly go from d0 to d1 and back."""
    lines, reading = [], []
    for way in range(ways):
        steps = [
            step
            for step, chance in [
                ("DropBroadcasts", 0.3),
                (f"IPGWOptions({rng.choice(HOSTS)})", 0.3),
                ("DecIPTTL", 1 if services else 0.7),  # Only the TTL ends a loop of copies.
                (f"IPFragmenter({rng.choice([100, 160, 1500])})", 0.2),
            ]
            if rng.random() < chance
        ]
        header = (
            f"EtherEncap(0x0800, 2:0:0:0:{rng.randrange(99)}:1, 2:0:0:0:{way}:2)"
            if rng.random() < 0.7
            else "Unstrip(14)"
        )
        lines.append(
            " -> ".join([f"out{way} :: Null", *steps, header, "Queue", f"ToDevice(d{way});"])
        )
        reading.append(f"FromDevice(d{way}) -> Strip(14) -> MarkIPHeader ->")
    for way, start in enumerate(reading):
        middle = f"{_service(rng, ways)} ->" if services and rng.random() < 0.5 else ""
        lines.append(f"{start} {middle} in{way} :: GetIPAddress(16);")
    outputs = ", ".join(f"out{way}" for way in range(ways))
    if rng.random() < 0.45:
        made = [_spec(rng, f"m{way}", ways, 1 - way % 2, way % 2) for way in range(ways + 1)]
        lines += [mapper for mapper, _ in made]
        lines.append(f"nat :: IPRewriter({', '.join(spec for _, spec in made)});")
        lines += [f"in{way} -> [{way}] nat;" for way in range(1, ways)]
        if rng.random() < 0.25:
            lines.append(f"in0 -> IPClassifier({expression(rng, 1)}, -) => [0, {ways}] nat;")
        else:
            lines.append(f"in0 -> nat; Idle -> [{ways}] nat;")
        if rng.random() < 0.2:
            lines.append(f"nat [0-{ways - 1}] -> {_router(rng, ways, 1)} => {outputs};")
        else:
            lines.append(f"nat => {outputs};")
    else:
        for way in range(ways):
            element = rng.choice([_firewall, _firewall, _router, _router, _classifier])(
                rng, ways, 1 - way % 2
            )
            lines.append(f"in{way} -> {element} => {outputs};")
    return "\n".join(lines)


class Draft(NamedTuple):
    """A line of functions, some with a third port, which leads out or to a later function."""

    functions: tuple[str, ...]
    ring: bool  # The first and the last of the third ports are linked.

    def write(self, folder):
        numbers = range(1, len(self.functions) + 1)
        links = [f"NF_{n}[d1] -> [d0]NF_{n + 1}" for n in numbers[:-1]]
        spare = [n for n in numbers if "FromDevice(d2)" in self.functions[n - 1]]
        if len(spare) > 1 and self.ring:
            links.append(f"NF_{spare.pop(0)}[d2] -> [d2]NF_{spare.pop()}")
        entries = ["[d0]NF_1", f"[d1]NF_{numbers[-1]}", *(f"[d2]NF_{n}" for n in spare)]
        for n in numbers:
            (folder / f"nf{n}.click").write_text(self.functions[n - 1] + "\n")
        modules = "".join(f"NF_{n} = nf{n}.click\n" for n in numbers)
        text = f"[NF_MODULES]\n{modules}[NF_TOPO]\nTOPOLOGY = {'; '.join(links)}\n[ENTRY_POINTS]\nDOMAINS = {', '.join(entries)}\n"
        (folder / "chain.prop").write_text(text)
        return folder / "chain.prop"


def draft(rng, services=False):
    ways = [rng.choice([2, 2, 2, 3]) for _ in range(rng.choices([1, 2, 3, 4], [8, 8, 3, 1])[0])]
    ring = ways.count(3) > 1 and rng.random() < 0.5
    return Draft(tuple(function(rng, count, services) for count in ways), ring)


def write_chain(rng, folder, services=False):
    return draft(rng, services).write(folder)


def variation(rng, odd):
    """Header values that are no part of a flow's identity."""
    more = {
        "ttl": rng.choice([1, 2, 3, 4, 6, *[64] * 12]),
        "tos": rng.choice([0, 0, 0, 1, 3, 4, 184]),
    }
    more["flags"] = rng.choice([packets.SYN, packets.ACK])
    more["payload"] = rng.randbytes(4)
    if odd and rng.random() < 0.3:
        more["payload"] = rng.randbytes(rng.choice([4, 90, 300]))
        more["fragment"] = rng.choice([0, 0, packets.DF, packets.MF, 5])
        more["options"] = rng.choice([b"", b"", RECORD_ROUTE, b"\x94\x04\0\0", b"\x07\x09\x04\0"])
    return more


def packet(rng, odd):
    """With `odd`, it may be a fragment, long, truncated, or not IPv4."""
    proto = rng.choice([TCP, TCP, TCP, UDP, UDP, UDP, ICMP])
    sport = rng.choice([0, 0x800, 0x303] if proto == ICMP else PORTS)
    macs = packets.MACS if rng.random() < 0.95 else b"\xff" * 6 + packets.MACS[6:]
    source, target = rng.sample(HOSTS, 2)
    frame = packets.ipv4(
        proto,
        f"{source}:{sport}",
        f"{target}:{rng.choice(PORTS)}",
        macs=macs,
        **variation(rng, odd),
    )
    if odd and rng.random() < 0.1:
        return rng.choice(
            [
                frame[: rng.randint(14, 42)],
                packets.with_vlan(frame, 5),
                frame[:13] + b"\x06" + frame[14:],
            ]
        )
    return frame
