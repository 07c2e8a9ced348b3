"""Recording what was really so."""

from fusion.errors import InputError, show, suggest
from fusion.report import check_name
from fusion.settings import FrameSettings
from workers.client.core import ClientCore
from workers.client.operations import Operation
from workers.client.publishing import WAIT_MS
from workers.errors import UnavailableError
from workers.history.answers import Truth
from workers.history.moments import Moment, parse_moment
from workers.storage.replies import time_us
from workers.wire import encode, frame_of

MAX_WAITING_TRUTHS = 100_000


def send_truth(
    core: ClientCore,
    entity: str | int,
    hypothesis: str,
    frame: str | None,
    since: Moment | None,
    until: Moment | None,
) -> Operation[Truth]:
    """Add a truth to its stream. A resend is harmless, since its times are fixed first."""
    yield from core.refresh()
    if not (frames := core.preparer.frames):
        raise InputError("frame: none is known yet; start a worker, or give a config", "no_frames")
    frame = frame_of(frame, frames)
    key = core.keys(0).truths
    now, waiting = yield from core.ask(0, ("TIME",), ("XLEN", key))
    since_us, until_us = _period(since, until, time_us(now))
    truth = Truth(
        frame=frame,
        entity=check_name("entity", entity),
        hypothesis=one_hypothesis(frames[frame], "hypothesis", hypothesis, "name one", "bad_truth"),
        since=since_us / 1e6,
        until=None if until_us is None else until_us / 1e6,
    )
    if waiting >= MAX_WAITING_TRUTHS:
        raise UnavailableError(
            f"Redis holds {MAX_WAITING_TRUTHS:,} truths, which is the limit; run "
            "`dsfusion record`, which frees each ten minutes after it was sent, and try again"
        )
    yield from core.ask(0, ("XADD", key, "*", "data", encode(truth)), confirm_ms=WAIT_MS)
    return truth


def _period(since: Moment | None, until: Moment | None, now_us: int) -> tuple[int, int | None]:
    since_us = now_us if since is None else parse_moment("since", since, now_us)
    until_us = None if until is None else parse_moment("until", until, now_us)
    if until_us is not None and until_us <= since_us:
        start = "now" if since is None else show(since)
        raise InputError(
            f"until: {show(until)} is not after since, which is {start}; give an earlier since",
            "bad_time",
        )
    return since_us, until_us


def one_hypothesis(settings: FrameSettings, field: str, name: str, remedy: str, reason: str) -> str:
    """The name as its frame spells it. Raises `InputError` for a set of several."""
    bits = settings.frame.bits(name, field)
    if bits.bit_count() != 1:
        remedy = suggest(name, settings.frame.hypotheses, remedy)
        raise InputError(f"{field}: {show(name)} is not one hypothesis; {remedy}", reason)
    return settings.frame.key(bits)
