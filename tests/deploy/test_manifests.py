"""Compose, Kubernetes and systemd, checked by their own tools with nothing deployed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import kubernetes_validate
import pytest
import yaml

from tests.deploy.tools import DEPLOY, run, tool
from tests.support import wait_for
from workers.cli import main
from workers.local.packages import install
from workers.local.server import VALKEY, free_port
from workers.storage.connection import connect

SECRETS = {"VALKEY_PASSWORD": "v" * 32, "DSFUSION_TOKEN": "t" * 32, "GRAFANA_PASSWORD": "g" * 32}
UNIT = DEPLOY / "systemd/dsfusion@.service"


def compose_config():
    files = ["--env-file", os.devnull, "--file", DEPLOY / "compose.yaml"]
    return [tool("docker-compose"), *files, "config", "--format", "json"]


@pytest.fixture(scope="module")
def services():
    return json.loads(run(*compose_config(), env=SECRETS))["services"]


@pytest.fixture(scope="module")
def resources():
    return [
        resource
        for path in sorted(DEPLOY.glob("kubernetes/*.yaml"))
        for resource in yaml.safe_load_all(path.read_text())
    ]


@pytest.fixture(scope="module")
def pods(resources):
    workloads = (one for one in resources if one["kind"] in ("Deployment", "StatefulSet"))
    return {one["metadata"]["name"]: one["spec"]["template"]["spec"] for one in workloads}


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_for_a_secret(missing):
    done = subprocess.run(
        compose_config(), env=SECRETS | {missing: ""}, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert missing in done.stderr


def test_compose_services_are_confined_and_reachable_from_this_machine_only(services):
    assert set(services) == {
        "valkey",
        "worker",
        "recorder",
        "notify",
        "api",
        "prometheus",
        "grafana",
    }
    for service in services.values():
        assert service["read_only"] and service["cap_drop"] == ["ALL"]
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                assert volume["read_only"] and Path(volume["source"]).exists()


@pytest.mark.parametrize("name", ["worker", "api", "notify"])
def test_containers_run_a_command_that_exists(name, services, pods):
    command, *arguments = services[name]["command"]
    assert pods[name]["containers"][0]["args"] == [command, *arguments]
    with main.get_command(click.Context(main), command).make_context(command, arguments) as parsed:
        assert "0.0.0.0" in parsed.params.values()


def test_the_recorder_writes_to_a_volume_that_the_api_reads(services, pods):
    def mount(name):
        [volume] = (one for one in services[name]["volumes"] if one["source"] == "history")
        return volume["target"], volume.get("read_only", False)

    folder, _ = mount("recorder")
    assert (mount("recorder"), mount("api")) == ((folder, False), (folder, True))
    assert f"DSFUSION_HISTORY_PATH={folder}/" in (DEPLOY / "Dockerfile").read_text()
    [container] = pods["recorder"]["containers"]
    assert container["args"] == services["recorder"]["command"] == ["record"]
    assert {"name": "history", "mountPath": folder} in container["volumeMounts"]


def test_valkey_keeps_what_it_is_given_and_asks_for_its_password(services, tmp_path):
    valkey, port = services["valkey"], str(free_port())
    program, _, *arguments = valkey["command"]
    here = ["--bind", "127.0.0.1", "--port", port]
    programs = install(VALKEY)
    client, *check = valkey["healthcheck"]["test"][1:]

    def is_healthy(environment):
        probe = [programs / client, "-p", port, *check]
        return subprocess.run(probe, env=environment, capture_output=True).returncode == 0

    command = [programs / program, DEPLOY / "valkey.conf", *arguments, *here]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            wait_for(lambda: is_healthy(valkey["environment"]))
            assert not is_healthy({})
            url = services["worker"]["environment"]["DSFUSION_REDIS_URL"]
            with connect(url.replace("valkey:6379", f"127.0.0.1:{port}")) as redis:
                facts = redis.info()
        finally:
            server.terminate()
    assert (facts["aof_enabled"], facts["maxmemory_policy"]) == (1, "noeviction")


def test_kubernetes_resources_fit_the_schema(resources):
    assert len(resources) == 11
    for resource in resources:
        kubernetes_validate.validate(resource, "1.34", strict=True)


def test_the_bridge_can_be_added():
    deployment = yaml.safe_load((DEPLOY / "kubernetes/optional/mqtt.yaml").read_text())
    kubernetes_validate.validate(deployment, "1.34", strict=True)
    composed = run(*compose_config(), env=SECRETS | {"COMPOSE_PROFILES": "mqtt"})
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert container["args"] == json.loads(composed)["services"]["mqtt"]["command"] == ["mqtt"]


def test_pods_are_confined_and_probed(pods):
    for pod in pods.values():
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert {"livenessProbe", "readinessProbe"} <= set(container)


def test_kustomize_gives_each_pod_its_config():
    built = list(yaml.safe_load_all(run(tool("kubectl"), "kustomize", DEPLOY)))
    generated = {one["metadata"]["name"] for one in built if one["kind"] == "ConfigMap"}
    pods = [one["spec"]["template"]["spec"] for one in built if "template" in one.get("spec", {})]
    assert {pod["volumes"][0]["configMap"]["name"] for pod in pods} == generated


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "dsfusion@worker.service"
    unit.write_text(UNIT.read_text().replace("/opt/dsfusion", sys.prefix))  # it must exist
    shutil.copytree(UNIT.parent, tmp_path / f"{unit.name}.d")  # the drop-in
    done = subprocess.run([tool("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0
    assert "dsfusion" not in done.stderr  # a mistake in the file is only a warning
