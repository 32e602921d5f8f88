"""What report.html says of each class is true.

These tests read only the page's text, as an operator would. They draw packets from its matches,
follow its steps, and compare the result with the interpreter's.
"""

import random
import re
from collections import Counter
from html.parser import HTMLParser
from ipaddress import IPv4Address, IPv4Network
from xml.etree.ElementTree import TreeBuilder

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.explain.trace.trace import Tracer
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.synthesizer.report import report
from support import packets, random_chains
from support.running import SLOW, example, slow_but

NAMES = {
    "icmp": 1, "tcp": 6, "udp": 17, "dccp": 33, "sctp": 132, "udplite": 136, "echo-reply": 0,
    "unreachable": 3, "sourcequench": 4, "redirect": 5, "echo": 8, "timeexceeded": 11,
    "parameterproblem": 12, "IPv4": 0x800, "ARP": 0x806, "IPv6": 0x86DD,
}  # fmt: skip
FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32}
# The first byte of each label's field, and the byte after its last.
BYTES = {
    "destination MAC": (0, 6), "source MAC": (6, 12), "EtherType": (12, 14), "TTL": (22, 23),
    "IP length": (16, 18), "protocol": (23, 24), "source": (26, 30), "destination": (30, 34),
    "source port": (34, 36), "destination port": (36, 38), "ICMP type": (34, 35),
    "ICMP code": (35, 36), "TCP flags": (47, 48), "quoted source": (54, 58),
    "quoted destination": (58, 62),
}  # fmt: skip
MIRROR = {"source": "destination", "source port": "destination port"}
MIRROR |= {b: a for a, b in MIRROR.items()}


class Unsure(Exception):
    """The page leaves the outcome open, or uses words that this reader does not know."""


class Tree(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.builder = TreeBuilder()
        self.feed(source)
        self.root = self.builder.close()

    def handle_starttag(self, tag, attributes):
        if tag != "meta":
            self.builder.start(tag, dict(attributes))

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)


def words(element):
    return " ".join("".join(element.itertext()).split())


def number(text):
    if ":" in text:
        return int(text.replace(":", ""), 16)
    return int(IPv4Address(text)) if "." in text else NAMES[text] if text in NAMES else int(text, 0)


def span(text):
    if "/" in text:
        return int(IPv4Network(text)[0]), int(IPv4Network(text)[-1])
    if text.startswith("at least "):
        return int(text.split()[2]), 1 << 16
    low, _, high = text.partition("-") if text not in NAMES else (text, "", "")
    return number(low), number(high or low)


def fields_of(frame):
    seen = {label: int.from_bytes(frame[a:b]) for label, (a, b) in BYTES.items()}
    return seen | {"DSCP": frame[15] >> 2, "ECN": frame[15] & 3, "frame length": len(frame)}


def meets(seen, terms):
    return all(any(has(seen, label, value) for value in values) for label, values in terms)


def has(seen, label, text):
    if label == "content" and text.startswith("at least"):
        return seen["frame length"] - 34 >= int(text.split()[2])
    if seen.get(label) is None or "mask" in text:
        raise Unsure
    if label == "TCP flags":
        wanted = (flag.rpartition(" ") for flag in text.split(" and "))
        return all(bool(seen[label] & FLAGS[name]) != bool(negated) for negated, _, name in wanted)
    low, high = span(text)
    return low <= seen[label] <= high


def terms_in(element):
    found = [term for term in element.findall("span[@class='term']") if len(term)]
    return [(term.text.strip(), term[0].text.split(" or ")) for term in found]


class Match:
    def __init__(self, owner, element):
        origin, match, lines = element
        self.owner, self.origin, self.text = owner, words(origin), words(match)
        self.terms = terms_in(match)
        self.exceptions = [terms_in(item) for item in match.findall("details/ul/li")]
        self.frames = match.findtext("span[@class='term frames']", "ordinary")
        self.lines = [words(line) for line in lines]

    def takes(self, seen):
        return meets(seen, self.terms) and not any(meets(seen, e) for e in self.exceptions)

    def draw(self, rng):
        """A packet near the match's edges, or None if it is among the exceptions."""
        chosen = {
            "protocol": rng.choice([6, 17, 1]), "TTL": rng.choice([1, 2, 3, *[64] * 6]),
            "source": number(rng.choice(random_chains.HOSTS)), "source port": 2000,
            "destination": number(rng.choice(random_chains.HOSTS)), "DSCP": 0, "ECN": 0,
            "destination port": rng.choice([25, 53, 443, *random_chains.PORTS]),
            "ICMP type": 8, "ICMP code": 0, "quoted source": 0, "quoted destination": 0,
        }  # fmt: skip
        for label, values in self.terms:
            if label in chosen and "mask" not in (value := rng.choice(values)):
                low, high = span(value)
                chosen[label] = rng.choice([low, high, rng.randint(low, high)])
        if chosen["protocol"] == 1:
            chosen["source port"] = chosen["ICMP type"] << 8 | chosen["ICMP code"]
        source, target = (f"{IPv4Address(chosen[end])}:{chosen[end + ' port']}" for end in ("source", "destination"))  # fmt: skip
        quote = bytes(12) + chosen["quoted source"].to_bytes(4) + chosen["quoted destination"].to_bytes(4)  # fmt: skip
        frame = packets.ipv4(
            chosen["protocol"], source, target, ttl=chosen["TTL"], payload=quote,
            tos=chosen["DSCP"] << 2 | chosen["ECN"], flags=rng.choice([2, 2, 16]),
        )  # fmt: skip
        return frame if self.takes(fields_of(frame)) else None


class Class:
    def __init__(self, section):
        self.title, self.text = section.findtext("h3"), words(section)
        roles = section.find("dl")
        self.roles = {words(a): b for a, b in zip(roles[::2], roles[1::2], strict=True)}
        self.steps = roles.find("dd/ol")
        self.matches = [Match(self, row) for row in section.iterfind(".//div[@class='match']")]


class Page:
    def __init__(self, path, target="ovs"):
        self.chain = read_chain(path)
        self.compiled = compile_chain(self.chain, Options(target))
        self.source = report.files(path.name, self.chain, self.compiled)["report.html"].decode()
        self.root = Tree(self.source).root
        self.classes = [Class(section) for section in self.root.iter("section")]
        self.matches = [m for c in self.classes for m in c.matches if m.frames == "ordinary"]

    def classify(self, origin, seen):
        """The one class that takes a packet."""
        whole = (m for m in self.matches if m.origin == origin and "Cut short" not in m.text)
        found = {m.owner for m in whole if m.takes(seen)}
        if not found and "Cut short" in self.source:
            raise Unsure
        [owner] = found
        return owner

    def follow(self, steps, seen, request):
        """The exit that `steps` give, or None for a drop. Fields of `seen` become what they say:
        a number, a list of texts that it may be, or None. `request` is what a reply answers."""
        for step in steps:
            text = " ".join(step.text.split())
            if text == "Drops the packet.":
                return None
            if found := re.match(r"(Drops the packet if its TTL is|Lowers the TTL by) (\d+)", text):
                if seen["TTL"] <= int(found[2]):
                    return None
                seen["TTL"] -= int(found[2]) if text.startswith("Lowers") else 0
            elif found := re.fullmatch(r"Sends the packet out of (\S+)\.", text):
                return found[1]
            elif text.startswith(("Sets ", "Finds the packet's flow")) and not len(step):
                self.set_fields(text, seen)
                seen["opened"] = seen.get("opened") or text.startswith("Finds")
            elif text.startswith("Addresses the frame"):
                seen["destination MAC"] = seen["source MAC"] = None
            elif text.startswith("Finds the subscriber's mapping") and seen["protocol"] in (6, 17):
                if (
                    not seen["source port"]
                    or not seen["destination port"]
                    or seen["TCP flags"] == 16
                ):
                    raise Unsure  # It may be refused.
                seen["source"], seen["source port"] = re.findall(r"[\d.]+/\d+", text), None
            elif text.startswith("Finds the mapping or the forward") and request:
                for label in "destination", "destination port":
                    seen[label] = request[MIRROR[label]]
            elif text.startswith("Looks the packet up"):
                if seen.get("opened"):
                    raise Unsure  # It may find the flow that it has just opened.
                missed, *hits = step.find("ul")
                if not request:
                    return self.follow(missed.find("ol"), seen, None)
                if len(hits) != 1 or "reply" not in hits[0].text or "either" in hits[0].text:
                    raise Unsure
                for label in re.findall(r"the ((?:source|destination)(?: port)?)", hits[0].text):
                    seen[label] = request[MIRROR[label]]
                return self.follow(hits[0].find("ol"), seen, None)
            elif text.startswith("Classifies the packet again"):
                if any(isinstance(value, list) for value in seen.values()):
                    raise Unsure
                return self.follow(self.classify(step.findtext("a"), seen).steps, seen, request)
            else:
                raise Unsure
        raise AssertionError("the steps end without a fate")

    @staticmethod
    def set_fields(text, seen):
        settings = re.findall(r"the ((?:source|destination)(?: port| MAC)?|EtherType) to (?:one of )?([-\w.:]*\w)", text)  # fmt: skip
        if "nothing more" in text or "more" in text.split():
            raise Unsure
        for label in dict(settings):
            values = [value for own, value in settings if own == label]
            if " either " in text and label not in text.partition(" either ")[0]:
                values.append(str(seen[label]))  # Another choice may leave it alone.
            seen[label] = number(values[0]) if len(values) == 1 and "-" not in values[0] else values

    def check(self, interpreter, port, frame, request=None):
        """Asserts that the page is right about `frame`, and returns what came out."""
        seen = fields_of(frame)
        exit_port = self.follow(self.classify(port, seen).steps, seen, request)
        outputs = interpreter.send(port, frame)
        assert [output.port for output in outputs] == ([exit_port] if exit_port else []), (
            frame.hex()
        )
        for output in outputs:
            real = fields_of(output.frame)
            for label in ("TTL", "destination MAC", "source MAC", *MIRROR):
                if isinstance(seen[label], list):
                    assert meets(real, [(label, seen[label])]), (label, frame.hex())
                elif seen[label] is not None:
                    assert real[label] == seen[label], (label, frame.hex())
        return outputs

    def draws(self, rng, count):
        for match in self.matches:
            for _ in range(count if match.origin in self.chain.entries else 0):
                try:
                    if "Cut short" not in match.text and (frame := match.draw(rng)):
                        yield match, frame
                except Unsure:
                    pass

    def check_draws(self, rng, count, replies):
        checked = Counter()
        for match, frame in self.draws(rng, count):
            interpreter = Interpreter(self.chain)
            interpreter.memory.presumes = True
            try:
                assert self.classify(match.origin, fields_of(frame)) is match.owner
                outputs = self.check(interpreter, match.origin, frame)
                checked["forwarded" if outputs else "dropped"] += 1
                if replies and outputs and "new or known flow" in match.owner.title:
                    reply = packets.reply_to(outputs[0].frame)
                    if self.check(interpreter, outputs[0].port, reply, fields_of(frame)):
                        checked["replies"] += 1
            except Unsure:
                pass
        return checked


@pytest.fixture(scope="module")
def pages():
    made = {}
    return lambda name: made.get(name) or made.setdefault(name, Page(example(name)))


@pytest.mark.parametrize(
    "name", ["carrier-edge", "isp-edge", "napt-fw-lb", pytest.param("operator-files", marks=SLOW)]
)
def test_a_packet_drawn_from_a_match_meets_the_shown_fate(pages, name):
    page = pages(name)
    checked = page.check_draws(random.Random(1), 5, replies=True)
    assert "Cut short" not in page.source
    assert min(checked[kind] for kind in ("forwarded", "dropped", "replies")) >= 3, checked


@pytest.mark.parametrize(
    "seeds", slow_but([range(n, n + 10) for n in range(0, 200, 10)], range(10))
)
def test_the_page_of_a_random_chain_is_true(tmp_path, seeds):
    checked = Counter()
    for seed in seeds:
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        try:
            page = Page(random_chains.write_chain(rng, folder, seed % 2), "software")
        except ChainfoldError:
            continue
        checked += page.check_draws(rng, 3, replies=False)
    assert checked["forwarded"] and checked["dropped"]


@pytest.mark.parametrize("target", slow_but(["ovs", "openflow13", "p4", "tofino"], "ovs"))
def test_the_switch_does_what_the_page_says(pages, target):
    page = pages("carrier-edge") if target == "ovs" else Page(example("carrier-edge"), target)
    doubtful = [
        m for c in page.classes for m in c.matches if m.frames.startswith("perhaps a fragment")
    ]
    checked = Counter()
    for match, frame in page.draws(random.Random(2), 3):
        if "may leave" in match.text or (doubtful and bytes(2) in (frame[34:36], frame[36:38])):
            continue
        steps = Tracer(page.chain, page.compiled).send(match.origin, frame).compiled.steps
        rewriter = [step.where for step in steps if step.where.startswith(("rewriter", "then"))]
        role = words(match.owner.roles["switch"])
        said = "tags" if role.startswith("Tags") else "alone"
        if "leaves these" in match.text or "unclassified" in role:
            said = "unclassified"
        did = (
            "alone"
            if not rewriter
            else "unclassified"
            if rewriter[0] == "rewriter list"
            else "tags"
        )
        assert said == did, (match.text, frame.hex())
        checked[said] += 1
    assert len(checked) == 3


def class_of(page, port, frame):
    found = page.classify(port, fields_of(frame))
    return found, next(m for m in found.matches if m.origin == port and m.takes(fields_of(frame)))


def test_a_carrier_nats_class_shows_its_lines_and_its_state(pages):
    page = pages("carrier-edge")
    found, match = class_of(page, "fw.inside", packets.tcp("100.64.0.2:1", "198.51.100.7:443"))
    assert match.terms == [("source", ["100.64.0.0/10"])]
    assert match.lines[:2] == [
        "edge.cfg:8 permit ip 100.64.0.0 0.63.255.255 any",
        "routes.txt:2 default 192.0.2.1",
    ]
    assert "The mappings of nat (carrier NAT) chain.yaml:14" in words(found.roles["state"])
    assert "no state" not in page.source
    assert "in blocks of 256" in page.source
    assert "<td>tcp</td><td>203.0.113.1:443</td><td>100.64.0.3:8443</td>" in page.source
    _, match = class_of(page, "fw.inside", packets.tcp("100.64.0.2:1", "198.51.100.7:25"))
    assert match.lines == ["edge.cfg:5 deny tcp any any eq smtp"]


def test_frames_that_are_not_ipv4_have_their_classes(pages):
    matches = [
        m for c in pages("carrier-edge").classes for m in c.matches if m.frames == "not IPv4"
    ]
    inside = {m.owner.title.partition(": ")[2]: m.terms for m in matches if m.origin == "fw.inside"}
    assert inside["out of nat.outside"] == [("EtherType", ["IPv6"])]
    assert ("ARP target", ["100.64.0.1", "203.0.113.0/30"]) in inside["answer ARP"]


@SLOW
def test_a_class_of_fragments_shows_where_they_enter(pages):
    tagged = (c for c in pages("operator-files").classes if "Tags" in words(c.roles["switch"]))
    firsts = [c.matches[0] for c in tagged if "give a fragment" in c.title]
    assert len(firsts) > 1
    assert all("a later fragment" in m.text and not m.origin.startswith("pass") for m in firsts)


def test_a_folded_napt_and_load_balancer_show_both_tables(pages):
    found, _ = class_of(
        pages("napt-fw-lb"), "NF_1.clients", packets.tcp("10.0.0.2:1", "192.0.2.80:80")
    )
    state = words(found.roles["state"])
    assert "NF_1/napt (NAPT), folded into the entries of NF_3/balancer" in state
    assert "NF_3/balancer (load balancer)" in state
    assert "172.16.0.11 or the destination to 172.16.0.12" in words(found.steps)


@SLOW
@pytest.mark.parametrize("count", [1500, 30_000])
def test_a_long_list_is_cut_short_and_says_so(click, count):
    rules = (f"{'deny' if n % 3 else 'allow'} src host {IPv4Address(0x0A000000 + n)} and tcp dst port {n + 1}" for n in range(count))  # fmt: skip
    text = ",\n".join([*rules, "deny src net 10.0.0.0/8", "allow all"])
    page = Page(click(f"FromDevice(a) -> MarkIPHeader(14) -> IPFilter(\n{text}) -> ToDevice(b);"))
    passed = next(c for c in page.classes if "out of" in c.title)
    assert "Cut short: more matches" in passed.text
    assert len(page.source) < 400_000
    assert page.check_draws(random.Random(3), 1, replies=False)["forwarded"] > 50


def test_a_match_says_when_its_exceptions_are_cut_short(click):
    rules = ",\n".join(f"deny src host 10.0.{n}.1" for n in range(100))
    page = Page(click(f"FromDevice(a) -> MarkIPHeader(14) -> IPFilter(\n{rules},\nallow all) -> ToDevice(b);"))  # fmt: skip
    [match] = next(c for c in page.classes if "out of" in c.title).matches
    assert len(match.exceptions) == 60
    assert "Cut short: 40 more earlier rules may take some of these packets." in match.text


def test_a_class_says_when_its_matches_are_cut_short(click):
    rules = ",\n".join(f"allow src host 10.0.{n >> 8}.{n & 255} and ip ttl {n % 200}" for n in range(410))  # fmt: skip
    page = Page(click(f"FromDevice(a) -> MarkIPHeader(14) -> IPFilter(\n{rules}) -> ToDevice(b);"), "software")  # fmt: skip
    passed = next(c for c in page.classes if "out of" in c.title)
    assert len(passed.matches) == 400 and "Cut short: more matches" in passed.text


def test_a_quoted_line_stays_text(click):
    line = "deny tcp /* </code><script>alert(1)</script> {{ 7 * 7 }} */"
    page = Page(click(f"FromDevice(a) -> MarkIPHeader(14) -> IPFilter(\n{line},\nallow all) -> ToDevice(b);"))  # fmt: skip
    assert not list(page.root.iter("script"))
    assert any(shown.endswith(f":2 {line}") for m in page.matches for shown in m.lines)
