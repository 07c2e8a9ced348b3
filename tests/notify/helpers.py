import asyncio
import json
import threading
from collections import defaultdict
from contextlib import contextmanager

import tomli_w

from tests.support import VEHICLE, wait_for
from workers.config import ConfigFile
from workers.notify.notifier import Notifier


def with_hooks(*tables, frames=VEHICLE):
    return frames + "".join(f"\n[[webhooks]]\n{tomli_w.dumps(table)}" for table in tables)


@contextmanager
def notifying(path):
    file = ConfigFile(path)
    notifier = Notifier(file.load(), file)
    thread = threading.Thread(target=lambda: asyncio.run(notifier.run()), daemon=True)
    thread.start()
    try:
        wait_for(lambda: not notifier.health().problems)
        yield notifier
    finally:
        notifier.stop()
        thread.join(90)
        assert not thread.is_alive()


def metric(notifier, name, label):
    samples = (sample for family in notifier.collect() for sample in family.samples)
    found = {(sample.name, sample.labels["webhook"]): sample.value for sample in samples}
    return found.get((f"dsfusion_webhook_{name}", label))


def add_changes(redis, keys, numbers, entities=1):
    """Changes as a worker would write them, numbered by their `time`."""
    pipeline = redis.pipeline(transaction=False)
    for number in numbers:
        change = {"frame": "vehicle", "entity": f"e{number % entities}", "time": number}
        change |= {"cause": f"{number}-0", "decision": "car", "status": "ok"}
        pipeline.xadd(keys.changes, {"data": json.dumps(change)})
    pipeline.execute()


def numbers(posts):
    return [post.data["time"] for post in posts]


def by_entity(events):
    found = defaultdict(list)
    for event in events:
        found[event["entity"]].append(event)
    return found
