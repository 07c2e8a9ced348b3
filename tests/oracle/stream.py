"""What a stream of reports must give: slow, exact, and sharing no code with the product.

Frames are tables as a config has them, with durations in seconds or "never".
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

from tests.oracle.dissent import Rounds
from tests.oracle.health import Across, Health, contour_of, standings
from tests.oracle.joint import joint_masses
from tests.oracle.learning import Reputation, Witness, learn
from tests.oracle.mutes import Mutes
from tests.oracle.reports import Report, microseconds, read_all
from tests.oracle.sensors import from_features, sense
from tests.oracle.verdict import Input, dempster, discount, halved, judge, precisely
from tests.oracle.windows import baseline_windows, features

FADED_HALF_LIVES = 40
"""A report this old has too little weight left for its decay to be checked."""


@dataclass
class Stored:
    """A report or a withdrawal that a `Newest` holds."""

    report: Report
    mass: dict
    """The report's own, or under `learn` what its source's reputation last made of it."""
    history: tuple = ()
    """If its model has a window: the (time in windows, number) of each reading so far."""
    is_outlier: bool = False

    def restate(self, mass):
        self.is_outlier = False
        self.report, self.mass = replace(self.report, mass=mass), mass


class Newest:
    """A source that keeps its newest reports, and its newest withdrawal, in order of time."""

    def __init__(self, settings, frame):
        self.settings = settings
        self.whole = frozenset(frame["hypotheses"])
        self.stored = []
        self.is_excluded = False
        self.muted_until_us = 0
        life_us = min(settings.ttl_us, settings.half_life_us)
        self.window_us = min(microseconds(frame.get("dedupe_window", 600)), life_us / 8)

    def take(self, report, now_us):
        if any(report.resends_by_time(old.report) for old in self.stored):
            return "duplicate"
        of_its_id = [old for old in self.stored if old.report.id == report.id]
        copy = None
        if report.is_known_by_id and of_its_id and report.says_again(of_its_id[-1].report):
            copy = of_its_id[-1]
            if report.time_us - copy.report.time_us <= self.window_us:
                return "duplicate"
        # On equal times, the later arrival is the newer.
        older = [old for old in self.stored if old.report.time_us <= report.time_us]
        newer = [old for old in self.stored if old.report.time_us > report.time_us]
        if len(newer) >= self.settings.keep or any(not old.mass for old in newer):
            return "superseded"
        new = Stored(report, report.mass)
        if self.settings.window_us and report.has_value:
            new.history = self.extend(older[-1].history if older else (), report)
        if report.mass:
            withdrawals = [old for old in older if not old.mass]
            reports = [each for each in [*older, new, *newer] if each.mass and each is not copy]
            self.stored = withdrawals + reports[-self.settings.keep :]
        else:
            self.stored = [new, *newer]
        return "applied"

    def extend(self, history, report):
        """A reading out of range repeats the last."""
        time = report.time_us / self.settings.window_us
        if self.settings.is_in_range(report.reading):
            return (*history, (time, report.reading))
        return (*history, (time, history[-1][1])) if history else ()

    def usable(self):
        """The stored reports that have a reading in range."""
        valued = [each for each in self.stored if each.report.has_value]
        return [each for each in valued if self.settings.is_in_range(each.report.reading)]

    def restate(self, now_us, names):
        """Give each reading the mass of its source's own model, as of now."""
        model, window_us = self.settings.model, self.settings.window_us
        for each in self.usable() if window_us or self.settings.is_joint else ():
            if window_us:
                found = features(each.history, model, now_us / window_us)
                each.restate(from_features(found, model, names))
            else:
                each.restate(sense(each.report.reading, model, names)[1])

    def waits_us(self, now_us):
        """How long after an evaluation time alone calls for the next, for each reason."""
        if self.is_decaying(now_us):
            yield self.settings.half_life_us // 8
        for each in self.stored:
            held_us, window_us = now_us - each.report.time_us, self.settings.window_us
            model = self.settings.model
            if (
                each.history
                and model.get("holds")
                and held_us < 21 * baseline_windows(model) * window_us
            ):
                yield max(held_us, window_us) // 8

    def expiries_us(self):
        return [each.report.time_us + self.settings.ttl_us for each in self.stored]

    def expire(self, now_us):
        """Drop what is too old, and say whether that calls for a result."""
        gone = [old for old in self.stored if now_us - old.report.time_us >= self.settings.ttl_us]
        self.stored = self.stored[len(gone) :]
        return any(old.mass or not self.stored for old in gone)

    def half_lives(self, stored, now_us):
        return max(0, now_us - stored.report.time_us) / self.settings.half_life_us

    def is_decaying(self, now_us):
        ages = [self.half_lives(each, now_us) for each in self.stored if each.mass]
        return self.settings.half_life_us != inf and min(ages, default=inf) < FADED_HALF_LIVES

    def informative(self):
        """The stored reports that say something."""
        return [each for each in self.stored if set(each.report.mass) - {self.whole}]

    def weighted(self, now_us):
        """Each stored report that gives an input, with the factor that discounts it."""
        for each in self.informative():
            factor = self.settings.reliability * halved(self.half_lives(each, now_us))
            if factor and not (self.is_excluded or self.muted_until_us or each.is_outlier):
                yield each, factor

    def inputs(self, now_us):
        return [discount(each.mass, factor, self.whole) for each, factor in self.weighted(now_us)]

    def claims(self, now_us):
        """What it is compared with the others by. A report that is left out has not decayed."""
        factors = {id(each): factor for each, factor in self.weighted(now_us)}
        return [
            discount(each.report.mass, factors.get(id(each), self.settings.reliability), self.whole)
            for each in self.informative()
        ]


class Accumulated:
    """A source under keep = "all". A report that contradicts each total starts another."""

    def __init__(self, settings, frame):
        self.settings = settings
        self.whole = frozenset(frame["hypotheses"])
        self.window_us = microseconds(frame.get("dedupe_window", 600))
        self.muted_until_us = 0
        self.totals = []
        self.is_excluded = False
        self.receipts = []
        """(arrival, report) of each that was applied, by which a resend is recognised."""
        self.times_us = {}
        """Of its newest "report" and its last "withdrawal", for as long as each is stored."""

    def take(self, report, now_us):
        recent = [old for at_us, old in self.receipts if now_us - at_us < self.window_us]
        # The time that a client stamped is compared only together with the id.
        timed = [old for old in recent if old.timed and (report.id or not old.is_known_by_id)]
        if any(report.resends_by_time(old) for old in timed):
            return "duplicate"
        of_its_id = [old for old in recent if old.is_known_by_id and old.id == report.id]
        if report.is_known_by_id and of_its_id:
            newest = of_its_id[-1]
            if report.says_again(newest) and report.keeps_reading == newest.keeps_reading:
                return "duplicate"
        self.receipts.append((now_us, report))
        if report.mass:
            self.times_us["report"] = max(self.times_us.get("report", 0), report.time_us)
            reliability = 0 if self.muted_until_us else self.settings.reliability
            self.add(discount(report.mass, reliability, self.whole))
        else:
            self.totals = []
            self.times_us = {"withdrawal": report.time_us}
        return "applied"

    def add(self, mass):
        for index, total in enumerate(self.totals):
            if joint := dempster([total, mass], self.whole):
                self.totals[index] = joint
                return
        self.totals.append(mass)

    def expiries_us(self):
        return [time_us + self.settings.ttl_us for time_us in self.times_us.values()]

    def expire(self, now_us):
        """Drop what is too old, and say whether that calls for a result."""
        before = self.times_us
        self.times_us = {
            kind: at_us for kind, at_us in before.items() if now_us - at_us < self.settings.ttl_us
        }
        if "report" not in self.times_us:
            self.totals = []
        return before != self.times_us and not self.totals

    def waits_us(self, now_us):
        return ()

    def inputs(self, now_us):
        totals = [] if self.muted_until_us or self.is_excluded else self.totals
        return [total for total in totals if set(total) != {self.whole}]

    def claims(self, now_us):
        factor = 1 if self.inputs(now_us) else self.settings.reliability
        return [discount(total, factor, self.whole) for total in self.totals]


class Entity:
    """One entity's sources, and the results that it has given."""

    def __init__(self, frame_name, name, frame, reputations, mutes, across):
        self.health = Health(name, across)
        self.mutes = mutes
        self.rounds = Rounds()
        self.frame = frame
        self.heading = {"frame": frame_name, "entity": name}
        self.reputations = reputations
        """By source. All entities of one frame and one shard share them."""
        self.sources = {}
        self.evaluated_us = 0
        self.results, self.changes = [], []

    def take(self, reports, arrival_us, cause):
        """Store the readings of one entry, then give one result. Returns each one's outcome."""
        self.advance(arrival_us)
        outcomes = []
        repeats = 0
        for report in reports:
            kind = Accumulated if report.settings.keep == "all" else Newest
            source = self.sources.setdefault(report.source, kind(report.settings, self.frame))
            source.muted_until_us = self.muted_until_us(report.source, arrival_us)
            is_repeat = bool(source.expiries_us())
            outcomes.append(source.take(report, arrival_us))
            if outcomes[-1] == "applied":
                self.note_health(report, arrival_us, is_repeat)
                self.rounds.take(report.source, is_repeat)
            if outcomes[-1] == "applied" and self.frame.get("learn"):
                self.reputations[report.source].add_report(report.mass)
                repeats += is_repeat
        if "applied" in outcomes:
            now_us = max(arrival_us, self.evaluated_us)
            if self.frame.get("learn"):
                self.learn(now_us, repeats)
            self.review(outcomes.count("applied"), arrival_us, now_us)
            self.evaluate(now_us, cause, publish=True)
        return outcomes

    def note_health(self, report, arrival_us, had_reports):
        source = self.sources[report.source]
        if not had_reports:  # so that the sources are in the order of their stored reports
            self.sources[report.source] = self.sources.pop(report.source)
        is_newest = isinstance(source, Accumulated) or source.stored[-1].report is report
        now_us = max(arrival_us, self.evaluated_us)
        self.health.take(report, arrival_us, now_us, had_reports, is_newest)
        self.follow_health()

    def review(self, readings, arrival_us, now_us):
        self.restate(now_us)
        stored, names = self.stored_sources(), self.frame["hypotheses"]
        contours = {name: contour_of(one.claims(now_us), names) for name, one in stored.items()}
        groups = {name: one.settings.group for name, one in stored.items()}
        giving = {name for name, one in stored.items() if one.inputs(now_us)}
        healthy = {name for name in giving if not self.health.fault_of(name)}
        found = standings(contours, groups, giving, healthy)
        for name, one in stored.items():
            claims = (1 - mass.get(one.whole, 0) for mass in one.inputs(now_us))
            found[name].claim = max(claims, default=0)
        self.rounds.review(found, now_us)
        has_evidence = any(one.claims(now_us) for one in stored.values())
        self.health.review(found, has_evidence, readings, arrival_us, now_us)
        self.follow_health()

    def follow_health(self):
        for name, source in self.sources.items():
            source.is_excluded = source.settings.health == "exclude" and self.health.fault_of(name)

    def stored_sources(self):
        return {name: source for name, source in self.sources.items() if source.expiries_us()}

    def learn(self, now_us, repeats):
        witnesses, owners = [], []
        for name, source in self.sources.items():
            group = source.settings.group
            if isinstance(source, Newest):
                for stored, factor in source.weighted(now_us):
                    own = self.reputations[name]
                    witnesses.append(Witness(name, stored.report.mass, factor, group, own))
                    owners.append(stored)
            else:
                for total in source.inputs(now_us):
                    witnesses.append(Witness(name, total, 1, group, None))
                    owners.append(None)
        for stored, mass in zip(owners, learn(witnesses, self.frame, repeats), strict=True):
            if stored:
                stored.mass = mass

    def muted_until_us(self, source, now_us):
        return self.mutes.until_us(self.heading["entity"], source, max(now_us, self.evaluated_us))

    def follow_mutes(self, now_us):
        """Say whether the mute of a source with stored reports has begun or ended."""
        toggled = False
        for name, source in self.sources.items():
            before_us, source.muted_until_us = (
                source.muted_until_us,
                self.muted_until_us(name, now_us),
            )
            toggled |= bool(source.expiries_us()) and bool(before_us) != bool(source.muted_until_us)
        return toggled

    def next_expiry_us(self):
        stored = [each for each in self.sources.values() if each.expiries_us()]
        return min(
            (min(*each.expiries_us(), each.muted_until_us or inf) for each in stored), default=inf
        )

    def next_decay_check_us(self):
        waits_us = [us for each in self.sources.values() for us in each.waits_us(self.evaluated_us)]
        return self.evaluated_us + min(waits_us, default=inf)

    def advance(self, until_us):
        """Run the timers that are due by then."""
        while True:
            due_us = min(self.next_expiry_us(), self.next_decay_check_us())
            if due_us == inf or due_us > until_us:
                return
            expired = [self.follow_mutes(due_us)]
            expired += [source.expire(due_us) for source in self.sources.values()]
            if any(expired) or due_us == self.next_decay_check_us():
                self.evaluate(int(due_us), None, publish=any(expired))
            self.health.drop(self.stored_sources(), int(due_us))
            if not self.is_stored():
                self.sources = {}  # this deletes the receipts too

    def is_stored(self):
        return any(source.expiries_us() for source in self.sources.values())

    def restate(self, now_us):
        """Find the evidence that depends on the time, or on other sources."""
        names = self.frame["hypotheses"]
        members = {}
        for name, source in self.sources.items():
            if isinstance(source, Newest):
                source.restate(now_us, names)
                is_left_out = source.muted_until_us or source.is_excluded
                if source.settings.is_joint and source.usable() and not is_left_out:
                    (members[name],) = source.usable()
        readings = {name: stored.report.reading for name, stored in members.items()}
        if members and (masses := joint_masses(self.frame["joint"], names, readings)):
            for name, stored in members.items():
                stored.restate(masses.get(name, stored.mass))
                stored.is_outlier = name not in masses

    def evaluate(self, now_us, cause, publish):
        """Give a result if `publish` is set or if it is a change."""
        self.evaluated_us = now_us
        self.restate(now_us)
        inputs = [
            Input(name, mass, source.settings.group)
            for name, source in self.sources.items()
            for mass in source.inputs(now_us)
        ]
        before = self.results[-1] if self.results else {"decision": None, "status": "unknown"}
        fields, _ = judge(inputs, self.frame, before["decision"])
        result = self.heading | {"time": now_us / 1e6, "cause": cause} | fields
        changed = any(result[key] != before[key] for key in ("decision", "status"))
        if changed:
            self.changes.append(result)
        if changed or publish:
            self.results.append(result)


@dataclass
class Expected:
    """What a stream must give. Results are by (frame, entity): only that order is promised."""

    results: dict = field(default_factory=dict)
    changes: dict = field(default_factory=dict)
    rejected: list = field(default_factory=list)
    """The causes of the rejected entries. A report with `values` can cause several."""
    outcomes: Counter = field(default_factory=Counter)
    stored: set = field(default_factory=set)
    """Each (frame, entity) that still has state at the end."""
    mutes: dict = field(default_factory=lambda: defaultdict(Mutes))
    """By (frame, shard)."""
    health: dict = field(default_factory=lambda: defaultdict(Across))
    """By (frame, shard). Each has its `events`."""
    dissent_samples: list = field(default_factory=list)


def _mute(mutes, order, now_us, entities):
    own = [entity for entity in entities.values() if entity.mutes is mutes]
    affected = [one for one in own if order.get("entity") in (None, one.heading["entity"])]
    for entity in affected:
        entity.advance(now_us)
    mutes.take(order, now_us)
    for entity in affected:
        if entity.follow_mutes(now_us):
            entity.evaluate(max(now_us, entity.evaluated_us), None, publish=True)


def fold(frames, entries, until_us=inf, shard_of=lambda entity: 0):
    """Take entries, each (cause, arrival in microseconds, bytes), then let time pass.

    A mute has a dict in place of the bytes, with its `frame`, and its `shard` if that is not 0.
    Each shard learns for itself, so under `learn` the entries of one shard must come in the order
    in which it committed them, and `shard_of` must give each entity's shard.
    """
    entities, reputations = {}, {}
    expected = Expected()
    with precisely():
        for cause, arrival_us, data in entries:
            if isinstance(data, dict):
                _mute(
                    expected.mutes[data["frame"], data.get("shard", 0)], data, arrival_us, entities
                )
                continue
            reports, rejects = read_all(data, arrival_us, frames)
            expected.rejected += [cause] * len(rejects)
            expected.outcomes.update(["rejected"] * sum(rejects))
            if not reports:
                continue
            report = reports[0]
            key = report.frame, report.entity
            if key not in entities:
                frame = frames[report.frame]
                shared = reputations.setdefault(
                    (report.frame, shard_of(report.entity)),
                    defaultdict(partial(Reputation, frame["hypotheses"])),
                )
                shard = report.frame, shard_of(report.entity)
                entities[key] = Entity(
                    *key, frame, shared, expected.mutes[shard], expected.health[shard]
                )
            expected.outcomes.update(entities[key].take(reports, arrival_us, cause))
        for key, entity in entities.items():
            entity.advance(until_us)
            expected.results[key] = entity.results
            expected.dissent_samples += entity.rounds.samples
            if entity.changes:
                expected.changes[key] = entity.changes
            if entity.is_stored():
                expected.stored.add(key)
    return expected
