"""The streams are filled by hand here, so that each test decides what is trimmed and when."""

import threading
import time
from itertools import chain, islice, takewhile

import pytest

from fusion.errors import InputError
from tests.support import drain
from workers import GapError
from workers.keys import Keys


@pytest.fixture
def add(redis, namespace):
    def append(*numbers, shard=0):
        for number in numbers:
            redis.xadd(Keys(namespace, shard).results, {"data": number})

    return append


def take(updates, count):
    return [int(update.data) for update in islice(updates, count)]


def test_results_and_changes_come_typed(open_client, config_file):
    path = config_file()
    client = open_client(config=path)
    positions = {stream: client.position(stream) for stream in ("results", "changes")}
    masses = [{"car": 0.6}, {"car": 0.7}, {"bus": 0.7}]
    client.publish_many({"entity": "t", "source": "radar", "mass": mass} for mass in masses)
    drain(path)
    for stream, decisions in [("results", ["car", "car", "bus"]), ("changes", ["car", "bus"])]:
        updates = next(client.batches(stream, positions[stream]))
        assert [update.result.decision for update in updates] == decisions


def test_by_default_only_new_updates_come(open_client, config_file, add):
    add(1)
    later = threading.Timer(0.3, add, [2])
    later.start()
    assert take(open_client(config=config_file()).subscribe(), 1) == [2]
    later.join()


def test_any_position_resumes_exactly_across_shards(open_client, config_file, add):
    for number in range(12):
        add(number, shard=number % 3)
        time.sleep(0.002)
    client = open_client(config=config_file(shards=3))
    updates = list(islice(client.subscribe(after="start"), 12))
    assert take(updates, 12) == list(range(12))
    for index, update in enumerate(updates[:-1]):
        assert take(next(client.batches(after=update.position)), 99) == list(range(index + 1, 12))


def test_trimming_up_to_the_position_is_no_gap_but_one_more_is(
    open_client, config_file, add, redis, keys
):
    add(*range(6))
    client = open_client(config=config_file())
    position = next(client.batches(after="start"))[1].position
    redis.xtrim(keys.results, 4, approximate=False)
    assert take(client.subscribe(after=position), 4) == [2, 3, 4, 5]
    redis.xtrim(keys.results, 1, approximate=False)
    with pytest.raises(GapError, match="3 entries were trimmed unread") as gap:
        next(client.subscribe(after=position))
    assert take(client.subscribe(after=gap.value.position), 1) == [5]


@pytest.mark.parametrize("refill", [1, 5])
def test_a_stream_that_began_again_is_a_gap(open_client, config_file, add, redis, keys, refill):
    add(1, 2, 3)
    updates = open_client(config=config_file()).subscribe(after="start")
    assert take(updates, 3) == [1, 2, 3]
    redis.delete(keys.results)
    time.sleep(0.002)
    add(*range(refill))
    with pytest.raises(GapError, match="Redis has lost entries"):
        next(updates)


def test_shards_that_appear_later_are_read_from_their_start(
    open_client, redis_url, redis, keys, add
):
    position = open_client(redis_url, namespace=keys.namespace).position()
    redis.hset(keys.meta, "shards", 2)
    add(7, shard=1)
    client = open_client(redis_url, namespace=keys.namespace)
    assert take(client.subscribe(after=position), 1) == [7]


@pytest.mark.parametrize("after", ["0-0", "changes:start", "results:", "results:1-1.x"])
def test_a_foreign_position_is_refused(open_client, config_file, after):
    with pytest.raises(InputError, match="is not a position in the results stream"):
        next(open_client(config=config_file()).subscribe(after=after))


def test_a_backlog_that_spans_reshards_keeps_its_order(open_client, redis_url, redis, keys):
    redis.hset(keys.meta, mapping={"shards": 2, "widest": 40})
    pipeline = redis.pipeline(transaction=False)
    for number in range(2400):  # each shard has several pages, and one of them is retired
        stream = Keys(keys.namespace, [1, 39, 0, 1][number // 600]).results
        pipeline.xadd(stream, {"data": number}, f"{number + 1}-0")
    pipeline.execute()
    batches = open_client(redis_url, namespace=keys.namespace).batches(after="start")
    updates = list(islice(chain.from_iterable(takewhile(bool, batches)), 2400))
    assert take(updates, 2400) == list(range(2400))


def test_a_shard_that_returns_repeats_nothing(open_client, redis_url, redis, keys, add):
    redis.xadd(Keys(keys.namespace, 1).results, {"data": 1}, "1-0")
    redis.xadd(keys.results, {"data": 2}, "2-0")
    redis.hset(keys.meta, mapping={"shards": 1, "widest": 2})
    client = open_client(redis_url, namespace=keys.namespace)
    position = client.position()
    add(3)
    assert take(client.subscribe(after="results:2-0.1"), 1) == [3]  # as 0.1.0 saved it
    redis.hset(keys.meta, "shards", 2)
    client = open_client(redis_url, namespace=keys.namespace)
    assert take(client.subscribe(after=position), 1) == [3]


def test_a_new_shard_that_was_trimmed_unread_is_a_gap(open_client, redis_url, redis, keys, add):
    position = open_client(redis_url, namespace=keys.namespace).position()
    redis.hset(keys.meta, "shards", 2)
    add(1, 2, 3, shard=1)
    redis.xtrim(Keys(keys.namespace, 1).results, 1, approximate=False)
    with pytest.raises(GapError, match="in shard 1, 2 entries were trimmed unread"):
        next(open_client(redis_url, namespace=keys.namespace).subscribe(after=position))
