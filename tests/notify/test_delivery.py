"""Each event arrives, in order for its entity, whatever fails."""

import random
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest

from tests.docs.pages import documented_rights
from tests.faults.servers import Node
from tests.notify.helpers import add_changes, by_entity, metric, notifying, numbers, with_hooks
from tests.support import cli, cli_process, read_stream, wait_for, write_config
from workers.keys import Keys
from workers.notify import delivery, sender


@pytest.fixture
def path(config_file, receiver):
    return config_file(with_hooks({"name": "a", "url": receiver.url + "/hook"}))


def wait_until_accepted(receiver, count, path="/hook"):
    wait_for(lambda: len(set(numbers(receiver.accepted(path)))) >= count)
    return numbers(receiver.accepted(path))


def test_a_flaky_receiver_gets_all_in_order_under_the_same_ids(
    path, receiver, redis, keys, monkeypatch
):
    monkeypatch.setattr(sender, "MAX_UNSENT", 10)
    chance = random.Random(1)
    receiver.answer = lambda *_: chance.choice([200, 200, 200, 202, 429, 500, 503])
    with notifying(path):
        add_changes(redis, keys, range(100), entities=7)
        wait_until_accepted(receiver, 100)
    sent = by_entity(post.data for post in receiver.accepted())
    assert sent == by_entity(read_stream(redis, keys.changes))
    ids = {(post.data["time"], post.headers["webhook-id"]) for post in receiver.posts}
    assert len(ids) == len(dict(map(reversed, ids))) == 100 < len(receiver.posts)


def test_a_dead_receiver_holds_up_no_other_and_shows_in_metrics(config_file, receiver, redis, keys):
    is_back = threading.Event()
    statuses = {"/hook": lambda: 204, "/down": lambda: 204 if is_back.is_set() else 404}
    statuses["/hung"] = lambda: is_back.wait(120) and 204
    receiver.answer = lambda path, _: statuses[path]()
    tables = [{"name": one[1:], "url": receiver.url + one} for one in reversed(statuses)]
    with notifying(config_file(with_hooks(*tables))) as notifier:
        add_changes(redis, keys, range(20), entities=2)
        wait_until_accepted(receiver, 20)
        wait_for(lambda: metric(notifier, "failures_total", "down") > 3 * delivery.MAX_ERRORS)
        wait_for(lambda: metric(notifier, "lag_seconds", "hook") == 0)
        assert min(metric(notifier, "lag_seconds", one) for one in ("hung", "down")) > 0
        assert not notifier.health().problems
        is_back.set()
        for one in statuses:
            assert sorted(wait_until_accepted(receiver, 20, one)) == list(range(20))


@pytest.mark.parametrize(("status", "entities"), [(422, 1), (500, 2)])
def test_an_event_that_is_always_refused_is_set_aside_and_can_be_resent(
    path, receiver, redis, keys, status, entities
):
    receiver.answer = lambda _, body: status if body["data"]["time"] == 0 else 204
    with notifying(path) as notifier:
        add_changes(redis, keys, [0], entities)
        wait_for(lambda: len(receiver.posts) > 1)  # only what is accepted after it failed blames it
        add_changes(redis, keys, range(1, 10), entities)
        assert sorted(wait_until_accepted(receiver, 9)) == list(range(1, 10))
        assert metric(notifier, "set_aside_total", "a") == 1
    refused = cli("notify", "--resend", "-c", path)
    assert refused.exit_code == 1 and f"still set aside: it answered {status}" in refused.stderr
    receiver.answer = lambda *_: 204
    for count in ("1 event", "0 events"):
        assert cli("notify", "--resend", "-c", path).stdout == f"a: sent {count}\n"
    first = [post for post in receiver.posts if post.data["time"] == 0]
    assert len({(post.body, post.headers["webhook-id"]) for post in first}) == 1


def test_events_wait_for_a_receiver_that_refuses_them_all(path, receiver, redis, keys, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_SET_ASIDE_IN_A_ROW", 2)
    receiver.answer = lambda *_: 400
    with notifying(path):
        add_changes(redis, keys, range(6))
        wait_for(lambda: len(receiver.posts) > 5 * delivery.MAX_REFUSALS)
    receiver.answer = lambda *_: 204
    with notifying(path):
        assert wait_until_accepted(receiver, 4) == [2, 3, 4, 5]
    assert redis.xlen(keys.webhook("a").set_aside) == 2


def test_pauses_grow_and_follow_retry_after(path, receiver, redis, keys, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_PAUSE_SECONDS", 1)
    answers = [503] * 6 + [(429, {"retry-after": "1"}), 204]
    times = []
    receiver.answer = lambda *_: times.append(time.monotonic()) or answers.pop(0)
    with notifying(path):
        add_changes(redis, keys, [1])
        wait_until_accepted(receiver, 1)
    assert times[6] - times[5] >= 0.75 * 2**5 * delivery.FIRST_PAUSE_SECONDS
    assert times[7] - times[6] >= 1


def test_one_of_two_notifiers_sends_and_the_other_goes_on_with_no_repeat(
    path, receiver, redis, keys
):
    with ExitStack() as first:
        active = first.enter_context(notifying(path))
        with notifying(path) as standby:
            assert [metric(one, "active", "a") for one in (active, standby)] == [1, 0]
            add_changes(redis, keys, range(100))
            wait_until_accepted(receiver, 1)
            first.close()
            assert wait_until_accepted(receiver, 100) == list(range(100))


def test_a_notifier_that_lost_its_lease_writes_nothing(path, receiver, redis, keys):
    own = keys.webhook("a")
    with notifying(path) as notifier:
        redis.set(own.lease, "another")
        saved = redis.get(own.progress)
        wait_for(lambda: not metric(notifier, "active", "a"))
        add_changes(redis, keys, [1])
    assert (redis.get(own.lease), redis.get(own.progress), receiver.posts) == (
        b"another",
        saved,
        [],
    )


def test_edits_keep_each_position(config_file, receiver, redis, keys, caplog):
    plain, named = {"url": receiver.url + "/hook"}, {"name": "b", "url": receiver.url + "/typo"}
    receiver.answer = lambda path, _: 404 if path == "/typo" else 204
    with notifying(config_file(with_hooks(plain, named))):
        add_changes(redis, keys, [1])
        wait_until_accepted(receiver, 1)
    add_changes(redis, keys, [2])
    edited = plain | {"decisions": ["car"], "events": ["changes"]}
    with notifying(config_file(with_hooks(named, edited))) as notifier:
        config_file("[[webhooks")
        wait_for(lambda: "the edited config file is not used" in caplog.text)
        added = {"name": "c", "url": receiver.url + "/new"}
        config_file(with_hooks(added, named | {"url": receiver.url + "/fixed"}, edited))
        wait_for(lambda: metric(notifier, "active", "c"))
        add_changes(redis, keys, [3])
        for one, expected in {"/hook": [1, 2, 3], "/fixed": [1, 2, 3], "/new": [3]}.items():
            assert wait_until_accepted(receiver, len(expected), one) == expected


def test_a_backlog_that_spans_reshards_keeps_its_order(path, receiver, redis, keys):
    with notifying(path):
        pass
    redis.hset(keys.meta, mapping={"shards": 2, "widest": 32})
    entries = [(shard, 30 * turn + at) for turn, shard in enumerate([0, 31, 1]) for at in range(30)]
    for shard, number in entries:  # each shard has more than a page
        data = f'{{"frame": "vehicle", "entity": "e", "time": {number}}}'
        redis.xadd(Keys(keys.namespace, shard).changes, {"data": data}, f"{number + 1}-0")
    with notifying(path):
        assert wait_until_accepted(receiver, 90) == list(range(90))


@pytest.mark.parametrize("kept", [0, 3])
def test_events_that_retention_has_overtaken_are_counted(path, receiver, redis, keys, kept):
    receiver.answer = lambda *_: 503
    with notifying(path):
        add_changes(redis, keys, range(2))
        wait_for(lambda: receiver.posts)
    add_changes(redis, keys, range(2, 10))
    redis.xtrim(keys.changes, kept, approximate=False)
    receiver.answer = lambda *_: 204
    with notifying(path) as notifier:
        add_changes(redis, keys, [10])
        assert wait_until_accepted(receiver, kept + 1) == list(range(10 - kept, 11))
        assert metric(notifier, "lost_total", "a") == 10 - kept


def test_a_failover_repeats_only_what_it_undid_under_the_same_ids(path, receiver, redis, keys):
    with notifying(path):
        add_changes(redis, keys, range(5))
        on_the_replica = redis.dump(keys.changes)
        add_changes(redis, keys, range(5, 8))
        wait_until_accepted(receiver, 8)
    redis.restore(keys.changes, 0, on_the_replica, replace=True)
    add_changes(redis, keys, range(5, 9))
    with notifying(path) as notifier:
        assert wait_until_accepted(receiver, 9) == [*range(8), *range(5, 9)]
        assert metric(notifier, "lost_total", "a") == 0
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 9


def test_nothing_is_lost_through_kills_of_the_notifier_and_redis(tmp_path, receiver):
    keys = Keys("fusion", 0)
    with Node(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always") as node:
        hooks = with_hooks({"name": "a", "url": receiver.url + "/hook"})
        rights = documented_rights("notify")
        with (node.folder / "server.conf").open("a") as config:
            config.write(f"user notify on >x {' '.join(rights)}\n")
        node.restart()
        path = write_config(tmp_path / "c.toml", hooks, url=node.url.replace("//", "//notify:x@"))
        with cli_process(
            "notify", "-c", path, "--metrics-port", 0, stderr=subprocess.DEVNULL
        ) as one:
            wait_for(lambda: node.redis.exists(keys.webhook("a").progress))
            receiver.answer = lambda *_: one.kill() or 503 if len(receiver.posts) > 50 else 204
            add_changes(node.redis, keys, range(200), entities=20)
            assert one.wait(90) == -9
        receiver.answer = lambda *_: 503 if len(receiver.posts) > 120 else 204
        node.redis.pexpire(keys.webhook("a").lease, 1)  # or wait for LEASE_SECONDS
        with notifying(path) as notifier:
            wait_for(lambda: len(receiver.posts) > 120)
            node.kill()
            wait_for(lambda: notifier.health().problems)
            receiver.answer = lambda *_: 204
            node.start()
            add_changes(node.redis, keys, range(200, 300), entities=20)
            wait_until_accepted(receiver, 300)
            published = read_stream(node.redis, keys.changes)
            node.redis.flushall()
            add_changes(node.redis, keys, [300])
            wait_until_accepted(receiver, 301)
    distinct = {post.headers["webhook-id"]: post.data for post in receiver.accepted()}
    assert by_entity(list(distinct.values())[:300]) == by_entity(published)
