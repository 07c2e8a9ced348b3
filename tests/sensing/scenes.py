"""Small frames and made-up sensor data that the tests of this folder share."""

import numpy as np

from fusion.fitting.samples import Samples
from fusion.report import Report
from fusion.settings import FrameSettings
from fusion.tracker import Tracker

VEHICLES = ["car", "truck", "bus"]
ROOM = ["empty", "occupied"]
START = 1_800_000_000


def tracker(hypotheses, sources=None, **settings):
    settings = {"hypotheses": hypotheses, "ttl": "never", "sources": sources or {}} | settings
    return Tracker(FrameSettings.model_validate(settings))


def say(source, value, time=None, entity="it"):
    return Report(entity=entity, source=source, value=value, time=time)


def office(rows=1500, seed=0):
    """A row a minute. Light alone tells the truth; three other sensors are fair."""
    random = np.random.default_rng(seed)
    labels = (np.arange(rows) // 50 % 3 == 1).astype(int)
    signal = random.normal(size=(rows, 4)) + labels[:, None] * [8, 2.2, 1.8, 1.5]
    readings = (signal * [50, 150, 0.7, 4] + [100, 600, 20, 35]).round(2)
    times = START + 60.0 * np.arange(rows)
    return Samples(["light", "co2", "heat", "noise"], ROOM, readings, labels, times=times)


def write_table(path, samples):
    lines = [",".join(["time", *samples.sources, "state"])]
    for time, readings, label in zip(samples.times, samples.readings, samples.labels, strict=True):
        lines.append(",".join(map(str, [time, *readings, samples.hypotheses[label]])))
    path.write_text("\n".join(lines) + "\n")
    return path
