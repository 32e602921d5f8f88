"""The shared ring by itself: its model, ThreadSanitizer, and the benchmark's verdict."""

import json
import re
import shutil
import subprocess

import pytest

from benchmarks import rings
from support.running import ROOT, need


def run(*command, **more):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **more)


def model_check(folder, *defines):
    need("spin")
    shutil.copy(ROOT / "tests/rewriters/opaque/ring.pml", folder)
    run("spin", *defines, "-a", "ring.pml", cwd=folder, check=True)
    run("cc", "-w", "-DSAFETY", "pan.c", "-o", "pan", cwd=folder, check=True)
    return run("./pan", "-w20", cwd=folder).stdout


def test_the_model_loses_no_wake_up(tmp_path):
    said = model_check(tmp_path)
    assert "errors: 0" in said
    assert "too small" not in said
    assert "not completed" not in said
    assert int(re.search(r"(\d+) states, stored", said)[1]) > 10_000


@pytest.mark.parametrize("bug", ["NO_SECOND_LOOK", "PLAIN_LOAD", "NO_AGEING", "NO_LAST_BATCH"])
def test_the_model_checker_catches_a_seeded_bug(bug, tmp_path):
    assert "pan:1: invalid end state" in model_check(tmp_path, f"-D{bug}")


def stress(folder, serving):
    flags = "-O1", "-g", "-fsanitize=thread", "-D_GNU_SOURCE", "-pthread", f"-I{ROOT}/workers"
    run("cc", *flags, ROOT / "tests/ring_stress.c", serving, "-o", folder / "stress", check=True)
    # Older sanitizers cannot start in the address layouts of newer kernels.
    fixed = ["setarch", "-R"] * (run("setarch", "-R", "true").returncode == 0)
    return run(*fixed, folder / "stress", 2000, env={"TSAN_OPTIONS": "halt_on_error=1"})


def test_the_ring_is_clean_under_thread_sanitizer(tmp_path):
    done = stress(tmp_path, ROOT / "workers/serving.c")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["frames"] > 100_000


def test_thread_sanitizer_catches_a_weaker_ordering(tmp_path):
    text = (ROOT / "workers/serving.c").read_text()
    (tmp_path / "serving.c").write_text(
        text.replace("next, __ATOMIC_RELEASE", "next, __ATOMIC_RELAXED")
    )
    assert "data race" in stress(tmp_path, tmp_path / "serving.c").stderr


def misses(ratio=2, late=0, late_controls=0, lost=0, idle=0):
    lone = {
        "frames": 2000,
        "late": late,
        "control": {"late": late_controls},
        "lost_wake_ups": lost,
        "idle_cpu_us": idle,
    }
    rows = [{"bytes": 64, "over": {"two": 2}}, {"bytes": 1518, "over": {"two": ratio}}]
    return rings.misses({"throughput": rows, "lone": lone})


@pytest.mark.parametrize(
    "measured",
    [
        {"ratio": 1.3},
        {"late": 20},
        {"late": 640, "late_controls": 600},
        {"late": 0, "late_controls": 600},
    ],
    ids=str,
)
def test_the_benchmark_passes_at_its_targets_and_excuses_the_stalls_of_the_host(measured):
    assert misses(**measured) == []


@pytest.mark.parametrize(
    ("measured", "complaint"),
    [
        ({"ratio": 1.29}, "1.29 times what two rings do"),
        ({"late": 21}, "21 lone frames are late, and only 20 may be"),
        ({"late": 800, "late_controls": 600}, "800 lone frames are late"),
        ({"lost": 1}, "wake-ups lost: 1"),
        ({"lost": 1, "late": 500, "late_controls": 600}, "wake-ups lost: 1"),
        ({"idle": 1}, "an idle worker"),
    ],
    ids=str,
)
def test_the_benchmark_fails_on_each_target(measured, complaint):
    (miss,) = misses(**measured)
    assert complaint in miss
