"""Many chains with the same addresses, on VLANs of two shared ports."""

import statistics
import threading
import time
from contextlib import ExitStack
from itertools import cycle

from chaos.witness import watching
from support.packets import parse, reply_to, udp
from support.running import chainfold
from support.tenancy import chain_file, raw_rack

_SHARE, _ROOM = 200, 16384  # Flows on each core.
_SUBSCRIBER, _SERVER = "100.64.0.2", "198.51.100.7"


def _add(folder, vlan):
    """Each denies a port of its own, so that no two are one build."""
    path = chain_file(folder, f"c{vlan}", [2000 + vlan], "napt" if vlan % 2 else "carrier_nat")
    ports = "--port", f"inside=inside@{vlan}", "--port", f"outside=outside@{vlan}"
    start = time.monotonic()
    chainfold("apply", path, "--name", path.stem, *ports, "--flows", _SHARE)
    return time.monotonic() - start


def _out(vlan, source_port=4000, port=53, subscriber=_SUBSCRIBER):
    return udp(f"{subscriber}:{source_port}", f"{_SERVER}:{port}", payload=vlan.to_bytes(2) * 9)


def _strays(seen):
    return sum(frame[-2:] != vlan.to_bytes(2) for _, vlan, frame in seen)


def _passed(wires, port, frames):
    """`frames` are by VLAN."""
    seen = []
    for vlan, frame in frames:
        wires.put(port, frame, vlan)
        time.sleep(0.003)
        seen += wires.take()
    return seen + wires.take(len(frames) - len(seen), 0.5)


def tenants(folder, target, count=50):
    def small_tables(rack):
        rack.rewriter_options = "--flows", str(_ROOM)

    vlans = range(1, int(count) + 1)
    with raw_rack(folder, target, prepare=small_tables) as (rack, wires), ExitStack() as stack:
        early, late = vlans[: -min(5, len(vlans) // 2)], vlans[-min(5, len(vlans) // 2) :]
        for vlan in early:
            _add(folder, vlan)
        stack.enter_context(watching(rack))
        over, sent, seen = threading.Event(), [], []

        def keep_sending():
            for vlan in cycle(early):
                if over.wait(0.005):
                    return
                wires.put("inside", _out(vlan), vlan)
                sent.append(vlan)
                seen.extend(wires.take())

        (thread := threading.Thread(target=keep_sending, daemon=True)).start()
        seconds = [_add(folder, vlan) for vlan in late]
        over.set()
        thread.join()
        seen += wires.take(len(sent) - len(seen))
        found = {
            "chains": len(rack.status()["chains"]),
            "median seconds to add one of the last": statistics.median(seconds),
            "longest seconds": max(seconds),
            "others' packets meanwhile": len(sent),
            "lost": len(sent) - len(seen),
        }

        # Each opens a flow that no other has, and its reply is tried on its own VLAN and on others.
        opened = _passed(wires, "inside", [(v, _out(v, port=3000 + v)) for v in vlans])
        replies = {vlan: reply_to(frame) for _, vlan, frame in opened}
        home = _passed(wires, "outside", list(replies.items()))
        # A carrier NAT that happens to have chosen the same port takes anyone's packets there.
        pairs = [(v, w) for v in replies for w in replies if 0 < (w - v) % len(vlans) < 5]
        away = [
            (w, replies[v])
            for v, w in pairs
            if w % 2 or parse(replies[w]).target != parse(replies[v]).target
        ]
        crossed = _passed(wires, "outside", away)
        own_rules = _passed(
            wires, "inside", [(v, _out(v, port=2000 + w)) for v in vlans for w in (v, v + 1)]
        )
        found |= {
            "replies that got home": len(home),
            "replies tried on another's VLAN": len(away),
            "packets that crossed": _strays(seen + opened + home + own_rules) + len(crossed),
            "judged by their own chain's rules": sum(
                parse(f).target.endswith(f":{2001 + v}") for _, v, f in own_rules
            )
            * 2
            - len(own_rules),
        }

        for flooder in vlans[:2]:
            for n in range(3 * _SHARE * 2):
                wires.put(
                    "inside", _out(flooder, 5000 + n, subscriber=f"100.64.1.{n % 200}"), flooder
                )
                time.sleep(0.001)
                wires.take()
        wires.take(1 << 30, 1.5)
        status = rack.status()
        found |= {
            "flooders' flows refused": sum(
                c["drops"].get("table_full", 0) for r in status["rewriters"] for c in r["cores"]
            ),
            "most records that a flooder holds": max(chain["flows"] for chain in status["chains"]),
            "others that then open a flow": len(
                _passed(wires, "inside", [(v, _out(v, 4001)) for v in vlans[2:]])
            ),
            "known flows that still work": len(_passed(wires, "outside", list(replies.items()))),
        }
    every = (
        "chains",
        "replies that got home",
        "judged by their own chain's rules",
        "known flows that still work",
    )
    return found, dict.fromkeys(every, len(vlans)) | {
        "longest seconds": (0, 1),
        "lost": 0,
        "packets that crossed": 0,
        "flooders' flows refused": (1, None),
        "most records that a flooder holds": (1, 2 * _SHARE),
        "others that then open a flow": len(vlans) - 2,
    }
