"""A real Prometheus scrapes real workers."""

import json
import math
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from itertools import pairwise
from string import Template

import pytest

from tests.deploy.tools import DEPLOY, get, run, run_prometheus, tool
from tests.notify.helpers import with_hooks
from tests.notify.receiver import Receiver
from tests.support import cli_process, wait_for, worker_process, write_config
from tests.worker.helpers import status
from workers.client import Client
from workers.local.server import free_port

DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
QUERIES = [
    (panel["title"], target["expr"])
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
]
EVERYTHING = {"job": "dsfusion", "frame": ".*", "source": ".*", "__rate_interval": "1m"}


@pytest.fixture(scope="module")
def notifier_port(tmp_path_factory, redis_url):
    """The demo has no webhooks, so a notifier runs beside it."""
    path = tmp_path_factory.mktemp("notifier") / "dsfusion.toml"
    with Receiver() as receiver:
        write_config(path, with_hooks({"url": receiver.url}), url=redis_url, namespace="dashboard")
        with cli_process("notify", "-c", path, "--metrics-port", port := free_port()):
            wait_for(lambda: status(port, "/readyz") == 200)
            yield port


@pytest.fixture(scope="module")
def demo(tmp_path_factory, notifier_port):
    """Prometheus, the demo's /metrics, and a time at which the demo's camera was unhealthy."""
    port = free_port()
    arguments = ("demo", "--seconds", 8, "--metrics-port", port, "--port", free_port())
    with run_prometheus(tmp_path_factory.mktemp("prometheus"), port, notifier_port) as prometheus:
        with cli_process(*arguments, stdout=subprocess.DEVNULL) as process:
            wait_for(lambda: prometheus.value("sum(dsfusion_results_total)"), 180)
            metrics = get(f"http://127.0.0.1:{port}/metrics").text
            assert process.wait(60) == 0
        [camera] = prometheus.query('dsfusion_unhealthy{source="camera"}[5m]')
        yield prometheus, metrics, max(time for time, _ in camera["values"])


def test_the_demo_lights_up_the_dashboard_and_leads_to_its_bad_camera(demo):
    prometheus, metrics, time = demo

    def ask(expression, **chosen):
        found = prometheus.query(Template(expression).substitute(EVERYTHING | chosen), time=time)
        return [series for series in found if math.isfinite(float(series["value"][1]))]

    for title, expression in QUERIES:
        assert ask(expression), f"no data in {title}: {expression}"

    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            assert any(label in series["metric"] for series in ask(selector)), selector

    [alert] = [series["metric"] for series in ask(dict(QUERIES)["Alerts"])]
    culprit = {"frame": "vehicle", "source": "camera"}
    assert alert == {"alertname": "DsfusionSourceUnhealthy"} | culprit
    for title, expression in QUERIES:  # what a click on that source shows
        if "$source" in expression:
            shown = [series["metric"] for series in ask(expression, **culprit)]
            assert [(one["frame"], one["source"]) for one in shown] == [("vehicle", "camera")], (
                title
            )

    run(tool("promtool"), "check", "metrics", input=metrics)


def publish(config, entities):
    with Client(config=config) as client:
        reports = ({"entity": f"e{n}", "source": "radar", "mass": {"car": 0.8}} for n in entities)
        assert client.publish_many(reports).accepted == len(entities)


def test_totals_are_right_with_several_processes_and_across_restarts(config_file, tmp_path):
    config, port = config_file(shards=2), free_port()
    reports = 'sum(dsfusion_reports_total{outcome="applied"})'

    def settles(expression, expected):
        wait_for(lambda: prometheus.value(expression) == expected)

    def start_worker():
        worker = running.enter_context(
            worker_process(config, "--processes", 2, "--metrics-port", port)
        )
        settles("sum(dsfusion_ready)", 1)
        settles("sum(dsfusion_shard_active)", 2)
        return worker

    with run_prometheus(tmp_path, port) as prometheus, ExitStack() as running:
        worker = start_worker()
        publish(config, range(300))
        settles(reports, 300)

        os.kill(children(worker)[0], signal.SIGKILL)
        publish(config, range(300, 500))
        settles("sum(dsfusion_restarts_total)", 1)
        settles(reports, 500)
        settles("sum(dsfusion_entities)", 500)

        worker.terminate()
        settles("up", 0)
        publish(config, range(400, 550))
        start_worker()
        settles(reports, 150)
        settles("sum(dsfusion_entities)", 550)

        for counter in ("reports_total", "results_total", "latency_seconds_count"):
            assert counted(prometheus, f"dsfusion_{counter}") == 650, counter
        assert prometheus.value("max(resets(dsfusion_reports_total[10m]))") == 1


def children(process):
    return [int(pid) for pid in run("pgrep", "-P", str(process.pid)).split()]


def counted(prometheus, counter):
    """What `increase` sums before it extrapolates: each rise, and each value after a reset."""
    total = 0
    for series in prometheus.query(f"{counter}[10m]"):
        values = [float(value) for _, value in series["values"]]
        total += sum(new - old if new >= old else new for old, new in pairwise(values))
    return total
