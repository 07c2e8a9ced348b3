"""What a stream of reports must give: slow, exact, and sharing no code with the product.

Frames are tables as a config has them, with durations in seconds or "never".
"""

from collections import Counter
from dataclasses import dataclass, field
from math import inf

from tests.oracle.reading import Rejected, microseconds, read
from tests.oracle.verdict import dempster, discount, judge, precisely

FADED_HALF_LIVES = 40
"""A report this old no longer causes looks."""


class Newest:
    """A source that keeps its newest reports, and its newest withdrawal."""

    def __init__(self, policy, frame):
        self.policy, self.whole = policy, frozenset(frame["hypotheses"])
        self.stored = []

    def take(self, new, now_us):
        if any(new.resends(old) for old in self.stored):
            return "duplicate"
        newer = [old for old in self.stored if old.time_us > new.time_us]
        if len(newer) >= self.policy.keep or any(not old.mass for old in newer):
            return "superseded"
        if new.mass:
            # The sort is stable, so on equal times the later arrival is the newer.
            reports = sorted([*self.reports(), new], key=lambda report: report.time_us)
            withdrawals = [old for old in self.stored if not old.mass]
            self.stored = withdrawals + reports[-self.policy.keep :]
        else:
            self.stored = [new, *newer]
        return "applied"

    def reports(self):
        return [report for report in self.stored if report.mass]

    def expiries_us(self):
        return [report.time_us + self.policy.ttl_us for report in self.stored]

    def expire(self, now_us):
        """Drop what is too old, and say whether that calls for a result."""
        gone = [old for old in self.stored if now_us - old.time_us >= self.policy.ttl_us]
        self.stored = [old for old in self.stored if old not in gone]
        return any(old.mass or not self.stored for old in gone)

    def half_lives(self, report, now_us):
        return max(0, now_us - report.time_us) / self.policy.half_life_us

    def is_decaying(self, now_us):
        ages = [self.half_lives(report, now_us) for report in self.reports()]
        return self.policy.half_life_us != inf and min(ages, default=inf) < FADED_HALF_LIVES

    def inputs(self, now_us):
        for report in self.reports():
            factor = self.policy.reliability * 2 ** -self.half_lives(report, now_us)
            yield discount(report.mass, factor, self.whole)


class Accumulated:
    """A source under keep = "all". A report that contradicts each total starts another."""

    def __init__(self, policy, frame):
        self.policy, self.whole = policy, frozenset(frame["hypotheses"])
        self.window_us = microseconds(frame.get("dedupe_window", 600))
        self.totals, self.receipts = [], []
        self.times_us = {}
        """Of its newest "report" and its last "withdrawal", for as long as each is stored."""

    def take(self, new, now_us):
        recent = [old for at_us, old in self.receipts if now_us - at_us < self.window_us]
        if any(new.resends(old) for old in recent if new.id or old.timed):
            return "duplicate"
        self.receipts.append((now_us, new))
        if new.mass:
            self.times_us["report"] = max(self.times_us.get("report", 0), new.time_us)
            self.add(discount(new.mass, self.policy.reliability, self.whole))
        else:
            self.totals, self.times_us = [], {"withdrawal": new.time_us}
        return "applied"

    def add(self, mass):
        for place, total in enumerate(self.totals):
            if joint := dempster([total, mass], self.whole):
                self.totals[place] = joint
                return
        self.totals.append(mass)

    def expiries_us(self):
        return [time_us + self.policy.ttl_us for time_us in self.times_us.values()]

    def expire(self, now_us):
        ttl_us, before = self.policy.ttl_us, self.times_us
        self.times_us = {kind: at_us for kind, at_us in before.items() if now_us - at_us < ttl_us}
        if "report" not in self.times_us:
            self.totals = []
        return before != self.times_us and not self.totals

    def is_decaying(self, now_us):
        return False

    def inputs(self, now_us):
        return self.totals


class Entity:
    def __init__(self, frame_name, name, frame):
        self.frame, self.heading = frame, {"frame": frame_name, "entity": name}
        self.sources, self.evaluated_us = {}, 0
        self.results, self.changes = [], []

    def take(self, reading, arrival_us, cause):
        self.advance(arrival_us)
        kind = Accumulated if reading.policy.keep == "all" else Newest
        source = self.sources.setdefault(reading.source, kind(reading.policy, self.frame))
        outcome = source.take(reading, arrival_us)
        if outcome == "applied":
            self.evaluate(max(arrival_us, self.evaluated_us), cause, publish=True)
        return outcome

    def expiry_us(self):
        return min((at for each in self.sources.values() for at in each.expiries_us()), default=inf)

    def look_us(self):
        """Decay is looked at an eighth of the shortest half-life after the last evaluation."""
        decaying = [each for each in self.sources.values() if each.is_decaying(self.evaluated_us)]
        waits_us = [source.policy.half_life_us // 8 for source in decaying]
        return self.evaluated_us + min(waits_us, default=inf)

    def advance(self, until_us):
        while (due_us := min(self.expiry_us(), self.look_us())) <= until_us and due_us != inf:
            expired = [source.expire(due_us) for source in self.sources.values()]
            if any(expired) or due_us == self.look_us():
                self.evaluate(int(due_us), None, publish=any(expired))
            if not self.is_stored():
                self.sources = {}  # and with them go the receipts

    def is_stored(self):
        return any(source.expiries_us() for source in self.sources.values())

    def evaluate(self, now_us, cause, publish):
        self.evaluated_us = now_us
        inputs = [
            (name, mass) for name, source in self.sources.items() for mass in source.inputs(now_us)
        ]
        result = self.heading | {"time": now_us / 1e6, "cause": cause} | judge(inputs, self.frame)
        before = self.results[-1] if self.results else {"decision": None, "status": "unknown"}
        changed = any(result[key] != before[key] for key in ("decision", "status"))
        if changed:
            self.changes.append(result)
        if changed or publish:
            self.results.append(result)


@dataclass
class Expected:
    """Only the order within one entity is promised, so results are listed by (frame, entity)."""

    results: dict = field(default_factory=dict)
    changes: dict = field(default_factory=dict)
    rejected: list = field(default_factory=list)
    """The causes of the rejected entries."""
    outcomes: Counter = field(default_factory=Counter)
    stored: set = field(default_factory=set)
    """Each (frame, entity) that still has state at the end."""


def fold(frames, entries, until_us=inf):
    """Take entries, each (cause, arrival in microseconds, bytes), then let time pass."""
    entities, expected = {}, Expected()
    with precisely():
        for cause, arrival_us, data in entries:
            try:
                reading = read(data, arrival_us, frames)
            except Rejected:
                expected.rejected.append(cause)
                expected.outcomes["rejected"] += 1
                continue
            key = reading.frame, reading.entity
            entity = entities.setdefault(key, Entity(*key, frames[reading.frame]))
            expected.outcomes[entity.take(reading, arrival_us, cause)] += 1
        for key, entity in entities.items():
            entity.advance(until_us)
            expected.results[key] = entity.results
            if entity.changes:
                expected.changes[key] = entity.changes
            if entity.is_stored():
                expected.stored.add(key)
    return expected


def by_entity(results):
    grouped = {}
    for result in results:
        grouped.setdefault((result["frame"], result["entity"]), []).append(result)
    return grouped


def is_close(actual, expected):
    """Equal, with numbers to within the 1e-6 that is promised."""
    if isinstance(expected, dict):
        return all(key in actual and is_close(actual[key], expected[key]) for key in expected)
    if isinstance(expected, float):
        return abs(actual - expected) < 1e-6
    return actual == expected


def assert_same(results, expected, ignore=()):
    """Assert that published results, as dicts, are those expected of each entity, in order."""
    actual = by_entity(results)
    assert actual.keys() == expected.keys()
    for key, wanted in expected.items():
        for place, (got, want) in enumerate(zip(actual[key], wanted, strict=False)):
            want = {name: value for name, value in want.items() if name not in ignore}
            assert is_close(got, want), f"result {place} of {key}\n got {got}\nwant {want}"
        assert len(actual[key]) == len(wanted), f"{key} ends\n {actual[key][-1]}\n {wanted[-1]}"
