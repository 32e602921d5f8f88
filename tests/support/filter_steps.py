"""Chains and frames for rejecting, rate limits, recent lists and MSS clamping."""

import struct

from chainfold.synthesizer.frontends.load import read_chain
from support import packets
from support.packets import ACK, DF, FIN, MF, RST, SYN, icmp, ipv4, tcp, udp

INSIDE, OUTSIDE = "fw.inside", "fw.outside"
SERVER = "198.51.100.2"


def saved(rules, policy="ACCEPT", table="filter"):
    """The output of iptables-save, for rules of the FORWARD chain."""
    lines = [f"-A FORWARD {rule}" for rule in rules]
    return "\n".join([f"*{table}", f":FORWARD {policy} [0:0]", *lines, "COMMIT", ""])


def chain_file(folder, rules, policy="ACCEPT", before="", settings="", after=""):
    """A firewall with these outbound rules. `before` is a line for another function."""
    folder.mkdir(exist_ok=True)
    (folder / "rules.v4").write_text(saved(rules, policy))
    firewall = f"fw: {{firewall: {{outbound: {{file: rules.v4}}, {settings}}}}}"
    (folder / "chain.yaml").write_text(f"functions:\n  {before}\n  {firewall}\n{after}")
    return folder / "chain.yaml"


def chain_of(*arguments, **more):
    return read_chain(chain_file(*arguments, **more))


def patched(frame, at, data):
    """Other bytes in a frame, with the IP checksum put right."""
    frame = frame[:at] + data + frame[at + len(data) :]
    header = frame[14:24] + bytes(2) + frame[26 : packets.transport_at(frame)]
    return frame[:24] + packets.checksum(header).to_bytes(2) + frame[26:]


def syn(source, options=b"", data=b"", port=80, flags=SYN, words=None, **more):
    frame = tcp(source, f"{SERVER}:{port}", flags=flags, payload=options + data, **more)
    at = packets.transport_at(frame)
    offset = bytes([(5 + len(options) // 4 if words is None else words) << 4])
    segment = frame[at : at + 12] + offset + frame[at + 13 : at + 16] + bytes(2) + frame[at + 18 :]
    total = packets.checksum(frame[26:34] + struct.pack("!HH", 6, len(segment)) + segment)
    return frame[:at] + segment[:16] + total.to_bytes(2) + segment[18:]


def mss(size):
    return b"\2\4" + size.to_bytes(2)


def syns():
    """By what is special about each."""
    source = "10.0.0.2:1000"
    return {
        "large": syn(source, mss(1460)),
        "small": syn(source, mss(300)),
        "at an odd offset": syn(source, b"\1" + mss(9000) + b"\3\3\7"),
        "behind another option": syn(source, b"\4\2\1\1" + mss(1460)),
        "with an ACK": syn(source, mss(1460), flags=SYN | ACK),
        "with data": syn(source, mss(1460), b"hello"),
        "with IP options": tcp(source, f"{SERVER}:80", flags=SYN, payload=b"", options=b"\1\1\1\0"),
        "no option": syn(source),
        "other options": syn(source, b"\1\3\3\7"),
        "no option, and padding": syn(source) + bytes(6),
        "no option, and data": syn(source, data=b"hello"),
        "no room": syn(source, b"\1" * 40),
        "header too short": syn(source, words=4),
        "header too long": syn(source, mss(1460), words=9),
        "no SYN": syn(source, mss(1460), flags=ACK),
    }


def rejected():
    """Frames that do and do not deserve an answer, each from an address of its own."""
    hosts = (f"10.0.{n}.{n}" for n in range(1, 250))
    server = f"{SERVER}:80"

    def damaged(frame):
        return frame[:-1] + bytes([frame[-1] ^ 1])

    def cut(frame, size):
        return patched(frame[: 14 + size], 16, size.to_bytes(2))

    frames = [
        tcp(f"{next(hosts)}:9", server, flags=flags, payload=payload)
        for flags in (SYN, ACK, SYN | ACK, FIN, SYN | FIN, 0, RST, RST | ACK)
        for payload in (b"", b"odd")
    ]
    for make in tcp, udp:
        frames += [make(f"{next(hosts)}:9", server, tos=tos) for tos in (1, 2, 3, 0x1C, 0xB8, 0xFF)]
        frames += [make(f"{next(hosts)}:9", server, fragment=f) for f in (DF, 3, MF | 3)]
        frames += [make(f"{next(hosts)}:9", server, payload=b"x" * n) for n in (519, 521, 1300)]
        frames += [cut(make(f"{next(hosts)}:9", server), size) for size in (20, 24, 27)]
        frames += [
            make(f"{next(hosts)}:9", server) + bytes(9),
            make(f"{next(hosts)}:9", server, options=b"\1\1\1\0"),
            make(f"{next(hosts)}:9", server)[:-1],
            damaged(make(f"{next(hosts)}:9", server)),
            cut(make(f"{next(hosts)}:9", server, fragment=MF, payload=b"x" * 99), 44),
            (frame := make(f"{next(hosts)}:9", server))[:24] + b"\1\1" + frame[26:],
        ]
        strange = "224.0.0.9", "255.255.255.255", "127.0.0.1", "0.0.0.0"
        frames += [make(f"{next(hosts)}:9", f"{address}:80") for address in strange]
        frames += [make(f"{address}:9", server) for address in strange]
    frames.append(patched(damaged(udp(f"{next(hosts)}:9", server)), 40, bytes(2)))
    frames += [icmp(next(hosts), SERVER, kind) for kind in (*range(20), 42, 255)]
    frames += [damaged(icmp(next(hosts), SERVER)), cut(icmp(next(hosts), SERVER), 20)]
    for protocol in 4, 33, 47, 50, 51, 89, 132, 136:
        frames.append(ipv4(protocol, f"{next(hosts)}:9", server))
        frames.append(patched(icmp(next(hosts), SERVER), 23, bytes([protocol])))
    return frames


RECENT_RULES = [
    "-p udp --dport 1 -m recent --name a --set -j DROP",
    "-p udp --dport 2 -m recent --name a --rcheck -j DROP",
    "-p udp --dport 3 -m recent --name a --update --hitcount 3 -j DROP",
    "-p udp --dport 4 -m recent --name a ! --update --hitcount 4 -j DROP",
    "-p udp --dport 5 -m recent --name a --remove -j DROP",
    "-p udp --dport 6 -m recent --name a ! --rcheck --rdest --seconds 900 --hitcount 2 -j DROP",
    "-p udp --dport 7 -m recent --name b --mask 255.255.255.0 ! --set --rdest -j DROP",
    "-p udp --dport 8 -m recent --name b --mask 255.255.255.0 --rcheck --hitcount 2 -j DROP",
    "-p udp --dport 9 -m recent --name b --mask 255.255.255.0 ! --remove -j DROP",
]
_HASHED = "-m hashlimit --hashlimit-above 1/hour --hashlimit-burst 3 --hashlimit-mode"
LIMIT_RULES = [
    "-p udp --dport 10 -m limit --limit 1/hour --limit-burst 7 -j DROP",
    f"-p udp --dport 11 {_HASHED} srcip --hashlimit-name a -j DROP",
    f"-p udp --dport 12 {_HASHED} dstip --hashlimit-dstmask 24 --hashlimit-name b -j DROP",
    f"-p udp --dport 13 {_HASHED} srcip,dstip --hashlimit-srcmask 16 --hashlimit-name c -j DROP",
]


def among_few_hosts(rng, count):
    """Datagrams for `RECENT_RULES` and `LIMIT_RULES`, each with its own payload."""
    hosts = "10.0.0.1", "10.0.0.2", "10.0.1.1", "10.1.0.65"
    return [
        udp(f"{source}:9", f"{target}:{rng.randint(1, 13)}", payload=n.to_bytes(2))
        for n in range(count)
        for source, target in [rng.sample(hosts, 2)]
    ]
