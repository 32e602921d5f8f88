"""Every relative link, anchor and source path in the manual leads somewhere."""

import re

import pytest

from support.running import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_FOLDERS = (
    "benchmarks|cli|common|controller|docs|examples|p4src|packaging|ptf-tests|rewriters"
    "|synthesizer|tests|topologies|workers"
)
SOURCE_PATH = re.compile(rf"(?<![\w./-])(?:{SOURCE_FOLDERS})/[\w./*-]*")


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_relative_link_and_anchor_exists(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", [p for p in PAGES if p.name != "CHANGELOG.md"], ids=name_of)
def test_every_source_path_exists(page):
    """A path may have wildcards. One with capitals in it, such as NAME, stands for a new file."""
    paths = {path.rstrip("./") for path in SOURCE_PATH.findall(page.read_text())}
    existing = [path for path in paths if not re.search(r"[A-Z]{2}", path)]
    assert sorted(path for path in existing if not any(ROOT.glob(path))) == []


def test_the_readme_links_to_every_page_of_the_manual():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({name_of(page)}" not in readme] == []
