"""The shipped alert rules, as Prometheus itself evaluates them."""

import json
import re
import shutil
import subprocess
from importlib.resources import files

import pytest

from chainfold.controller.api.metrics import exposition
from chainfold.controller.rack.health.degradation import REASONS
from support.running import ROOT

RULES = files("chainfold.controller.api") / "alerts.yml"  # As it is installed.
WELL = {
    "chainfold_leader": 1,
    "chainfold_healthy": 1,
    'chainfold_chain_healthy{chain="a"}': 1,
    'chainfold_pool_fullest_shard_ratio{chain="a",nat="nat"}': 0.8,
    'chainfold_core_table_ratio{rewriter="r1",core="0"}': 0.8,
    'chainfold_connections_fullest_core_ratio{chain="a",firewall="fw"}': 0.8,
    'chainfold_flowspec_refused{chain="a"}': 0,
    'chainfold_bundle_member_in_use{bundle="up",port="2"}': 1,
    'chainfold_routes{chain="a",router="rt"}': 80,
    'chainfold_routes_limit{chain="a",router="rt"}': 100,
    'chainfold_set_members{chain="a",set="bad"}': 80,
    'chainfold_set_limit{chain="a",set="bad"}': 100,
    'chainfold_filter_refusals_total{chain="a",kind="set"}': 3,
    'chainfold_device_link_up{rewriter="r1",device="d"}': 1,
    'chainfold_device_drops_total{rewriter="r1",device="d",reason="imissed"}': 3,
    'chainfold_device_drops_total{rewriter="r1",device="d",reason="ierrors"}': 3,
    'chainfold_drops_total{rewriter="r1",core="0",reason="ring_full"}': 3,
} | {f'chainfold_degraded{{reason="{reason}"}}': 0 for reason in REASONS}
BY_REASON = {
    "SubscribersCutOff": "shards_unserved port_down gateway_silent worker_detached",
    "NewFlowsRefused": "blocks_exhausted ports_exhausted table_full",
    "RecordsAtRisk": "log_failing store_failing",
    "SwitchUnsafe": "switch_unsafe revalidators_stuck",
    "ControlLost": "switch_unreachable rewriter_unreachable",
    "RewriterOut": "rewriter_down rewriter_refuses",
    "FeedFailing": "route_feed agent_silent",
    "FiltersMissing": "filters_missing",
    "NeedsAttention": "stale_build other_p4_program repair_failing controller_problem",
}
CASES = [
    ({}, None),
    ({"chainfold_healthy": 0, 'chainfold_chain_healthy{chain="a"}': 0}, "RackDown"),
    ({'chainfold_chain_healthy{chain="a"}': 0}, "ChainDown"),
    ({'chainfold_pool_fullest_shard_ratio{chain="a",nat="nat"}': 0.9}, "PoolNearlyFull"),
    ({'chainfold_core_table_ratio{rewriter="r1",core="0"}': 0.9}, "TableNearlyFull"),
    (
        {'chainfold_connections_fullest_core_ratio{chain="a",firewall="fw"}': 0.9},
        "ConnectionsNearlyFull",
    ),
    ({'chainfold_flowspec_refused{chain="a"}': 1}, "FiltersMissing"),
    ({'chainfold_bundle_member_in_use{bundle="up",port="2"}': 0}, "BundleMemberOut"),
    ({'chainfold_routes{chain="a",router="rt"}': 95}, "LimitNearlyReached"),
    ({'chainfold_set_members{chain="a",set="bad"}': 95}, "LimitNearlyReached"),
    ({'chainfold_filter_refusals_total{chain="a",kind="set"}': "4+1"}, "EditRefused"),
    ({'chainfold_device_link_up{rewriter="r1",device="d"}': 0}, "RewriterLinkDown"),
    (
        {'chainfold_device_drops_total{rewriter="r1",device="d",reason="imissed"}': "4+1"},
        "RewriterOverloaded",
    ),
    (
        {'chainfold_drops_total{rewriter="r1",core="0",reason="ring_full"}': "4+1"},
        "RewriterOverloaded",
    ),
    (
        {'chainfold_device_drops_total{rewriter="r1",device="d",reason="ierrors"}': "4+1"},
        "LinkErrors",
    ),
    ({"chainfold_leader": 0}, "NoController"),
    (dict.fromkeys(WELL), "NoController"),  # It is no longer scraped.
    *(
        ({f'chainfold_degraded{{reason="{reason}"}}': 1}, alert)
        for alert, reasons in BY_REASON.items()
        for reason in reasons.split()
    ),
]


def series(name, later):
    """Well for a minute, and then `later`, with a sample every 10 s."""
    metric, _, labels = name.removesuffix("}").partition("{")
    return {
        "series": f'{metric}{{job="rack",instance="one",{labels}}}',
        "values": f"{WELL[name]}x6 " + ("stale" if later is None else f"{later}x110"),
    }


def firing(at, alert):
    return {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": at,
        "exp_samples": [{"labels": f'{{alertname="Chainfold{alert}"}}', "value": 1}] * bool(alert),
    }


@pytest.mark.skipif(
    not shutil.which("promtool"), reason="the alert rules are not tested: promtool is not on PATH"
)
def test_each_trouble_fires_its_own_alert_and_only_once_it_has_lasted(tmp_path):
    tests = [
        {
            "name": str(changes),
            "interval": "10s",
            "input_series": [series(name, changes.get(name, WELL[name])) for name in WELL],
            "promql_expr_test": [firing("80s", None), firing("18m", alert)],
        }
        for changes, alert in CASES
    ]
    document = {"rule_files": [str(RULES)], "evaluation_interval": "20s", "tests": tests}
    (tmp_path / "tests.yml").write_text(json.dumps(document))
    for command in ("check", "rules", RULES), ("test", "rules", tmp_path / "tests.yml"):
        done = subprocess.run(["promtool", *map(str, command)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_name_real_metrics_and_the_manual_explains_every_alert_and_reason():
    text, manual = RULES.read_text(), (ROOT / "docs/health.md").read_text()
    metrics = exposition({"role": "standby"}).decode()
    assert all(f"# TYPE {name} " in metrics for name in re.findall(r"chainfold_\w+", text))
    alerts = re.findall(r"alert: Chainfold(\w+)", text)
    assert set(alerts) == {alert for _, alert in CASES if alert}
    assert {*" ".join(BY_REASON.values()).split(), "chain_down"} == set(REASONS)
    assert [name for name in (*alerts, *REASONS) if f"`{name}`" not in manual] == []
