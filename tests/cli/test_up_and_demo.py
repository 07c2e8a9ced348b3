import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import urlopen

import pytest

from tests.mqtt.mosquitto import Mosquitto, device
from tests.notify.helpers import with_hooks
from tests.notify.receiver import Receiver
from tests.support import VEHICLE, cli, cli_process, wait_for, write_config
from workers.listening import METRICS_PORT, PAGE_PORT
from workers.local.server import free_port
from workers.storage.connection import connect


@contextmanager
def leaving_nothing(*arguments, **options):
    """Run a command in a process group of its own, which must be empty once it has ended."""
    options |= {"stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with cli_process(*arguments, **options) as process:
        yield process
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def free_ports():
    """The default ports may be wanted by another program."""
    return "--port", free_port(), "--metrics-port", free_port()


def is_empty(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return True
    return False


def announced(process):
    """The addresses that the command prints."""
    addresses = {}
    for line in process.stdout:
        addresses |= re.findall(r"  (Redis|Metrics|Live page) +(\S+)", line)
        if len(addresses) == 3:
            return addresses
    raise AssertionError("it ended early")


def ttl_in_force(addresses):
    with urlopen(addresses["Live page"] + "/v1/status") as answer:
        return json.load(answer)["frames"][0]["ttl_seconds"]


def test_the_demo_tells_its_story_with_the_default_ports_taken(tmp_path):
    with ExitStack() as taken:
        for port in (METRICS_PORT, PAGE_PORT):
            with suppress(OSError):
                taken.enter_context(socket.create_server(("127.0.0.1", port)))
        scratch = {"TMPDIR": str(tmp_path)}
        with leaving_nothing("demo", "--seconds", 4, cwd=tmp_path, env=scratch) as demo:
            addresses = announced(demo)
            with urlopen(addresses["Metrics"]) as metrics, urlopen(addresses["Live page"]) as page:
                assert b"dsfusion_" in metrics.read()
                assert b"<title>" in page.read()
            acts = re.split(r"\d/4  ", demo.stdout.read())[1:]
            assert demo.wait() == 0

    well, mud, service, recovered = (
        [row.split() for row in act.splitlines() if row.startswith("track-")] for act in acts
    )
    assert all(truth == decision for _, truth, decision, *_ in well + mud + service + recovered)
    for rows, sources in [(well + recovered, "4"), (mud, "3"), (service, "2")]:
        assert {(row[5], row[7], row[8]) for row in rows} == {("ok", "-", sources)}
    assert [re.findall(r"^(\w+): (camera|radar|lidar|scale) ", act, re.M) for act in acts] == [
        [],
        [("dissenting", "camera")],
        [("dissenting", "camera"), ("muted", "radar")],
        [],
    ]
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_demo_leaves_a_borrowed_server_as_it_was(redis_url, redis):
    with leaving_nothing(
        "demo", "--redis-url", redis_url, *free_ports(), stderr=subprocess.PIPE
    ) as demo:
        announced(demo)
        wait_for(lambda: redis.keys("demo-*:results"))
        os.killpg(demo.pid, signal.SIGINT)
        assert (demo.stderr.read(), demo.wait()) == ("", 130)
    assert redis.keys("demo-*") == []


def test_up_keeps_its_data_and_its_server_stops_even_if_it_is_killed(tmp_path, request):
    url = f"redis://127.0.0.1:{free_port()}"
    receiver = Receiver().__enter__()
    request.addfinalizer(receiver.__exit__)
    broker = Mosquitto(tmp_path).start()
    request.addfinalizer(broker.stop)
    mqtt = f'[mqtt]\nbroker = "{broker.url}"\n[[mqtt.inputs]]\ntopic = "{{entity}}/{{source}}"'
    path = write_config(tmp_path / "c.toml", with_hooks({"url": receiver.url}) + mqtt, url=url)
    hooks_port = free_port()
    ports = *free_ports(), "--notify-metrics-port", hooks_port
    with device(broker) as sensor, leaving_nothing("up", "-c", path, *ports) as up:
        addresses = announced(up)
        sensor.send("t/s", json.dumps({"mass": {"bus": 0.7}, "time": time.time()}))
        with urlopen(f"http://127.0.0.1:{hooks_port}/metrics") as metrics:
            assert b"dsfusion_webhook" in metrics.read()
        wait_for(lambda: cli("get", "t", "-c", path).exit_code == 0)
        assert wait_for(lambda: receiver.posts)[0].data["decision"] == "bus"
        elsewhere = f"redis://127.0.0.1:{free_port()}"
        second = cli("up", "-c", path, "--redis-url", elsewhere)
        assert "another `dsfusion up` uses" in second.stderr
        for ttl, hang_up in [(7200, os.kill), (9000, os.killpg)]:
            write_config(path, VEHICLE.replace('"1h"', str(ttl)), url=url)
            hang_up(up.pid, signal.SIGHUP)
            wait_for(lambda want=ttl: ttl_in_force(addresses) == want)
    assert up.returncode == 0
    with leaving_nothing("up", "-c", path, *free_ports()) as up:
        announced(up)
        assert json.loads(cli("get", "t", "-c", path, "--json").stdout)["decision"] == "bus"
        up.kill()
        up.wait()
        wait_for(lambda: "ready to exit" in (tmp_path / ".dsfusion/server.log").read_text())
        wait_for(lambda: is_empty(up.pid))


def test_a_killed_demo_leaves_nothing(tmp_path):
    with leaving_nothing("demo", *free_ports(), env={"TMPDIR": str(tmp_path)}) as demo:
        announced(demo)
        demo.kill()
        demo.wait()
        wait_for(lambda: is_empty(demo.pid) and not list(tmp_path.iterdir()))


def test_up_stops_when_its_server_dies(tmp_path):
    url = f"redis://127.0.0.1:{free_port()}"
    path = write_config(tmp_path / "c.toml", url=url)
    with leaving_nothing("up", "-c", path, *free_ports(), stderr=subprocess.PIPE) as up:
        wait_for(lambda: '"serving metrics"' in up.stderr.readline())
        with connect(url) as redis:
            os.kill(redis.info()["process_id"], signal.SIGKILL)
        _, errors = up.communicate(timeout=90)
    assert up.returncode == 2
    assert "the embedded server stopped (killed by signal 9)" in errors.splitlines()[-1]


def test_a_port_that_up_is_asked_for_must_be_free(config_file):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        outcome = cli("up", "-c", config_file(), "--port", holder.getsockname()[1])
    assert (outcome.exit_code, "is in use" in outcome.stderr) == (2, True)
