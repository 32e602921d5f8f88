"""Short runs of the checks of `make chaos`. How long anything takes is left to that."""

import pytest

from chaos.checks import CHECKS, shortfalls
from support.isolating import isolated
from support.running import SLOW

P4 = pytest.mark.p4


@pytest.mark.parametrize(
    ("check", "target", "more"),
    [
        ("applies", "openflow13", [4, "napt"]),
        pytest.param("applies", "p4", [4], marks=P4),
        pytest.param("scaling", "ovs", ["napt"], marks=SLOW),
        ("stop", "ovs", []),
        pytest.param("killed-in-apply", "ovs", [9], marks=SLOW),
        pytest.param("standby", "ovs", [], marks=SLOW),
        pytest.param("refusals", "ovs", [], marks=SLOW),
        pytest.param("repairs", "p4", [], marks=P4),
        pytest.param("uplinks", "p4", [], marks=[P4, SLOW]),
        pytest.param("growing", "ovs", [], marks=SLOW),
        pytest.param("lone-rewriter", "ovs", [], marks=SLOW),
        pytest.param("control-cut", "ovs", [], marks=SLOW),
        ("tenants", "ovs", [4]),
        pytest.param("tenants", "p4", [4], marks=P4),
    ],
)
@pytest.mark.slow
@isolated
def test_a_check_of_make_chaos(folder, check, target, more):
    found, wanted = CHECKS[check](folder, target, *more)
    assert not [key for key in shortfalls(found, wanted) if "seconds" not in key], found
