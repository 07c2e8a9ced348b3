"""A deployment with a history folder, for the tests of history."""

import json

import tomli_w

from tests.oracle.traffic import Entry
from tests.support import cli, drain, send
from tests.worker.helpers import VEHICLE, load
from workers.client import Client
from workers.config import load_config
from workers.history.recorder import Recorder
from workers.keys import Keys
from workers.storage.replies import id_order
from workers.wire import decode_result

START = 1_700_000_000
SIGMOID = {"kind": "sigmoid", "threshold": 800, "scale": 50, "above": "busy", "below": "empty"}
ROOM = {"hypotheses": ["busy", "empty"], "ttl": 100, "sources": {"co2": {"model": SIGMOID}}}


def room(threshold):
    return {"room": ROOM | {"sources": {"co2": {"model": SIGMOID | {"threshold": threshold}}}}}


class Site:
    """A config file, and what a user would do with it."""

    def __init__(self, folder, redis, url, namespace):
        self.folder, self.redis, self.namespace = folder, redis, namespace
        self.keys = Keys(namespace, 0)
        self.path = folder / "dsfusion.toml"
        self.root = folder / ".dsfusion" / "history" / namespace
        self._url = url
        self.configure()

    def configure(self, frames=VEHICLE, history=None, batch_size=250, **redis):
        redis = {"url": self._url, "namespace": self.namespace} | redis
        tables = {"redis": redis, "history": history or {}, "worker": {"batch_size": batch_size}}
        self.path.write_text(tomli_w.dumps(tables | {"frames": frames}), encoding="utf-8")
        self.config = load_config(self.path)

    def other(self, frames):
        path = self.folder / "other.toml"
        path.write_text(tomli_w.dumps({"frames": frames}), encoding="utf-8")
        return path

    def fuse(self, *reports):
        ids = send(self.redis, self.namespace, *reports)
        drain(self.config)
        return ids

    def fuse_at(self, *story):
        """Each is the seconds after START, and a report, by default on the hall."""
        entries = (
            Entry(f"{1000 * (START + at)}-{index}", 0, json.dumps({"entity": "hall"} | fields))
            for index, (at, fields) in enumerate(story)
        )
        load(self.redis, self.keys, entries)
        drain(self.config)

    def record(self):
        Recorder(self.redis, self.config).drain()

    def client(self):
        return Client(config=self.config)

    def run(self, *arguments):
        return cli(*arguments, "--config", self.path)

    def lines(self, *arguments):
        done = self.run(*arguments)
        assert done.exit_code == 0, done.stderr
        return list(map(json.loads, done.stdout.splitlines()))

    def published(self, stream, shards=1):
        keys = (Keys(self.namespace, shard).named(stream) for shard in range(shards))
        entries = [entry for key in keys for entry in self.redis.xrange(key)]
        entries.sort(key=lambda entry: id_order(entry[0]))
        return [decode_result(fields[b"data"]) for _, fields in entries]

    def files(self, table="reports"):
        return sorted((self.root / table).glob("*.parquet"))


def all_pages(client, entity, frame=None, **options):
    """An entity's whole history, oldest first."""
    results, after = [], None
    while True:
        page = client.history(entity, frame, after=after, **options)
        assert page.exact, page.notes
        results += page.results
        if not (after := page.next):
            return results[::-1]


def assert_explained(client, change, is_last_at_its_time):
    """A change that shares its time with a later result is asked for by its cause."""
    if at := change.time if is_last_at_its_time else change.cause:
        explanation = client.explain(change.entity, change.frame, at=at)
        found = explanation.result, explanation.notes
        assert found == (change, []), f"{found}\nis not {change}"
