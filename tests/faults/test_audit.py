"""The check that `make chaos` relies on passes a sound run, and notices a fault."""

from contextlib import closing

import pytest

from tests.chaos.audit import END_OF_TIME, Audit
from tests.chaos.producer import Producer
from tests.chaos.traffic import FRAMES, TUNED
from tests.faults.script import wait_until_drained
from tests.support import drain, worker_thread


def short_lived(frame):
    """The same frame with ttls that a test can wait for."""
    if frame["ttl"] == "never":
        return frame
    sources = {name: table | {"ttl": 1.5} for name, table in frame["sources"].items()}
    return frame | {"ttl": 1.5, "sources": sources}


def test_it_passes_a_run_with_no_fault(configure, redis):
    frames = {name: short_lived(frame) for name, frame in (FRAMES | TUNED).items()}
    config = configure(frames, shards=2)
    audit = Audit(redis, config, frames, is_sampled=lambda data: b'track"' not in data)
    with worker_thread(config), closing(Producer(redis, config.redis, seed=1)) as producer:
        producer.send(4000, 0.1)
        wait_until_drained(redis, config, END_OF_TIME)
    audit.conclude(producer.sent)
    assert sum(b'photo"' in result for result in audit.sampled_results) > 30
    assert audit.health.states["muted"] > 2
    assert audit.health.states["dissenting"] == 1


@pytest.mark.parametrize("fault", ["lost", "doubled"])
def test_it_notices_one_report_that_is(configure, redis, keys, fault):
    config = configure(FRAMES | TUNED, shards=2)
    audit = Audit(redis, config, FRAMES)
    with closing(Producer(redis, config.redis, seed=1)) as producer:
        producer.send(1000, 0)
        drain(config)
        audit.catch_up()
        assert audit.results.matched > 900

        producer.send(1000, 0)
    entry, fields = next(
        one for one in redis.xrange(keys.evidence) if b"poll" in one[1].get(b"data", b"")
    )
    if fault == "lost":
        redis.xdel(keys.evidence, entry)
    else:
        redis.xadd(keys.evidence, fields)
    drain(config)
    with pytest.raises(AssertionError, match=r'(?s)(results differ|unmatched).*"poll"'):
        audit.catch_up()
        polls = {key: left for key, left in audit.results.waiting.items() if b'"poll"' in key}
        audit.results.waiting = polls  # the rest only wait to expire
        audit.results.assert_complete()


def test_it_notices_outputs_that_were_trimmed_before_it_read_them(configure, redis):
    config = configure(FRAMES | TUNED, shards=2, retention=100)
    with closing(Producer(redis, config.redis, seed=1)) as producer:
        producer.send(1000, 0)
    drain(config)
    with pytest.raises(AssertionError, match="results was trimmed before it was read"):
        Audit(redis, config, FRAMES).catch_up()
