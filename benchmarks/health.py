"""How often the broken source is named.

The data folder holds sensors/NAME/train.csv and test.csv, and building.py, which simulates a week
in a building.
"""

import importlib.util
import sys
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import progress
from fusion import FrameSettings, HealthEvent, Report, Tracker
from fusion.engine.core import Engine
from fusion.engine.memory_store import MemoryStore
from fusion.fitting.faults import Fault, faults_of
from fusion.fitting.methods import fit
from fusion.fitting.row_events import RowEncoder
from fusion.fitting.samples import Samples
from fusion.report import parse_time
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions

TIMED_SETS = ("occupancy", "skab", "arem", "robot")
SENTINEL = -9999.0
SEEDS = range(1000, 1020)
WEEK_MINUTES = 7 * 1440


def run(data: Path, scale: float = 1) -> Iterator[str]:
    yield "| What | Figure | Target |"
    yield "|---|--:|---|"
    yield from sensors(data)
    yield from building(data, SEEDS[: max(1, round(len(SEEDS) * scale))])
    settings, _, test = read_set(data, "occupancy")
    size = starts(settings, test)[1]
    yield _row("Sensors: an entity's state, fitted on occupancy", f"{size} bytes", "under 600")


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
    for key, own in named.items():
        progress(f"{key}: {np.mean(own):.0%} named")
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


def building(folder: Path, seeds: range) -> Iterator[str]:
    spec = importlib.util.spec_from_file_location("building", folder / "building.py")
    module = sys.modules["building"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    counts, hours, accuracies = Counter(), [], defaultdict(list)
    for seed in seeds:
        simulation = module.simulate(seed)
        (events, watched), (_, unwatched) = (_week(simulation, m) for m in ("exclude", "off"))
        counts["false"] += len(events)
        kinds = {}
        for stamp, room, source, kind in simulation[2]:
            onset = parse_time(stamp) / 1e6
            own = [event.time for event in events if event.source == source and event.time >= onset]
            counts.update(faults=1, named=bool(own), starts=len(own), false=-len(own))
            hours += [(first - onset) / 3600 for first in own[:1]]
            kinds[room] = kind
        for room in watched:
            accuracies[kinds.get(room, "healthy")].append((watched[room], unwatched[room]))
    named = f"{counts['named'] / counts['faults']:.1%}"
    yield _row(f"Building: named, of {counts['faults']} devices", named, "at least 95%")
    yield _row(
        "Building: false events a week", f"{counts['false'] / len(seeds):.2f}", "at most 0.1"
    )
    progress(f"{counts['starts'] / counts['named']:.2f} start events for each named device")
    yield _row("Building: median time to name one", f"{np.median(hours):.0f} h")
    rooms = {"healthy": "healthy rooms", "stuck_on": "rooms with a device stuck on"}
    for kind, what in rooms.items():
        figures = "{:.1%} / {:.1%}".format(*np.mean(accuracies[kind], axis=0))
        yield _row(f"Building: balanced accuracy of {what}, with / without health", figures)
