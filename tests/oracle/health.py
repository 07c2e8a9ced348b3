"""Each source's health, for one entity and across those of a shard, as docs/health.md has it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from math import prod

from tests.oracle.trends import Watched
from tests.oracle.verdict import exact

CLOSE = Decimal("1e-9")
LEAST = Decimal("1e-6")
GONE_US = 30 * 86_400_000_000
STATES = {
    None: "ok",
    "unchanged": "stuck",
    "same": "stuck",
    "unmoved": "stuck",
    "erratic": "noisy",
    "outside": "out_of_range",
    "gap": "silent",
    "offline": "silent",
    "outvoted": "dissenting",
    "offset": "dissenting",
}


@dataclass
class Standing:
    """How one source of an entity stands against the others."""

    leaning: str | None
    vote: Decimal
    is_wavering: bool
    witnesses: Decimal = 0
    conflict: Decimal | None = None
    is_opposed: bool = False
    is_outvoted: bool = False
    prevails: bool = False
    claim: Decimal = 0
    """The most mass that one of its inputs keeps off the whole frame."""

    @property
    def is_compared(self):
        return self.conflict is not None and self.witnesses > 2 - CLOSE


def contour_of(masses, names):
    """The plausibilities of a source's reports together, over their largest."""
    contour = dict.fromkeys(names, Decimal(1))
    for mass in masses:
        own = {h: sum(share for focal, share in mass.items() if h in focal) for h in names}
        joint = {h: contour[h] * max(own[h], LEAST) for h in names}
        contour = {h: max(joint[h] / max(joint.values()), LEAST) for h in names}
    return contour


def favourites(contour):
    return [h for h in contour if contour[h] > max(contour.values()) * (1 - CLOSE)]


def standings(contours, groups, giving, healthy):
    """By source. Of the names of those `giving` an input, the `healthy` are in no trouble."""
    sides = {name for name, own in contours.items() if min(own.values()) < Decimal("0.95") + CLOSE}
    sizes = Counter(groups[name] for name in sides & healthy)
    votes = {
        name: Decimal(1) / (sizes[groups[name]] if groups[name] else 1) for name in sides & healthy
    }
    found = {}
    for name, own in contours.items():
        leaning = favourites(own)[0] if name in sides else None
        found[name] = standing = Standing(leaning, votes.get(name, 0), name in giving - sides)
        others = [other for other in votes if other != name]
        standing.witnesses = sum(votes[other] for other in others)
        if not leaning or not others:
            continue
        joint = {h: prod(contours[other][h] for other in others) for h in own}
        verdict = favourites(joint)[0]
        together = {h: own[h] * joint[h] / joint[verdict] for h in own}
        backing = sum(votes[other] for other in others if verdict in favourites(contours[other]))
        standing.conflict = 1 - max(together.values())
        standing.is_opposed = standing.is_compared and standing.conflict > Decimal("0.02") + CLOSE
        standing.is_outvoted = standing.is_opposed and backing > standing.witnesses * 2 / 3 + CLOSE
        standing.prevails = verdict not in favourites(together)
    return found


def is_outside(report):
    return report.has_value and not report.settings.is_in_range(report.reading)


class Shared(Watched):
    """One source across the entities of a shard."""

    def __init__(self, settings):
        self.settings = settings
        super().__init__(settings.healthy_across)
        self.heard_us = self.joined_us = self.entities = self.pace_us = 0
        self.changes = self.run = self.overdue = 0
        self.last_entity = None

    def forget(self):
        super().forget()
        self.compared = self.outvoted = 0


class Across:
    """The verdicts across the entities of one frame and one shard."""

    def __init__(self):
        self.sources = {}
        self.events = defaultdict(list)
        """By (entity or None, source): each (time, state), those for single entities too."""

    def set(self, name, fault, now_us):
        self.sources[name].fault = fault
        self.events[None, name].append((now_us / 1e6, STATES[fault]))
        if not fault:
            self.sources[name].forget()

    def take(self, report, now_us, has_joined, is_new_entity):
        name = report.source
        own = self.sources.setdefault(name, Shared(report.settings))
        is_new = has_joined and report.entity != own.last_entity
        if own.entities + is_new < 2:
            if is_new:
                self.count_entity(own, report, now_us, is_new_entity)
            return
        if own.fault == "gap":
            self.set(name, None, now_us)
        if own.heard_us:
            own.note_gap(max(0, now_us // 1000 - own.heard_us // 1000))
        own.heard_us, own.overdue = now_us, 0
        if not own.is_same(report):
            own.changes += 1
            own.run = own.outvoted = 0
        if report.has_value and not is_outside(report):
            own.outside = max(0, own.outside - 1)
        if is_new:
            self.join(own, report, now_us, is_new_entity)
        elif not own.fault:
            return
        elif now_us - own.joined_us > max(600_000_000, 50 * own.pace_us):
            self.set(name, None, now_us)
            return
        self.settle(name, report, now_us)

    def join(self, own, report, now_us, is_new_entity):
        if is_outside(report):
            own.outside = min(30, own.outside + (10 if own.fault == "outside" else 1))
        elif report.has_value and own.trend:
            own.trend.add(report.reading, own.run > 0)
        self.count_entity(own, report, now_us, is_new_entity)

    def count_entity(self, own, report, now_us, is_new_entity):
        if own.entities:
            since_us = Decimal(max(0, now_us - own.joined_us))
            own.pace_us += (since_us - own.pace_us) / min(own.entities, 100)
        is_new_second = now_us // 1_000_000 != own.joined_us // 1_000_000
        own.last_entity, own.joined_us = report.entity, now_us
        own.entities += 1
        own.run += 1
        if is_new_entity and is_new_second:
            self.look_for_silence(now_us)

    def look_for_silence(self, now_us):
        for name, own in list(self.sources.items()):
            quiet_us = now_us - own.heard_us
            if own.entities < 50 or quiet_us <= 1000 * own.silence_ms():
                continue
            own.overdue += not own.fault
            if own.fault and quiet_us > GONE_US:
                self.set(name, None, now_us)
                self.sources[name] = Shared(own.settings)
            elif not own.fault and own.overdue >= 20:
                self.set(name, "gap", now_us)

    def settle(self, name, report, now_us):
        own = self.sources[name]
        healthy = {other: one.trend for other, one in self.sources.items() if not one.fault}
        is_stuck = False
        if own.trend and report.has_value:
            own.trend.reading = report.reading
            is_stuck = own.trend.is_stuck()
        if not own.fault:
            if fault := "same" if is_stuck else own.reading_fault(healthy):
                self.set(name, fault, now_us)
            return
        lasts = {
            "same": lambda: is_stuck,
            "unmoved": lambda: own.outvoted > 0,
            "outvoted": lambda: own.conflict > Decimal("0.25"),
        }
        if not lasts.get(own.fault, lambda: own.reading_fault_lasts(healthy))():
            self.set(name, None, now_us)

    def compare(self, name, watch, standing, now_us):
        own = self.sources[name]
        if own.entities < 2:
            return
        own.compared += 1
        conflict = standing.conflict if standing.is_outvoted else 0
        own.conflict += (conflict - own.conflict) / min(own.compared, 100)
        own.outvoted += standing.is_outvoted and watch.reading == own.reading
        if own.fault or not own.settings.is_compared:
            return
        if own.changes >= 10 and max(20, own.run / 5) <= own.outvoted <= own.run:
            self.set(name, "unmoved", now_us)
        elif own.compared >= 50 and own.conflict > Decimal("0.4"):
            self.set(name, "outvoted", now_us)
        watch.shared_fault = own.fault


class Watch(Watched):
    """One source of one entity."""

    def __init__(self, settings):
        self.settings = settings
        super().__init__(settings.healthy)
        self.shared_fault = self.leaning = self.heard_us = self.newest = None
        self.unchanged_since_us = self.quiet_ms = self.last_gap_ms = self.regularity = 0
        self.spell = 0
        self.turned = set()
        """The others that have changed their leaning, since its last spell that counted."""
        self.has_reported = self.has_changed = self.was_outvoted = False
        self.is_spell_counted = self.is_compared = self.is_offline = False
        self.silent_after_ms = exact((settings.healthy or {}).get("silent_after", 0)) * 1000

    def forget(self):
        super().forget()
        self.spells = self.calm_minutes = 0

    @property
    def is_awaited(self):
        return self.fault or self.regularity >= 100 or self.is_offline

    def take(self, report, now_us, had_reports, is_newest):
        is_same = self.reading == report.reading
        if is_newest:
            self.newest, self.is_offline = report, report.is_offline
            if not self.is_same(report):
                self.has_changed, self.is_spell_counted = True, False
                self.spells = self.spell = 0
                self.turned = set()
            if not is_same or not (had_reports or self.fault == "unchanged"):
                self.unchanged_since_us = report.time_us
            if is_outside(report):
                self.outside = min(30, self.outside + (10 if self.fault == "outside" else 1))
            elif report.has_value:
                self.outside = max(0, self.outside - 1)
                if self.trend:
                    self.trend.add(report.reading, is_same, self.heard_us, now_us)
        if self.silent_after_ms:
            self.regularity = 100
        elif self.heard_us is not None and now_us // 10**6 != self.heard_us // 10**6:
            self.take_gap(now_us // 1000 - self.heard_us // 1000, is_same)
        self.heard_us, self.quiet_ms, self.has_reported = now_us, 0, True

    def take_gap(self, gap_ms, is_same):
        if self.regularity < 100:
            is_even = 10 * abs(gap_ms - self.last_gap_ms) <= gap_ms
            self.longest_gap_ms -= is_even * (self.longest_gap_ms // 50)
            points = (25 if is_same else 5) if is_even else 1
            self.regularity = (self.regularity + points) * (3 * gap_ms >= self.longest_gap_ms)
        elif not self.fault:
            gap_ms = min(gap_ms, self.longest_gap_ms + self.quiet_ms)
        self.last_gap_ms = gap_ms * (self.regularity < 100)
        self.note_gap(gap_ms)

    def follow_conflict(self, standing, minutes):
        is_outvoted, self.was_outvoted = self.was_outvoted, standing.is_outvoted
        is_outvoted &= standing.is_outvoted
        may_see_more = is_outvoted and standing.prevails and not self.spells
        gain = Decimal(min(minutes, 60)) / 720 / (3 if may_see_more else 1)
        self.conflict += gain * ((standing.conflict if is_outvoted else 0) - self.conflict)
        if self.fault:
            calm = self.calm_minutes + (-4 if is_outvoted else 1) * minutes
            self.calm_minutes = min(max(calm, 0), 60)

    def follow_spell(self, standing, readings):
        sources = int(standing.witnesses + CLOSE) + 1
        if not standing.is_opposed:
            if 0 < self.spell <= sources and not self.is_spell_counted:
                self.spells = max(0, self.spells - 1 / 4)
            self.spell, self.is_spell_counted = 0, False
        elif not self.is_spell_counted:
            self.spell += readings
            if self.spell >= 4 * sources and len(self.turned) >= 2:
                share = min(max((standing.claim - Decimal("0.1")) / Decimal("0.2"), 0), 1)
                self.spells += int(8 * share + Decimal("0.5") + CLOSE) / 8
                self.turned, self.is_spell_counted = set(), True

    def stuck_fault(self):
        unchanged_us = self.newest.time_us - self.unchanged_since_us
        if self.newest.mass and unchanged_us >= self.settings.stuck_after_us:
            return "unchanged"
        is_unmoved = self.spells >= 4 and self.settings.half_life_us.is_infinite()
        if self.trend and self.newest.has_value:
            self.trend.reading = self.newest.reading
            if self.trend.is_stuck():
                return "same"
            most = self.trend.most_repeats()
            is_unmoved &= most == Decimal("inf") or 4 * self.trend.repeats >= most
        return "unmoved" if is_unmoved else None

    def lasts(self, healthy):
        if self.fault == "outvoted":
            return not (self.calm_minutes >= 60 and self.has_changed)
        if self.fault in ("outside", "erratic", "offset"):
            return self.reading_fault_lasts(healthy)
        return self.is_offline if self.fault in ("gap", "offline") else self.stuck_fault()


class Health:
    """The watches of one entity."""

    def __init__(self, entity, across):
        self.entity = entity
        self.across = across
        self.watches = {}
        self.reviewed_us = 0

    def fault_of(self, name):
        watch = self.watches.get(name)
        return watch and (watch.fault or watch.shared_fault)

    def healthy_trends(self):
        return {name: one.trend for name, one in self.watches.items() if not self.fault_of(name)}

    def set(self, name, fault, now_us):
        watch = self.watches[name]
        watch.fault, watch.calm_minutes = fault, 0
        self.across.events[self.entity, name].append((now_us / 1e6, STATES[fault]))
        if not fault:
            watch.forget()
        elif fault not in ("gap", "offline"):
            watch.has_changed = False

    def take(self, report, arrival_us, now_us, had_reports, is_newest):
        is_new = report.source not in self.watches
        watch = self.watches.setdefault(report.source, Watch(report.settings))
        if report.settings.health != "off" and not (report.is_offline and watch.is_offline):
            watch.take(report, now_us, had_reports, is_newest)
            self.across.take(report, arrival_us, is_new, len(self.watches) == 1)
            watch.shared_fault = self.across.sources[report.source].fault

    def review(self, standings, has_evidence, readings, arrival_us, now_us):
        last_us, self.reviewed_us = self.reviewed_us, now_us
        for name, standing in standings.items():
            if standing.is_wavering:
                continue
            leaning = standing.leaning if standing.vote else None
            if leaning != self.watches[name].leaning and not self.fault_of(name):
                for other in self.watches.keys() - {name}:
                    self.watches[other].turned.add(name)
            self.watches[name].leaning = leaning
        minutes = now_us // 60_000_000 - last_us // 60_000_000
        for name, standing in standings.items():
            if self.watches[name].settings.health != "off":
                self.review_one(name, standing, minutes, readings, arrival_us, now_us)
        for name, watch in self.watches.items():
            if not watch.has_reported and watch.is_awaited:
                self.wait_for(name, has_evidence, now_us // 1000 - last_us // 1000, now_us)
            watch.has_reported = False
        self.drop(standings, now_us)

    def review_one(self, name, standing, minutes, readings, arrival_us, now_us):
        watch = self.watches[name]
        if watch.has_reported and watch.fault and not watch.lasts(self.healthy_trends()):
            self.set(name, None, now_us)
        watch.follow_conflict(standing, minutes)
        if standing.is_compared and not watch.fault:
            watch.follow_spell(standing, readings)
        if standing.is_compared and not watch.is_compared:
            watch.is_compared = True
            self.across.compare(name, watch, standing, arrival_us)
        if watch.fault:
            return
        fault = None
        if watch.has_reported:
            fault = watch.stuck_fault() or watch.reading_fault(self.healthy_trends())
        if not fault and watch.conflict > Decimal("0.4") and watch.settings.is_compared:
            fault = "outvoted"
        if fault == "unchanged" or (fault and not watch.shared_fault):
            self.set(name, fault, now_us)

    def wait_for(self, name, has_evidence, elapsed_ms, now_us):
        watch, shared = self.watches[name], self.across.sources[name]
        if watch.fault and now_us - watch.heard_us > GONE_US >= watch.settings.ttl_us:
            self.set(name, None, now_us)
            watch.regularity, watch.is_offline = 0, False
            return
        if watch.is_offline and has_evidence and not watch.fault:
            watch.quiet_ms += min(elapsed_ms, 75_000)
            if watch.quiet_ms > 300_000:
                self.set(name, "offline", now_us)
        if watch.fault or not watch.newest.mass:
            return
        limit_ms = watch.silent_after_ms or watch.silence_ms()
        watch.quiet_ms += min(elapsed_ms, limit_ms // 4)
        if watch.quiet_ms <= limit_ms:
            return
        may_have_left = shared.entities > 1 and not watch.silent_after_ms
        has_moved_on = may_have_left and shared.joined_us > watch.heard_us
        if has_moved_on or shared.fault == "gap":
            watch.regularity = 0
        elif not may_have_left or watch.quiet_ms > 3_600_000:
            self.set(name, "gap", now_us)

    def drop(self, stored, now_us):
        """`stored` has the names of the sources that still have a report."""
        for name, watch in list(self.watches.items()):
            if watch.fault and not stored:
                self.set(name, None, now_us)
            if not stored or not (name in stored or watch.is_awaited):
                del self.watches[name]
                for other in self.watches.values():
                    other.turned -= {name} if len(other.turned) == 1 else set()
