"""Discovery against Home Assistant itself. Run: make home-assistant."""

import json
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests import support
from tests.mqtt.links import ROOM
from tests.mqtt.mosquitto import Mosquitto
from tests.support import cli, send, worker_thread
from workers.local.packages import install

PACKAGES = ("homeassistant==2026.12.4", "paho-mqtt==2.1.0", "aiohasupervisor==0.11.0")
ODD_NAME = "Küche/{{ 7 * 7 }} #1"
wait_for = partial(support.wait_for, seconds=40)


@pytest.fixture(scope="module")
def python():
    tools = install("python 3.14.*")
    program = tools.parent / "home-assistant/bin/python"
    if not program.exists():
        subprocess.run([tools / "python", "-m", "venv", program.parents[1]], check=True)
    subprocess.run([program, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
    return program


@contextmanager
def home_assistant(python, folder, broker):
    """Gives a dict that holds its newest states. It must log no complaint."""
    command = [python, "-P", Path(__file__).with_name("home_assistant_probe.py")]
    command += [folder, str(broker.port)]
    (folder / "configuration.yaml").touch()
    log, newest = folder / "home-assistant.log", {"states": {}}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        reader = threading.Thread(
            target=lambda: [newest.update(json.loads(line)) for line in process.stdout]
        )
        reader.start()
        try:
            yield newest
        finally:
            process.kill()
            reader.join()
            print(log.read_text(), newest)
    assert not [line for line in log.read_text().splitlines() if "mqtt" in line or "templ" in line]


@pytest.mark.parametrize("retains", ["true", "false"])
def test_home_assistant_follows_an_entity(
    python, bridge, config_file, redis, namespace, tmp_path, retains
):
    def state(name):
        return seen["states"].get(name, {}).get("state")

    def report(entity, **fields):
        send(redis, namespace, {"entity": entity, "source": "camera"} | fields)

    co2 = '{ kind = "sigmoid", threshold = 650, scale = 60, above = "occupied" }'
    config = config_file(f"{ROOM}sources.co2 = {{ range = [300, 5000], model = {co2} }}")
    with (
        Mosquitto(tmp_path, f"allow_anonymous true\nretain_available {retains}") as broker,
        worker_thread(config),
        home_assistant(python, tmp_path, broker) as seen,
    ):
        with bridge(config, via=broker.url, home_assistant=True):
            report("hall", value="occupied, 0.8")
            report(ODD_NAME, mass={"occupied": 0.3, "empty": 0.3})
            wait_for(lambda: state("sensor.hall_decision") == "occupied")
            wait_for(lambda: len(seen["states"]) == 8 and "unavailable" not in str(seen))
            wait_for(lambda: state("binary_sensor.hall_problem") == "off")
            wait_for(lambda: state("sensor.hall_status") == "ok")
            wait_for(lambda: state("sensor.hall_probability") == "90")
            undecided = seen["states"]["sensor.kuche_7_7_1_decision"]
            assert undecided["state"] == "unknown"
            assert undecided["friendly_name"] == f"{ODD_NAME} Decision"

            for _ in range(20):
                report("hall", source="co2", value=65535)
            wait_for(lambda: state("binary_sensor.hall_problem") == "on")
            problem = seen["states"]["binary_sensor.hall_problem"]
            assert problem["sources"] == {"co2": "out_of_range"}

            assert cli("forget", ODD_NAME, "-c", config).exit_code == 0
            wait_for(lambda: len(seen["states"]) == seen["registered"] == 4)
        wait_for(lambda: state("sensor.hall_decision") == "unavailable")
