"""From MQTT to HTTP and back on a Cluster, each with only the rights that its manual lists."""

import json
import re
import subprocess

from tests.client.test_topologies import cluster  # noqa: F401 (a fixture)
from tests.docs.pages import documented_rights
from tests.http.helpers import events, report
from tests.mqtt.mosquitto import Mosquitto, device
from tests.notify.helpers import add_changes, notifying, numbers, with_hooks
from tests.notify.receiver import Receiver
from tests.support import cli_process, drain, wait_for, write_config
from workers.keys import Keys
from workers.storage.connection import connect


def backlog(api):
    return sum(shard["backlog"] for shard in api.get("/v1/status").json()["shards"])


def test_webhooks_follow_every_shard(request, tmp_path):
    url = f"redis+cluster://{','.join(request.getfixturevalue('cluster'))}"
    with Receiver() as receiver, connect(url) as redis:
        hooks = with_hooks({"url": receiver.url})
        with notifying(write_config(tmp_path / "c.toml", hooks, url=url, namespace="w", shards=4)):
            for shard in range(4):
                add_changes(redis, Keys("w", shard), [shard], entities=4)
            wait_for(lambda: sorted(numbers(receiver.posts)) == [0, 1, 2, 3], 20)


def test_both_doors_work_with_their_least_rights(request, serve, tmp_path):
    nodes = request.getfixturevalue("cluster")

    def config_for(user):
        url = f"redis+cluster://{user}:secret@{','.join(nodes)}"
        return write_config(tmp_path / f"{user}.toml", url=url, shards=4)

    for user in ("http", "mqtt", "worker"):
        rights = ["~*", "+@all"]
        if user != "worker":
            rights = documented_rights("serve" if user == "http" else user)
        rights += ["+cluster|slots", "+cluster|nodes", "+command", "+asking"]
        for node in nodes:
            with connect(f"redis://{node}") as redis:
                redis.execute_command("ACL", "SETUSER", user, "on", ">secret", *rights)

    api, patterns = serve(config_for("http")), ("--topic", "in/{entity}/{source}")
    with Mosquitto(tmp_path) as broker, device(broker) as sensor:
        sensor.listen("out/#")
        arguments = ("-c", config_for("mqtt"), "--broker", broker.url, "--changes", "out/{entity}")
        with cli_process("mqtt", *arguments, *patterns, stderr=subprocess.PIPE) as bridge:
            assert any(b"subscribed" in line for line in bridge.stderr)
            assert api.post("/v1/reports", json=list(map(report, "abcd"))).status_code == 202
            sensor.send("in/e/radar", '{"mass": {"bus": 0.7}}', "{")
            wait_for(lambda: backlog(api) == 6, 30)
            drain(config_for("worker"))
            assert {sensor.hear().topic for _ in "abcde"} == {f"out/{name}" for name in "abcde"}
            bridge.terminate()
            assert not re.search(b"Redis failed; trying again|is denied", bridge.stderr.read())

    assert [row["entity"] for row in api.get("/v1/entities").json()["entities"]] == list("abcde")
    assert api.get("/v1/entities/e/explain").json()["result"]["decision"] == "bus"
    assert len(api.get("/v1/entities/e/history").json()["results"]) == 1
    assert api.get("/v1/entities/e/explain?at=now").json()["exact"]
    assert api.post("/v1/truth", json={"entity": "e", "hypothesis": "bus"}).status_code == 201
    assert api.get("/v1/sources").json()["sources"][0]["reports"] == 5
    assert len(api.get("/v1/rejected").json()["rejected"]) == 1
    with api.stream("GET", "/v1/changes?after=start&entity=e") as response:
        assert json.loads(next(events(response))["data"])["decision"] == "bus"
