"""Prometheus metrics, computed from the tallies when they are scraped.

Every label's values come from the config, so each series is there from the start and no input
can add one. The exception is `unhealthy`, which names a bounded number of sources.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

from fusion.engine.counts import LATENCY_BOUNDS, SHARE_BOUNDS
from fusion.limits import HEALTH_STATES, OUTCOMES, STATUSES
from fusion.settings import FrameSettings
from workers.config import Config
from workers.daemon.health import WorkerHealth
from workers.daemon.service import Service
from workers.shard.tally import Tally, bounded, lag_seconds
from workers.wire import REASONS, REFUSAL_REASONS

FAMILIES = {
    "reports": ("counter", "Entries processed; of one with `values`, each reading."),
    "rejected": ("counter", "Entries sent to the rejected stream."),
    "refused": ("counter", "Reports that HTTP, publish or a client refused to send."),
    "forwarded": ("counter", "Reports passed on to their own shard."),
    "lost": ("counter", "Entries that something else removed before they were read."),
    "history_pending": ("gauge", "Entries in the journal that no recorder has taken yet."),
    "history_lost": ("counter", "Entries that left the journal before they were recorded."),
    "results": ("counter", "Results, by status."),
    "decisions": ("counter", "Results, by decision; empty for null."),
    "suspect": ("counter", "Results that named this source as the suspect."),
    "conflict": ("histogram", "Conflict K of results."),
    "disagreement": ("histogram", "Disagreement of results."),
    "latency_seconds": ("histogram", "From a report's arrival to its commit."),
    "lag_seconds": ("gauge", "How far processing is behind the input."),
    "entities": ("gauge", "Entities stored."),
    "shard_active": ("gauge", "Whether this worker processes the shard."),
    "source_last_report_timestamp_seconds": ("gauge", "When the source last reported."),
    "source_ttl_seconds": ("gauge", "How long the source's reports count."),
    "source_trust": ("gauge", "The source's learned trust, or its configured reliability."),
    "source_dissent": ("gauge", "How far it has lately been at odds with the other sources."),
    "unhealthy": ("gauge", "The entities for which the source is in this state; 1 if across all."),
    "ready": ("gauge", "Whether /readyz answers 200."),
    "redis_errors": ("counter", "Failed attempts to use Redis."),
    "restarts": ("counter", "Child processes that died and were replaced."),
    "config": ("info", "A digest of the config's frames."),
}
_SUFFIXES = {"counter": "_total", "info": "_info"}


class Sample(NamedTuple):
    """One value of one series. `family` is a key of `FAMILIES`."""

    family: str
    labels: dict[str, str]
    value: Any
    suffix: str = ""

    @property
    def series(self) -> tuple[str, ...]:
        return self.family, self.suffix, *self.labels.values()


class Collector:
    """Gives prometheus_client all of a service's metrics at each scrape."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._digest: tuple[Config | None, str] = None, ""
        """The last config and its digest, which is slow to compute for a large one."""

    def collect(self) -> Iterable[Metric]:
        families = {
            name: Metric(f"dsfusion_{name}", meaning, kind)
            for name, (kind, meaning) in FAMILIES.items()
        }
        for name, labels, value, suffix in self._samples():
            family = families[name]
            family.add_sample(
                family.name + _SUFFIXES.get(family.type, suffix), labels, float(value)
            )
        return families.values()

    def _samples(self) -> Iterator[Sample]:
        """The series of the config in force, with what they counted under earlier ones."""
        config, tallies = self._service.config, self._service.tallies
        if self._digest[0] is not config:
            self._digest = config, config.digest()
        yield Sample("config", {"digest": self._digest[1]}, 1)
        earlier = defaultdict(list)
        for other in tallies.others(config):
            for sample in _of_config(*other, WorkerHealth()):
                earlier[sample.series].append(sample.value)
        for sample in _of_config(config, tallies.of(config), self._service.health()):
            values = [sample.value, *earlier.get(sample.series, ())]
            if FAMILIES[sample.family][0] in ("counter", "histogram"):
                yield sample._replace(value=sum(values))
            elif sample.family.endswith("_timestamp_seconds"):
                yield sample._replace(value=max(values))
            else:
                yield sample


def _of_config(config: Config, tallies: Sequence[Tally], health: WorkerHealth) -> Iterator[Sample]:
    yield from _of_worker(health, [tally.record for tally in tallies])
    yield from _unhealthy(config, [tallies[shard] for shard in health.active])
    for name, settings in config.frames.items():
        records = [tally.frames[name][0] for tally in tallies]
        for sample in (
            *_of_frame(settings, records, health.active),
            *_of_sources(settings, records, health.active),
        ):
            yield sample._replace(labels={"frame": name} | sample.labels)


def _unhealthy(config: Config, tallies: Sequence[Tally]) -> Iterator[Sample]:
    total = Counter[tuple[str, str, str]]()
    for tally in tallies:
        total.update(tally.unhealthy())
    series: dict[tuple[str, str, str], int] = {
        (frame, "other", state): 0 for frame in config.frames for state in HEALTH_STATES[1:]
    }
    for (frame, source, state), count in (series | dict(bounded(total))).items():
        yield Sample("unhealthy", {"frame": frame, "source": source, "state": state}, count)


def _total(records: Sequence[Any], field: str) -> Any:
    return sum(record[field] for record in records)


def _counts(family: str, label: str, values: Iterable[str], counts: Any) -> Iterator[Sample]:
    for value, count in zip(values, counts, strict=False):
        yield Sample(family, {label: value}, count)


def _of_worker(health: WorkerHealth, records: Sequence[Any]) -> Iterator[Sample]:
    yield Sample("ready", {}, not health.problems)
    yield Sample("redis_errors", {}, health.redis_errors)
    yield Sample("restarts", {}, health.restarts)
    yield Sample("forwarded", {}, _total(records, "forwarded"))
    yield Sample("reports", {"frame": "", "outcome": "rejected"}, _total(records, "unframed"))
    yield from _counts("rejected", "reason", REASONS, _total(records, "rejects"))
    yield from _counts("refused", "reason", REFUSAL_REASONS, _total(records, "refused"))
    for shard, record in enumerate(records):
        labels = {"shard": str(shard)}
        active = shard in health.active
        yield Sample("shard_active", labels, active)
        yield Sample("lag_seconds", labels, lag_seconds(record) if active else 0)
        yield Sample("lost", labels, record["lost"])
        for name in ("history_pending", "history_lost"):
            yield Sample(name, labels, record[name] if active else 0)


def _of_frame(
    settings: FrameSettings, records: Sequence[Any], active: Sequence[int]
) -> Iterator[Sample]:
    decisions = ("", *settings.frame.hypotheses)
    yield from _counts("reports", "outcome", OUTCOMES, _total(records, "outcomes"))
    yield from _counts("results", "status", STATUSES, _total(records, "statuses"))
    yield from _counts("decisions", "decision", decisions, _total(records, "decisions"))
    yield from _histogram("conflict", SHARE_BOUNDS, records)
    yield from _histogram("disagreement", SHARE_BOUNDS, records)
    yield from _histogram("latency_seconds", LATENCY_BOUNDS, records)
    for shard, record in enumerate(records):
        entities = record["entities"] if shard in active else 0
        yield Sample("entities", {"shard": str(shard)}, entities)


def _histogram(family: str, bounds: Sequence[float], records: Sequence[Any]) -> Iterator[Sample]:
    field = family.removesuffix("_seconds")
    counts = list(accumulate(_total(records, field)))
    for bound, count in zip([*map(floatToGoString, bounds), "+Inf"], counts, strict=True):
        yield Sample(family, {"le": bound}, count, "_bucket")
    yield Sample(family, {}, counts[-1], "_count")
    yield Sample(family, {}, _total(records, f"{field}_sum"), "_sum")


def _of_sources(
    settings: FrameSettings, records: Sequence[Any], active: Sequence[int]
) -> Iterator[Sample]:
    # The last policy is for the sources that the config does not name, and has the label "other".
    # If the config names a source "other", two policies share that label.
    indexes_by_name: dict[str, list[int]] = {}
    for index, name in enumerate([*settings.sources, "other"]):
        indexes_by_name.setdefault(name, []).append(index)
    for name, indexes in indexes_by_name.items():
        policy = settings.policies[indexes[0]]
        labels = {"source": name}
        everywhere = [record["sources"][index] for record in records for index in indexes]
        here = [records[shard]["sources"][index] for shard in active for index in indexes]
        last_report = max(row["last_report"] for row in everywhere)
        # A trust of 0 means that the shard has not yet set the source's gauges.
        trust = min((row["trust"] for row in here if row["trust"]), default=policy.reliability)
        yield Sample("suspect", labels, _total(everywhere, "suspects"))
        yield Sample("source_last_report_timestamp_seconds", labels, last_report)
        yield Sample("source_ttl_seconds", labels, settings.ttl_of(policy))
        yield Sample("source_trust", labels, trust)
        yield Sample("source_dissent", labels, max((row["dissent"] for row in here), default=0))
