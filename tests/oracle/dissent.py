"""A source's dissent: its conflict with the others at the end of each round, in a fading mean."""

from collections import defaultdict
from math import exp


class Rounds:
    """One entity's rounds of reports."""

    def __init__(self):
        self.samples = []
        """Each has its `source`, its `time_us` and its `conflict`."""
        self._reported = set()
        self._present = {}

    def take(self, source, had_reports):
        if not had_reports:
            self._present.pop(source, None)
        elif source in self._reported:
            self._reported, self._present = set(), {}
        self._reported.add(source)

    def review(self, standings, now_us):
        for source, standing in standings.items():
            if standing.conflict is None:
                continue
            if source not in self._present:
                self._present[source] = {"source": source, "time_us": now_us}
                self.samples.append(self._present[source])
            self._present[source]["conflict"] = float(standing.conflict)


def mean_dissents(samples, ttl_seconds):
    """By source."""
    memory_us = 1e6 * min(10 * float(str(ttl_seconds).replace("never", "inf")), 12 * 3600)
    newest_us = max(sample["time_us"] for sample in samples)
    sums, weights = defaultdict(float), defaultdict(float)
    for sample in samples:
        weight = exp((sample["time_us"] - newest_us) / memory_us)
        sums[sample["source"]] += weight * sample["conflict"]
        weights[sample["source"]] += weight
    return {source: sums[source] / weights[source] for source in sums}
