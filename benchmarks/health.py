"""How often the broken source is named: python -m benchmarks.health FOLDER [sensors|building|cost]

The folder holds sensors/NAME/train.csv and test.csv, and building.py, which simulates a week in a
building. docs/health.md describes the method.
"""

import importlib.util
import json
import sys
import time
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import show
from benchmarks.traffic import Shape, load, server
from fusion import FrameSettings, HealthEvent, Report, Tracker
from fusion.engine.core import Engine
from fusion.engine.memory_store import MemoryStore
from fusion.fitting.faults import Fault, faults_of
from fusion.fitting.methods import fit
from fusion.fitting.row_events import RowEncoder
from fusion.fitting.samples import Samples
from fusion.report import parse_time
from workers.daemon.worker import Worker
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions
from workers.shard.loop import warm

TIMED_SETS = ("occupancy", "skab", "arem", "robot")
SENTINEL = -9999.0
SEEDS = range(1000, 1020)
WEEK_MINUTES = 7 * 1440


def run(folder: Path, scale: float = 1) -> Iterator[str]:
    yield "| What | Figure | Target |"
    yield "|---|--:|---|"
    yield from sensors(folder)
    yield from building(folder, SEEDS[: max(1, round(len(SEEDS) * scale))])
    yield from cost(folder)


def _row(what: str, figure: str, target: str = "") -> str:
    return f"| {what} | {figure} | {target} |"


def starts(settings: FrameSettings, samples: Samples) -> tuple[list[HealthEvent], int]:
    """The start of each trouble, and the size of the largest state at the end."""
    memory = MemoryStore(Engine("default", settings.model_copy(update={"results": "off"})))
    events, arrivals_us = RowEncoder(settings, samples).events(slice(0, len(samples)))
    step = memory.engine.step(events, {}, arrivals_us, b"null\n" * len(arrivals_us))
    found = [event for event in step.health if event.state != "ok"]
    return found, max(map(len, step.states.values()))


def read_set(folder: Path, name: str) -> tuple[FrameSettings, Samples, Samples]:
    """The fitted config, the training rows and the test rows."""
    path = folder / "sensors" / name
    _, train = read_labelled(str(path / "train.csv"), "state", TableOptions(), print)
    settings = fit(train)
    _, test = read_labelled(str(path / "test.csv"), "state", TableOptions(), print, settings)
    return settings, train, test


def broken_runs(train: Samples, test: Samples) -> Iterator[tuple[str, str, Samples]]:
    """(Source, kind of fault, the rows with that fault from a third of the way in)."""
    random, onset = np.random.default_rng(0), len(test) // 3
    for index, source in enumerate(train.sources):
        for fault in [*faults_of(train, index), Fault(index, "sentinel", SENTINEL)]:
            readings = test.readings.copy()
            readings[onset:, index] = fault.apply(readings[onset:, index], random)
            yield source, fault.kind, replace(test, readings=readings)


def sensors(folder: Path) -> Iterator[str]:
    named = defaultdict(list)
    blamed = false_events = healthy_reports = 0
    for name in TIMED_SETS:
        settings, train, test = read_set(folder, name)
        false_events += len(starts(settings, test)[0])
        healthy_reports += np.isfinite(test.readings).sum()
        for source, kind, broken in broken_runs(train, test):
            events, _ = starts(settings, broken)
            onset = test.times[len(test) // 3]
            right = [event for event in events if event.source == source and event.time >= onset]
            for key in ("all", kind, name):
                named[key].append(bool(right))
            blamed += len(right) < len(events)
    runs = named.pop("all")
    yield _row(f"Sensors: named, of {len(runs)} faults", f"{np.mean(runs):.1%}", "at least 85%")
    for key in sorted(named, key=lambda key: key in TIMED_SETS):
        yield _row(f"... {key}", f"{np.mean(named[key]):.0%}")
    yield _row("Sensors: runs that blame a healthy one", f"{blamed / len(runs):.1%}", "at most 2%")
    rate = f"{1000 * false_events / healthy_reports:.3f}"
    yield _row("Sensors: false events for 1,000 healthy reports", rate, "at most 0.025")


def _week(simulation, health: str) -> tuple[list[HealthEvent], dict[str, float]]:
    """The starts of trouble, and each room's balanced accuracy by the minute."""
    reports, truth, _ = simulation
    frame = tomllib.loads(sys.modules["building"].CONFIG)["frames"]["room"]
    tracker = Tracker(FrameSettings(**frame, health=health, results="off"))
    changes = tracker.push([Report(time=t, entity=e, source=s, value=v) for t, e, s, v in reports])
    start = parse_time(truth[0][0]) / 1e6
    right, decided = (defaultdict(lambda: np.zeros(WEEK_MINUTES)) for _ in range(2))
    sign = {"occupied": 1, "empty": -1, None: 0}
    for stamp, room, state in truth:
        right[room][int(parse_time(stamp) / 1e6 - start) // 60 :] = sign[state]
    for change in changes:
        decided[change.entity][int(change.time - start) // 60 :] = sign[change.decision]
    accuracies = {
        room: np.mean([np.mean(decided[room][own == one] == one) for one in np.unique(own)])
        for room, own in right.items()
    }
    return [event for event in tracker.health_events() if event.state != "ok"], accuracies


def building(folder: Path, seeds: range = SEEDS) -> Iterator[str]:
    spec = importlib.util.spec_from_file_location("building", folder / "building.py")
    module = sys.modules["building"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    counts, hours, accuracies = Counter(), defaultdict(list), defaultdict(list)
    for seed in seeds:
        simulation = module.simulate(seed)
        (events, watched), (_, unwatched) = (_week(simulation, m) for m in ("exclude", "off"))
        counts["false"] += len(events)
        kinds = {}
        for stamp, room, source, kind in simulation[2]:
            onset = parse_time(stamp) / 1e6
            own = [event.time for event in events if event.source == source and event.time >= onset]
            counts.update(faults=1, named=bool(own), starts=len(own), false=-len(own))
            hours[kind] += [(first - onset) / 3600 for first in own[:1]]
            kinds[room] = kind
        for room in watched:
            accuracies[kinds.get(room, "healthy")].append((watched[room], unwatched[room]))
    named = f"{counts['named'] / counts['faults']:.1%}"
    yield _row(f"Building: named, of {counts['faults']} devices", named, "at least 95%")
    yield _row(
        "Building: false events a week", f"{counts['false'] / len(seeds):.2f}", "at most 0.1"
    )
    yield _row("Building: starts for each named", f"{counts['starts'] / counts['named']:.2f}", "1")
    for kind, pairs in sorted(accuracies.items()):
        if hours[kind]:
            yield _row(f"... {kind}: median time to name it", f"{np.median(hours[kind]):.0f} h")
        figures = "{:.2%} / {:.2%}".format(*np.mean(pairs, axis=0))
        yield _row(f"... {kind}: the room's balanced accuracy, with / without health", figures)


def cost(folder: Path, rounds: int = 9) -> Iterator[str]:
    """The worker's CPU time in its default shape, with health on and off in turns."""
    shapes = Shape(), Shape(frame={"health": "off"})
    entries = shapes[0].entries()
    seconds = np.empty((rounds, 2))
    with server() as url:
        for turn, index in np.ndindex(seconds.shape):
            warm(shapes[index].config(url))
            load(url, entries)
            start = time.process_time()
            Worker(shapes[index].config(url), drain=True).run()
            seconds[turn, index] = time.process_time() - start
    on, off = 1e6 * seconds.min(axis=0) / len(entries)
    figure = f"{on:.2f} / {off:.2f} us: {on / off - 1:+.0%}"
    yield _row("The worker's CPU for a report, with / without health", figure, "at most +10%")
    tracker = Tracker(shapes[0].config("redis://").frames["bench"])
    one = replace(shapes[0], reports=10_000, entities=1).entries()
    for second, entry in enumerate(one):
        tracker.push([Report(**json.loads(entry), time=1_800_000_000 + 1.013 * second)])
    size = len(tracker._memory.states["track-0"])
    yield _row("An entity of five sources, default shape", f"{size} bytes", "under 600")
    settings, _, test = read_set(folder, "occupancy")
    yield _row("... fitted on occupancy", f"{starts(settings, test)[1]} bytes", "under 600")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (run, sensors, building, cost)}
    show(parts[sys.argv[2] if sys.argv[2:] else "run"](Path(sys.argv[1])))
