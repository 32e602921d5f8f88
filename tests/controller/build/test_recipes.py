"""What a build's key depends on, and what it does not."""

import shutil
from dataclasses import replace

import pytest

from chainfold.controller.build import job, recipes
from chainfold.synthesizer.backends.p4.source import folder_or_bundled
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.bundle import Bundle

OPTIONS = Options("ovs", rewriters=0)
WIRE = Bundle("c.click", (("c.click", "FromDevice(a) -> ToDevice(b)"),))


def key(options, bundle=WIRE):
    return recipes.key(recipes.recipe_for(options), bundle, options.keep_rules)


def test_each_setting_option_and_source_gives_another_key():
    changes = (
        {},
        {"target": "openflow13"},
        {"exact": True},
        {"max_tables": 64},
        {"keep_rules": True},
    )
    keys = [key(replace(OPTIONS, **change)) for change in changes]
    keys += [key(OPTIONS, WIRE._replace(defines=(("A", "1"),)))]
    keys += [key(OPTIONS, WIRE._replace(files=(("c.click", "FromDevice(a) -> Discard"),)))]
    assert len(set(keys)) == len(keys) and key(OPTIONS) == keys[0]


def test_a_p4_program_counts_by_its_contents_and_not_by_its_path(tmp_path):
    bundled = replace(OPTIONS, target="p4")
    copy = replace(bundled, p4src=shutil.copytree(folder_or_bundled(None), tmp_path / "p4src"))
    (copy.p4src / "notes.txt").write_text("Not part of the program.")
    recipe = recipes.recipe_for(copy)
    assert key(copy) == key(bundled)
    with (copy.p4src / "shared/sizes.p4").open("a") as file:
        file.write("const bit<32> MORE = 1;\n")
    assert key(copy) != key(bundled)
    with pytest.raises(recipes.Outdated, match="has been edited"):
        job.build(WIRE, copy, recipe, None)


def test_files_that_no_longer_compile_do_not_bar_the_diff_of_their_repair():
    refused = WIRE._replace(files=(("c.click", "FromDevice(a) -> -> ToDevice(b)"),))
    [line] = job.changes(refused, WIRE)
    assert "no longer compile: c.click:1" in line
