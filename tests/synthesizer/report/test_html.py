"""The page that `compile` writes, its progress lines, and the commands that start a chain."""

import io
import json
import re
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from chainfold.cli.progress import Progress
from chainfold.synthesizer.driver import TARGETS, Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.report import report
from support.running import ROOT, chainfold, compile_to, example


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts, self.rows = set(), [], [], []
        self.pictures = [
            ElementTree.fromstring(s) for s in re.findall(r"<svg.*?</svg>", source, re.DOTALL)
        ]
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data)
            if self.rows:
                self.rows[-1].append(data)

    def row(self, name):
        return next(row for row in self.rows if row[0] == name)


def files_of(path, target="ovs"):
    chain = read_chain(path)
    return report.files(path.name, chain, compile_chain(chain, Options(target)))


def boxes(picture):
    return {box[1].text: [line.text for line in box[2:]] for box in picture.findall("g")}


@pytest.mark.parametrize("target", TARGETS)
def test_the_page_says_what_the_report_does_and_loads_nothing(target):
    files = files_of(example("isp-edge"), target)
    page, found = Page(files["report.html"].decode()), json.loads(files["report.json"])
    said = [d["name"] for d in found["deviations"]]
    for number, listed in enumerate(found["classes"], 1):
        assert page.row(str(number))[1] == listed["in"]
    assert set(said + found["warnings"]) <= set(page.texts)
    for table in found["tables"]:
        assert page.row(table["name"])[1:3] == [table["kind"], f"{table['entries']:,}"]
    assert not page.tags & {"script", "link", "img", "iframe", "object"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


@pytest.mark.parametrize(
    ("target", "size", "shards"),
    [("p4", 65536, ["32,768", "0.4%"]), ("tofino", 13824, ["4,096", "3.1%"])],
)
def test_a_p4_table_shows_its_size(target, size, shards):
    page = Page(files_of(example("isp-edge"), target)["report.html"].decode())
    assert page.row("stage_1.acl")[3] == f"{size:,}"
    assert page.row("shards")[2:5] == ["129", *shards]


def test_the_pictures_show_the_functions_and_what_they_became():
    before, after = Page(files_of(example("two-zones"))["report.html"].decode()).pictures
    assert [title.split()[0] for title in boxes(before)] == [
        "NF_1.zone1", "NF_2.zone2", "NF_1", "NF_2", "NF_3", "NF_3.outside",
    ]  # fmt: skip
    assert "StaticIPLookup: 2 routes" in boxes(before)["NF_3 · edge.click"]
    assert [wire.get("marker-start") for wire in before.findall("path")] == ["url(#before-tip)"] * 5
    assert boxes(after)["1 rewriter"] == ["flows of NF_3/napt"]


def test_compile_writes_the_same_page_every_time(tmp_path):
    for folder in "12":
        compile_to(tmp_path / folder, example("napt-fw-lb"), "ovs")
    assert (tmp_path / "1/report.html").read_bytes() == (tmp_path / "2/report.html").read_bytes()


def test_users_text_stays_text(click):
    source = 'FromDevice("<script>&") -> MarkIPHeader(14) -> hop :: DecIPTTL -> hop;'
    name = '<img src=x onerror="1">\x1b\udcff.click'
    page = Page(files_of(click(source, name))["report.html"].decode())
    assert not page.tags & {"script", "img"}
    assert "NF_1.<script>&" in boxes(page.pictures[0])
    shown = '<img src=x onerror="1">\\x1b\\udcff.click'
    assert shown in page.texts and any(shown in text and "loop" in text for text in page.texts)


def test_a_large_chain_makes_a_small_page(tmp_path):
    count, exits = 40, 260
    routes = ", ".join(f"10.{n >> 8}.{n & 255}.0/24 {n % exits}" for n in range(2000))
    ends = ", ".join(f"EtherEncap(0x0800, 02:00:00:00:00:01, 02:00:00:00:{n >> 8:02x}:{n & 255:02x})" for n in range(exits))  # fmt: skip
    (tmp_path / "last.click").write_text(
        f"FromDevice(a) -> Strip(14) -> MarkIPHeader -> GetIPAddress(16) -> RadixIPLookup({routes}) => {ends} -> ToDevice(b);"
    )
    (tmp_path / "wire.click").write_text(f"FromDevice(a) -> {'Counter -> ' * 100} ToDevice(b);")
    modules = "".join(
        f"F{n} = {'last' if n == count else 'wire'}.click\n" for n in range(1, count + 1)
    )
    links = "; ".join(f"F{n}[b] -> [a]F{n + 1}" for n in range(1, count))
    path = tmp_path / "chain.prop"
    path.write_text(
        f"[NF_MODULES]\n{modules}[NF_TOPO]\nTOPOLOGY = {links}\n[ENTRY_POINTS]\nDOMAINS = [a]F1\n"
    )
    source = files_of(path, "software")["report.html"].decode()
    assert len(source) < 400_000
    assert (
        "The first 24 functions are drawn." in source
        and "And 61 more, which are not shown." in source
    )
    assert next(iter(boxes(Page(source).pictures[0]))) == "F1.a"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def show_phases(stream):
    with Progress("reading", stream, quiet_s=0) as progress:
        for phase in "reading", "writing":
            progress(phase)
            while phase not in stream.getvalue():
                time.sleep(0.01)
    return re.sub(r"\[ *\d+ s\]", "[t]", stream.getvalue())


def test_progress_is_lines_in_a_log_and_one_erased_line_on_a_terminal():
    assert show_phases(io.StringIO()) == "[t] reading\n[t] writing\n"
    assert re.fullmatch(r"(\r\[t\] reading)+(\r\[t\] writing)+\r +\r", show_phases(Terminal()))


def test_a_short_compile_shows_no_progress():
    chain, phases, stream = read_chain(example("isp-edge")), [], Terminal()
    with Progress("reading", stream, quiet_s=60):
        compile_chain(chain, Options("ovs"), phases.append)
    assert not stream.getvalue()
    assert "deriving the traffic classes" in phases


def test_init_writes_a_chain_that_compiles_and_never_overwrites(tmp_path):
    chainfold("init", cwd=tmp_path)
    assert compile_to(tmp_path / "out", tmp_path / "chain.yaml", "ovs")["tcus"] > 1
    (tmp_path / "chain.yaml").write_text("mine")
    assert "already exists" in chainfold("init", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "chain.yaml").read_text() == "mine"
    assert "cannot write" in chainfold("init", tmp_path / "no/such.yaml", status=2).stderr


def test_schema_prints_a_json_schema():
    assert "functions" in json.loads(chainfold("schema").stdout)["properties"]


def test_examples_lists_every_example():
    listed = [Path(line).parent.name for line in chainfold("examples").stdout.splitlines()]
    assert listed == sorted(folder.name for folder in (ROOT / "examples").iterdir())
