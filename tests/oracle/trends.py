"""The rules whose limits are in `healthy` or `healthy_across`, as docs/health.md has them."""

from decimal import Decimal

from tests.oracle.verdict import exact

INFINITY = Decimal("inf")


class Trend:
    """One source's readings: of one entity, or the first of each of many."""

    def __init__(self, table):
        self.table = table
        self.has_numbers = "deviation" in table
        self.reading = self.centre = None
        self.levels = []
        """One for each reading that was counted."""
        self.mean = self.zigzag = Decimal(0)
        self.change = self.repeats = self.steady = 0

    def limit(self, name):
        return exact(self.table.get(name, INFINITY))

    def add(self, reading, is_same, last_us=0, now_us=0):
        self.reading = level = reading
        is_steady = False
        if self.has_numbers:
            level = min(max((reading - self.limit("mean")) / self.limit("deviation"), -10), 10)
            is_steady = bool(self.levels) and 2 * abs(level - self.centre) <= 1 and abs(level) < 10
        if not is_steady:
            self.centre, self.steady = level, 0
        interval_us = exact(self.table.get("interval", 0)) * 1_000_000
        if self.levels and interval_us and now_us // interval_us == last_us // interval_us:
            return
        self.repeats += bool(self.levels) and is_same
        if is_steady:
            self.steady += 1
            self.centre += Decimal(level - self.centre) / min(self.steady + 1, 16)
        before, self.change = self.change, 0
        if self.levels and (not interval_us or now_us - last_us <= 4 * interval_us):
            if self.has_numbers:
                self.change = level - self.levels[-1]
            elif level != self.levels[-1]:
                self.change = -1 if before > 0 else 1
            bound = max(Decimal("0.5"), Decimal("2.3") * self.limit("noise"))
            turns_back = self.change * before < 0
            zigzag = min(abs(self.change), abs(before), bound) if turns_back else 0
            self.zigzag += (zigzag - self.zigzag) / 100
        if self.has_numbers:
            self.mean += (level - self.mean) / 100
        self.levels.append(level)

    def noise(self):
        """As a share of its limit."""
        return self.zigzag / self.limit("noise")

    def most_repeats(self):
        own = self.table.get("repeats_at", {})
        by_reading = {exact(float(key)) if self.has_numbers else key: own[key] for key in own}
        return by_reading.get(self.reading, self.limit("repeats"))

    def is_stuck(self):
        if not self.has_numbers or not self.levels:
            return False
        rests = [[exact(end) for end in rest] for rest in self.table.get("rests", ())]
        if self.repeats >= self.most_repeats() and [self.reading] * 2 not in rests:
            return True
        centre = self.limit("mean") + self.centre * self.limit("deviation")
        reach = self.limit("deviation") / 2
        is_resting = any(least - reach <= centre <= most + reach for least, most in rests)
        return self.steady >= self.limit("steady") and not is_resting

    def reliable_means(self, healthy):
        """Of the healthy sources' trends, by name: those that began no later than this one."""
        count = min(len(self.levels), 300)
        return {
            name: trend.mean
            for name, trend in healthy.items()
            if trend and trend.levels and len(trend.levels) + 8 >= count
        }

    def offset(self, means):
        """From what the others imply; and as a share of its limit, widened for any not there."""
        weights = {name: exact(weight) for name, weight in self.table.get("weights", {}).items()}
        offset = self.mean - sum(weights[name] * means[name] for name in weights.keys() & means)
        doubt = sum(3 * abs(weights[name]) for name in weights.keys() - means)
        return offset, abs(offset) / (self.limit("above" if offset > 0 else "below") + doubt)

    def is_offset(self, healthy):
        if abs(self.mean) <= Decimal("1.5") or not self.table.get("weights"):
            return False
        means = self.reliable_means(healthy)
        offset, share = self.offset(means)
        others = [healthy[name].offset(means)[1] for name in means if healthy[name] is not self]
        leads = all(Decimal("1.25") * other <= share for other in others)
        return share > 1 and offset * self.mean > 0 and leads


class Watched:
    """What is kept of a source either for one entity, or across many."""

    def __init__(self, table):
        self.table = table
        self.fault = None
        self.longest_gap_ms = 0
        self.reading = self
        """That equals no reading."""
        self.forget()

    def forget(self):
        self.trend = None if self.table is None else Trend(self.table)
        self.outside = 0
        self.conflict = Decimal(0)

    def is_same(self, report):
        """Take in the reading, and say whether it is a repeat."""
        is_same, self.reading = self.reading == report.reading, report.reading
        if self.trend and not is_same:
            self.trend.repeats = 0
        return is_same

    def note_gap(self, gap_ms):
        memory_ms = 10 * 86_400_000
        self.longest_gap_ms = max(gap_ms, self.longest_gap_ms * memory_ms // (memory_ms + gap_ms))

    def silence_ms(self):
        return max(30_000, 9 * self.longest_gap_ms // 2)

    def reading_fault(self, healthy):
        if self.outside >= 6:
            return "outside"
        if self.trend and self.trend.noise() > 1:
            return "erratic"
        return "offset" if self.trend and self.trend.is_offset(healthy) else None

    def reading_fault_lasts(self, healthy):
        if self.fault == "outside":
            return self.outside > 0
        if self.fault == "erratic":
            return self.trend.noise() > Decimal("0.6")
        return 2 * self.trend.offset(self.trend.reliable_means(healthy))[1] > 1
