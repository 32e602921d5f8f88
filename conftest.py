"""Tests marked `p4` skip without p4c and BMv2, unless CHAINFOLD_REQUIRE_P4 makes that a failure."""

import os
import shutil

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("p4"):
        missing = [name for name in ("p4c-bm2-ss", "simple_switch_grpc") if not shutil.which(name)]
        if missing:
            pytest.skip(f"P4 is not tested: {' and '.join(missing)} not on PATH")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and item.get_closest_marker("p4")
        and os.environ.get("CHAINFOLD_REQUIRE_P4") == "1"
    ):
        report.outcome, report.longrepr = (
            "failed",
            f"CHAINFOLD_REQUIRE_P4=1, but {report.longrepr[2]}",
        )
    return report
