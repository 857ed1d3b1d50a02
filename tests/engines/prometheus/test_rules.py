"""The alerting rules, evaluated by `promtool test rules`."""

import json
import subprocess

import pytest

from demos.benchmarks.local_prometheus import PROMTOOL
from tests.cli.running import odavg

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("require_programs")]


@pytest.fixture
def run_promtool(tmp_path):
    (tmp_path / "rules.yml").write_text(odavg("prometheus", "--rules").stdout)

    def run_checks(series, **checks):
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        case = {"interval": "1m", "input_series": inputs, **checks}
        (tmp_path / "test.yml").write_text(
            json.dumps({"rule_files": ["rules.yml"], "tests": [case]})
        )
        subprocess.run([PROMTOOL, "test", "rules", "test.yml"], cwd=tmp_path, check=True)

    return run_checks


@pytest.fixture
def assert_alerts(run_promtool):
    """Check which alerts fire at each minute, by name, or by name and the values of `label`."""

    def check_alerts(series, expected, label=None):
        names = ["alertname", *filter(None, [label])]

        def format_labels(alert):
            pairs = zip(names, alert.split(), strict=True)
            return "{" + ",".join(f'{name}="{value}"' for name, value in pairs) + "}"

        checks = [
            {
                "expr": f'count by ({",".join(names)}) (ALERTS{{alertstate="firing"}})',
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": format_labels(alert), "value": 1} for alert in alerts],
            }
            for minute, alerts in expected.items()
        ]
        run_promtool(series, promql_expr_test=checks)

    return check_alerts


def make_target(instance, up, live_keys):
    labels = f'{{job="odavg",instance="{instance}"}}'
    return {f"up{labels}": up, f"odavg_live_keys{labels}": live_keys}


def test_alerts_outlast_a_restart(assert_alerts):
    series = {
        'odavg_incident_open{key="a"}': "0 1 stale _ _ 1 0",
        'odavg_deviating{key="a"}': "0 1 stale _ _ 1 0",
        'odavg_incident_open{key="b"}': "0 1 stale _ _ 1 0",
        'odavg_silent{key="b"}': "0 1 stale _ _ 1 0",
        **make_target("x", "1 1 0 0 0 1 1", "2 2 stale _ _ 2 2"),
    }
    both = ["OdavgIncident", "OdavgSilence"]
    assert_alerts(series, {0: [], 1: both, 3: both, 5: both, 6: []})


def test_a_missing_field_does_not_suppress_a_deviation(assert_alerts):
    series = {
        'odavg_incident_open{key="a"}': "1 1 1",
        'odavg_silent{key="a"}': "1 1 1",
        'odavg_deviating{key="a"}': "0 1 0",
    }
    silence = ["OdavgSilence"]
    assert_alerts(series, {0: silence, 1: [*silence, "OdavgIncident"], 2: silence})


def test_a_missing_field_of_an_input_without_keys_is_no_loss_of_input(assert_alerts):
    series = {
        "odavg_incident_open": "0 1 1",
        "odavg_silent": "0 1 1",
        "odavg_input_silent": "0 0 1",
    }
    assert_alerts(series, {0: [], 1: ["OdavgSilence"], 2: ["OdavgNoInput"]})


def test_incidents_without_gauges_fire(assert_alerts):
    assert_alerts({"odavg_hidden_incident_keys": "0 2"}, {0: [], 1: ["OdavgIncidentsNotShown"]})


@pytest.mark.parametrize(
    "labels",
    [
        'instance="db:9100",job="node"',
        'instance="odavg:9464",job="odavg",exported_instance="db:9100",exported_job="node"',
    ],
    ids=["honor_labels", "default"],
)
def test_an_alert_has_the_labels_of_the_source_and_its_values(run_promtool, labels):
    key = 'load{path="C:\\é"}'
    first, other = (f"key={json.dumps(name, ensure_ascii=False)},{labels}" for name in (key, "b"))
    series = {
        f"odavg_incident_open{{{first}}}": "1",
        f'odavg_incident_value{{{first},feature="load"}}': "97.125",
        f'odavg_incident_expected{{{first},feature="load"}}': "12.5",
        f'odavg_incident_value{{{first},feature="rate"}}': "3",
        f'odavg_incident_value{{{other},feature="load"}}': "1",
        f"odavg_silent{{{other}}}": "1",
    }
    summary = f"{key} is not as expected: load=97.125 (expected 12.5); rate=3"
    expected = {
        "OdavgIncident": ({"key": key, "severity": "critical"}, summary),
        "OdavgSilence": ({"key": "b", "severity": "warning"}, "b, or a field of it, has no data"),
    }
    source = {"instance": "db:9100", "job": "node"}
    checks = [
        {
            "alertname": name,
            "exp_alerts": [{"exp_labels": source | added, "exp_annotations": {"summary": text}}],
        }
        for name, (added, text) in expected.items()
    ]
    run_promtool(series, alert_rule_test=checks)


def test_failed_and_delayed_notifications_fire(assert_alerts):
    series = {
        'odavg_notifications_total{url="1",result="delivered"}': "0+1x80",
        'odavg_notifications_total{url="1",result="failed"}': "0x14 1x65",
        'odavg_notifications_retrying{url="1"}': "1x14 0x65",
    }
    expected = {5: [], 12: ["OdavgNotificationsDelayed"], 16: ["OdavgNotificationFailed"], 80: []}
    assert_alerts(series, expected)


def test_a_target_that_is_down_for_over_a_day_fires_until_it_returns(assert_alerts):
    series = make_target("a", "1x9 0x1589 1x9", "1x9 stale _x1589 1x9")
    down = ["OdavgDown"]
    assert_alerts(series, {12: [], 16: down, 1590: down, 1605: []})


@pytest.mark.parametrize("others", [{}, make_target("b", "1x1600", "1x1600")])
def test_a_target_that_service_discovery_removes_fires_and_stays(assert_alerts, others):
    series = make_target("a", "1x9 stale", "1x9 stale") | others
    down = ["OdavgDown a"]
    assert_alerts(series, {12: [], 16: down, 60: down, 1590: down}, "instance")


@pytest.mark.parametrize(("start", "expected"), [(28, []), (32, []), (50, ["OdavgDown old"])])
def test_a_replaced_target_stops_firing(assert_alerts, start, expected):
    values = f"_x{start} 1x100"
    series = make_target("old", "1x29 stale", "1x29 stale") | make_target("new", values, values)
    assert_alerts(series, {40: expected, 45: expected, 52: [], 100: []}, "instance")


def test_a_target_that_is_down_keeps_firing_beside_a_new_one(assert_alerts):
    series = make_target("a", "1x29 0x70", "1x29 stale") | make_target(
        "b", "_x40 1x60", "_x40 1x60"
    )
    assert_alerts(series, {90: ["OdavgDown a"]}, "instance")
