"""What is wrong with a file's times, though no one report is: `replay` points it out."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from fusion.errors import InputError, show
from workers.config import Config
from workers.pipeline.ordering import SortedReports
from workers.wire import decode, frame_of

_YEAR_US = 365 * 86400 * 10**6
_SAMPLE_REPORTS = 20_000
_SAMPLE_READINGS = 50_000
_MOST_NOTES = 5
_Sender = tuple[str, str, str]
"""A frame, an entity and a source."""


def timing_notes(config: Config, reports: SortedReports) -> list[str]:
    if len(reports) < 2:
        return []
    return [*_clocks_apart(config, reports), *_short_ttls(config, reports)][:_MOST_NOTES]


def _clocks_apart(config: Config, reports: SortedReports) -> Iterator[str]:
    """Sources on the smaller side of a gap of years, which have nothing on the other side."""
    times_us = reports.times_us
    cut = int(np.diff(times_us).argmax()) + 1
    gap_us = int(times_us[cut] - times_us[cut - 1])
    if gap_us < 2 * _YEAR_US:
        return
    few = _times_by_sender(config, reports, max(cut - _SAMPLE_REPORTS, 0), cut)
    many = _times_by_sender(config, reports, cut, cut + _SAMPLE_REPORTS)
    when_us = times_us[cut - 1]
    if 2 * cut > len(reports):
        few, many, when_us = many, few, times_us[cut]
    others = {source for _, _, source in many}
    if many and (sources := sorted({source for _, _, source in few} - others)):
        yield (
            f"the clock of {show(sources, 200)} is {gap_us // _YEAR_US} years from the rest, at "
            f"{datetime.fromtimestamp(when_us / 1e6, UTC):%Y-%m-%d}, so the reports do not meet in "
            "time; give them all Unix times, or dates"
        )


def _short_ttls(config: Config, reports: SortedReports) -> Iterator[str]:
    """Sources that send at a regular period, and expire before their next report or with it."""
    gaps_us = defaultdict[tuple[str, str], list[int]](list)
    for (frame, _, source), times_us in _times_by_sender(
        config, reports, 0, _SAMPLE_REPORTS
    ).items():
        gaps_us[frame, source] += np.diff(np.unique(times_us)).tolist()
    expiring = defaultdict(list)
    for (frame, source), gaps in gaps_us.items():
        settings = config.frames[frame]
        ttl = settings.ttl_of(settings.policies[settings.policy_of(source)])
        if len(gaps) > 1 and max(gaps) / 1e6 >= ttl:
            short, long = np.quantile(gaps, [0.25, 0.75]) / 1e6
            if ttl <= long <= 1.25 * short:
                expiring[ttl].append((source, long))
    for ttl, periods in expiring.items():
        period = max(period for _, period in periods)
        yield (
            f"ttl ({ttl:g} s) is no longer than the sending period ({period:g} s) of "
            f"{show([source for source, _ in periods], 200)}, whose evidence expires between "
            f"reports; raise ttl to about {3 * period:.0f} s"
        )


def _times_by_sender(
    config: Config, reports: SortedReports, start: int, end: int
) -> dict[_Sender, list[int]]:
    times = defaultdict(list)
    readings = 0
    pairs = zip(reports.read(start, end)[1], reports.times_us[start:end].tolist(), strict=True)
    for data, time_us in pairs:
        try:
            report = decode(data)
            frame = frame_of(report.frame, config.frames)
        except InputError:
            continue
        for source in report.values or [report.source]:
            times[frame, str(report.entity), str(source)].append(time_us)
            readings += 1
        if readings > _SAMPLE_READINGS:
            break
    return times
