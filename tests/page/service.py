"""A worker and an HTTP server in this process, and the frames that the page's tests use."""

import json
from contextlib import ExitStack
from urllib.parse import urlencode

from tests.support import VEHICLE, wait_for, worker_thread
from workers import Client
from workers.config import load_config
from workers.http.server import HttpServer

MARKUP = '<img src=x onerror="document.title=1"> & /..?#'
WIDE = [f"it's-compromised-by-method-{number}" for number in range(62)]
FRAMES = f"""{VEHICLE}
sources.fading.half_life = "1s"
sources.brief.ttl = "1s"
sources.label.model = "label"
sources.scale.range = [0, 60]
sources.scale.model.kind = "gaussian"
sources.scale.model.mean = {{ car = 1.5, truck = 20, bus = 12 }}
sources.scale.model.deviation = {{ car = 1, truck = 3, bus = 2 }}

[frames.wide]
hypotheses = {json.dumps(WIDE)}
ttl = "1h"
"""


def report(entity="track-7", source="radar", frame="vehicle", **mass):
    return {"frame": frame, "entity": entity, "source": source, "mass": mass or {"car": 0.8}}


def reading(entity, source, value):
    return {"frame": "vehicle", "entity": entity, "source": source, "value": value}


def split(entity, share=0.9):
    """Two sources that disagree more as `share` rises."""
    return [report(entity, "radar", car=0.95), report(entity, "camera", bus=share)]


class Service:
    def __init__(self, path):
        self.config = load_config(path)
        self.server = HttpServer(self.config.redis.url, self.config)
        self.url = self.server.url
        self.client = Client(config=self.config)
        self._running, self._working = ExitStack(), ExitStack()

    def start_worker(self):
        self._working.enter_context(worker_thread(self.config))
        wait_for(lambda: self.client.status()[0].worker)

    def stop_worker(self):
        self._working.close()

    def fuse(self, *reports):
        assert not self.client.publish_many(reports).refused
        wait_for(lambda: not self.client.backlog())

    def link(self, frame="vehicle", **route):
        return f"{self.url}/#{urlencode({'frame': frame} | route)}"

    def __enter__(self):
        self._running.enter_context(self.server.in_thread())
        wait_for(lambda: self.server.backend.has_kernels, 300)
        return self

    def __exit__(self, *_):
        self.stop_worker()
        self.client.close()
        self._running.close()
