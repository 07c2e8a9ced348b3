"""What a receiver gets, and what nobody else does."""

import base64
import json
import logging
import socket
from datetime import datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.notify.helpers import add_changes, metric, notifying, with_hooks
from tests.support import VEHICLE, cli, drain, read_stream, send, wait_for
from workers import Client
from workers.config import HOST

SECRETS = [f"whsec_{base64.b64encode(bytes([byte]) * 32).decode()}" for byte in (1, 2, 3)]


def report(entity, hypothesis, **more):
    return {"entity": entity, "source": "radar", "mass": {hypothesis: 0.9}} | more


def test_events_are_posted_whole_and_signed_with_each_secret(
    config_file, receiver, redis, keys, monkeypatch
):
    monkeypatch.setenv("HOOK_SECRET", f"{SECRETS[0]} {SECRETS[1].rstrip('=')}")
    monkeypatch.setenv("HOOK_URL", receiver.url + "/hook")
    path = config_file(with_hooks({"url_env": "HOOK_URL", "secret_env": "HOOK_SECRET"}))
    send(redis, keys.namespace, report("before it was added", "bus"))
    drain(path)
    with notifying(path), Client(config=path) as client:
        client.publish(report("Küche", "car"))
        client.mute("camera")
        drain(path)
        wait_for(lambda: len(receiver.posts) == 2)
    got = {}
    for post in receiver.posts:
        body = Webhook(SECRETS[0]).verify(post.body, post.headers)
        assert Webhook(SECRETS[1]).verify(post.body, post.headers) == body
        with pytest.raises(WebhookVerificationError):
            Webhook(SECRETS[2]).verify(post.body, post.headers)
        sent_at = datetime.fromisoformat(body["timestamp"]).timestamp()
        assert sent_at == pytest.approx(body["data"]["time"], abs=1e-3)
        assert "." not in post.headers["webhook-id"]
        got[body["type"]] = [body["data"]]
    changes, health = read_stream(redis, keys.changes), read_stream(redis, keys.health)
    assert got == {"change": changes[1:], "health": health}


def test_filters_choose_and_tables_of_one_url_send_an_event_once(
    config_file, receiver, redis, keys
):
    filters = {
        "buses": [{"decisions": ["bus"], "events": ["changes"]}],
        "undecided": [{"decisions": [""], "states": ["stuck"]}],
        "unknown": [{"statuses": ["unknown"], "frames": ["vehicle"]}],
        "both": [{"frames": ["other"]}, {"decisions": ["bus"], "states": ["ok"]}],
    }
    tables = [{"url": f"{receiver.url}/{name}"} | one for name in filters for one in filters[name]]
    path = config_file(with_hooks(*tables, frames=VEHICLE + VEHICLE.replace("vehicle", "other")))
    events = [
        (keys.changes, {"frame": "vehicle", "decision": "car", "status": "ok"}),
        (keys.changes, {"frame": "other", "decision": "bus", "status": "ok"}),
        (keys.changes, {"frame": "vehicle", "decision": None, "status": "unknown"}),
        (keys.health, {"frame": "vehicle", "state": "stuck"}),
        (keys.health, {"frame": "other", "state": "ok"}),
    ]
    expected = {"buses": [1], "undecided": [2, 3], "unknown": [2, 3], "both": [1, 4]}
    with notifying(path):
        for number, (key, event) in enumerate(events):
            redis.xadd(key, {"data": json.dumps(event | {"entity": "e", "time": number})})
        wait_for(lambda: len(receiver.posts) >= 7)
    assert expected == {
        name: sorted(post.data["time"] for post in receiver.accepted(f"/{name}"))
        for name in filters
    }


def test_events_with_the_same_data_have_different_ids(config_file, receiver, redis, keys):
    event = {"frame": "vehicle", "entity": "e", "source": "s", "time": 1, "state": "out_of_range"}
    with notifying(config_file(with_hooks({"url": receiver.url + "/hook"}))):
        for state in ("out_of_range", "ok", "out_of_range"):
            redis.xadd(keys.health, {"data": json.dumps(event | {"state": state})})
        wait_for(lambda: len(receiver.posts) == 3)
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 3


def test_names_stay_text_in_slack(config_file, receiver, redis, keys):
    path = config_file(with_hooks({"url": receiver.url + "/hook", "format": "slack"}))
    event = {"frame": "vehicle", "entity": None, "source": "s", "time": 1, "state": "stuck"}
    with notifying(path):
        send(redis, keys.namespace, report("<!channel> & *b* :x:", "car"))
        drain(path)
        wait_for(lambda: receiver.posts)
        redis.xadd(keys.health, {"data": json.dumps(event | {"detail": "has\n" + "<" * 900})})
        wait_for(lambda: len(receiver.posts) == 2)
    change, health = (json.loads(post.body) for post in receiver.posts)
    assert change["text"] == "&lt;!channel&gt; &amp; *b* :x: (vehicle): car, probability 93%"
    assert change["mrkdwn"] is False
    assert change["blocks"] == [
        {"type": "section", "text": {"type": "plain_text", "text": change["text"], "emoji": False}}
    ]
    assert health["text"].startswith("All entities (vehicle), stuck: s has\\n&lt;")
    assert health["text"].endswith("&lt;") and 2990 < len(health["text"]) <= 3000


def test_no_url_or_secret_reaches_logs_metrics_commands_or_redis(
    config_file, receiver, redis, keys, monkeypatch, caplog
):
    monkeypatch.setenv("HOOK_SECRET", SECRETS[0])
    caplog.set_level(logging.DEBUG)
    receiver.answer = lambda path, _: (302, {"location": f"{receiver.url}/elsewhere{path}"})
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        hosts = [receiver.url, receiver.url.replace("http", "https")]
        hosts.append(f"http://me:hush-hush@{HOST}:{closed.getsockname()[1]}")
        tables = [{"url": f"{host}/hush-hush", "secret_env": "HOOK_SECRET"} for host in hosts]
        path = config_file(with_hooks(*tables))
        drain(path)
        with notifying(path) as notifier:
            add_changes(redis, keys, [1])
            labels = [sample.labels["webhook"] for sample in next(notifier.collect()).samples]
            wait_for(lambda: all(metric(notifier, "failures_total", one) for one in labels))
    causes = {record.cause for record in caplog.records if hasattr(record, "cause")}
    assert causes == {"it answered 302", "TLS failed", "Connection refused"}
    assert {post.path for post in receiver.posts} == {"/hush-hush"}
    stored = [
        (key, redis.hgetall(key) if redis.type(key) == b"hash" else redis.get(key))
        for key in redis.keys(f"{keys.namespace}:*")
        if redis.type(key) in (b"hash", b"string")
    ]
    checked = [cli("check", "-c", path, *flags).stdout for flags in ([], ["--json"])]
    assert all(label in checked[0] for label in labels)
    seen = repr([[vars(record) for record in caplog.records], labels, stored, checked])
    for secret in ("hush-hush", SECRETS[0][6:20], f":{receiver.server_port}"):
        assert secret not in seen


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ({"url": "htp://x/hush"}, "webhooks.0.url: the value is not an HTTP URL"),
        ({"url": "http://x:hush/"}, "webhooks.0.url: the value is not an HTTP URL"),
        ({"url": ["http://x/hush"]}, "webhooks.0.url: the value is not allowed"),
        ({"url_env": "http://x/hush"}, "not the name of an environment variable"),
        ({"url_env": "WRONG"}, "webhooks.0.url_env: in WRONG, the value is not an HTTP URL"),
        ({"url_env": "UNSET_HOOK"}, "in UNSET_HOOK, there is no value"),
        ({"url_env": "URL", "secret_env": "whsec_hush"}, "not the name of an environment"),
        ({"url_env": "URL", "secret_env": "hush123"}, "in its variable, there is no value"),
        ({"url_env": "URL", "secret_env": "WRONG"}, "openssl rand -base64 32"),
        ({"url_env": "URL", "secret": "hush"}, 'did you mean "secret_env"?'),
        ({}, "give either url, or url_env"),
        ({"url_env": "URL", "decisions": ["cra"]}, 'did you mean "car"?'),
        ({"url_env": "URL", "frames": ["room"]}, 'webhooks.0.frames: "room" is not in the config'),
        ('[webhooks]\nurl = "http://x/hush"', "[[webhooks]], with two brackets"),
        ('[[webhooks]]\nurl_env = "A"\n[[webhooks]]\nname = "A"\nurl_env = "B"', "its own"),
    ],
)
def test_a_wrong_table_is_named_without_its_secret(config_file, receiver, table, says):
    path = config_file(VEHICLE + table if isinstance(table, str) else with_hooks(table))
    done = cli("notify", "--resend", "-c", path, env={"WRONG": "hush!", "URL": receiver.url})
    assert done.exit_code == 2
    assert says in done.stderr and "hush" not in done.stderr
