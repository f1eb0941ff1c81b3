"""The dashboard and the alert rules, with Debian's Prometheus."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

import pytest
import yaml

from cluster import CHART, SYSTEM, run, wait_until
from harness import ROOT
from manifests import policy, service, to_ports
from test_chart import env_of, of_kind, render
from test_lifecycle import start_pair

EVERYTHING = {"podMonitors": True, "rules": True, "dashboard": True, "labels": {"release": "watcher"}}
ADDRESS = "127.0.0.1:19090"

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not on PATH")


@pytest.fixture(scope="module")
def programs():
    """Only unpacked, since installing the package would start a service."""
    home = Path(os.environ.get("KUBE_LAB_HOME", "/var/cache/kube-lab"), "prometheus")
    for package in "prometheus", "promtool":  # Debian 12 has both in the first.
        if not (home / "usr/bin" / package).exists():
            with tempfile.TemporaryDirectory() as work:
                run("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package, cwd=work)
                home.mkdir(parents=True, exist_ok=True)
                run("dpkg-deb", "-x", *Path(work).iterdir(), home)
    return home / "usr/bin"


@pytest.fixture(scope="module")
def objects():
    return render(monitoring=EVERYTHING)


def test_each_alert_is_tested_and_points_to_a_section(objects, programs, tmp_path):
    rules = objects["PrometheusRule/lateen-alerts"]["spec"]
    (tmp_path / "alerts.yaml").write_text(yaml.safe_dump(rules))
    cases = yaml.safe_load(Path(__file__).with_name("alert_cases.yaml").read_text())
    headings = re.findall(r"^## (.*)", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    links = {f"docs/troubleshooting.md#{heading.lower().replace(' ', '-')}" for heading in headings}
    alerts = rules["groups"][0]["rules"]
    assert cases.keys() == {each["alert"] for each in alerts}
    assert {each["annotations"]["runbook_url"] for each in alerts} <= links
    tests = [{"name": f"{name} when {state}", "interval": "1m",
              "input_series": [{"series": series, "values": values[index]} for series, values in inputs.items()],
              "promql_expr_test": [{"expr": f'count(ALERTS{{alertname="{name}", alertstate="firing"}})',
                                    "eval_time": "30m", "exp_samples": [{"value": 1}] * index}]}
             for name, inputs in cases.items() for index, state in enumerate(["well", "ill"])]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["alerts.yaml"], "tests": tests}))
    run(programs / "promtool", "test", "rules", tmp_path / "tests.yaml")


def test_the_settings_reach_the_objects(objects):
    assert not of_kind(render(), "PodMonitor", "PrometheusRule")
    for item in of_kind(objects, "PodMonitor", "PrometheusRule"):
        assert item["metadata"]["labels"]["release"] == "watcher"
    dropping = render(monitoring={"dropLabels": ["source_app", "destination_zone"]})
    assert env_of(dropping, "proxy")["LATEEN_DROP_LABELS"] == "source_app,destination_zone"


def targets_of(lab, monitor):
    """As the Prometheus Operator finds them."""
    selector = ",".join(f"{key}={value}" for key, value in monitor["spec"]["selector"]["matchLabels"].items())
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    return [f"{pod['status']['podIP']}:{port['containerPort']}"
            for pod in lab.get(f"/api/v1/namespaces/{SYSTEM}/pods?labelSelector={selector}")["items"]
            for port in pod["spec"]["containers"][0]["ports"] if port["name"] == endpoint["port"]]


def test_prometheus_scrapes_every_part_and_answers_every_panel(lab, mesh, namespace, objects, programs, tmp_path):
    def query(expression):
        url = f"http://{ADDRESS}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        text = lab.run("curl", "-s", url, check=False).stdout
        answer = json.loads(text if text.startswith("{") else "{}")  # It answers in plain text while it starts.
        assert answer.get("errorType") != "bad_data", answer
        return answer.get("data", {}).get("result")

    client, _ = start_pair(lab, namespace)
    namespace.apply(service("server", 80, 8080), service("shut", 80, 9000, "server"),
                    policy("shut", to_ports(9000), action="DENY"))
    targets = [target for monitor in of_kind(objects, "PodMonitor") for target in targets_of(lab, monitor)]
    (config := tmp_path / "prometheus.yaml").write_text(yaml.safe_dump({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "monitoring/alerts.yaml")],
        "scrape_configs": [{"job_name": "lateen", "static_configs": [{"targets": targets}]}]}))
    panels = json.loads(objects["ConfigMap/lateen-dashboard"]["data"]["lateen.json"])["panels"]
    waiting = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]

    def all_are_answered():
        client.fetch("server", 80), client.fetch("shut", 80)
        waiting[:] = [expression for expression in waiting if not query(expression)]
        return not waiting

    with subprocess.Popen([*lab.prefix, programs / "prometheus", f"--config.file={config}",
                           f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={ADDRESS}"]) as server:
        try:
            wait_until(lambda: len(query("up == 1") or []) == len(targets) == 6, "six parts to be scraped")
            assert len(waiting) > 20
            wait_until(all_are_answered, "data for each query", 40)
            alerts = (CHART / "monitoring/alerts.yaml").read_text()
            named = set(re.findall(r"\b(?:lateen|istio)_[a-z_]+\b(?!\()", alerts))
            assert [name for name in named if not query(name)] == []
        finally:
            print(waiting)
            server.terminate()
