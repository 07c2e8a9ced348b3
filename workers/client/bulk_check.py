"""A fast path for publishing: checking many mass reports at once.

It holds no rules. Each distinct name and set is checked once, and the ordinary check runs on the
reports with extreme masses. If anything fails, the caller checks every report to find the faults.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, chain

from msgspec import UNSET

from fusion.errors import InputError
from fusion.report import Report, check_name
from fusion.settings import FrameSettings
from workers.wire import frame_of

MIN_REPORTS = 32
"""With fewer reports than this, checking each is quicker."""


def all_valid(
    reports: Sequence[Report],
    frames: Mapping[str, FrameSettings] | None,
    check: Callable[[Report], object],
) -> bool:
    """True only if `check` would pass every report, times aside. False means "not known"."""
    if not frames or len(reports) < MIN_REPORTS:
        return False
    masses = [
        report.mass
        for report in reports
        if report.mass and report.value is UNSET and report.values is None
    ]
    frame_names = {report.frame for report in reports}
    if len(masses) < len(reports) or len(frame_names) > 1:
        return False

    names = {report.entity for report in reports} | {report.source for report in reports}
    names.update(report.id for report in reports if report.id is not None)
    keys = set[str]().union(*masses)
    try:
        frame = frames[frame_of(frame_names.pop(), frames)].frame
        whole_keys = {key for key in keys if frame.focal_bits(key) == frame.whole}
        for name in names:
            check_name("name", name)
        for index in _extremes(masses, whole_keys):
            check(reports[index])
    except InputError:
        return False
    return True


def _extremes(masses: list[dict[str, float]], whole_keys: set[str]) -> list[int]:
    """The indexes of the masses that are nearest to a limit. If these pass, all do.

    They have the most sets, the smallest share, the largest sum, and the smallest sum among those
    that give mass to the whole frame (the others may leave it the rest).
    """
    sizes = list(map(len, masses))
    totals = list(map(sum, map(dict.values, masses)))
    shares = list(chain.from_iterable(map(dict.values, masses)))
    smallest = min(shares)
    extremes = [
        sizes.index(max(sizes)),
        bisect_right(list(accumulate(sizes)), shares.index(smallest)),  # the owner of that share
        totals.index(max(totals)),
    ]
    with_whole = [index for index, mass in enumerate(masses) if not whole_keys.isdisjoint(mass)]
    if smallest == 0:  # a set with no mass counts as absent
        with_whole = [
            index
            for index in with_whole
            if any(masses[index][key] for key in whole_keys.intersection(masses[index]))
        ]
    if with_whole:
        extremes.append(min(with_whole, key=totals.__getitem__))
    return extremes
