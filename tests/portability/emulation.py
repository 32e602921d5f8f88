"""A pytest plugin for a rewriter under qemu-user, which passes on no option of a packet socket.

Such a rewriter cannot use a Linux interface, and so cannot be wired to a switch.
"""

import pytest

REASON = "qemu-user cannot run a rewriter on a Linux interface"
SWITCHES = ("ovs", "openflow13", "bmv2")
# What DPDK's af_packet driver says when its first option is refused.
REFUSAL = "could not set PACKET_VERSION on AF_PACKET socket"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Skips a test's runs through a switch, and keeps its run without one even if that is slow."""
    for item in items:
        via = item.callspec.params.get("via") if hasattr(item, "callspec") else None
        if via in SWITCHES:
            item.add_marker(pytest.mark.skip(REASON))
        elif via == "software":
            item.own_markers = [mark for mark in item.own_markers if mark.name != "slow"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skips any other test that fails because of the driver's refusal."""
    report = yield
    if report.failed and call.excinfo and REFUSAL in str(call.excinfo.value):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, REASON)
    return report
