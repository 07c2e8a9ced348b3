"""The check that `make chaos` relies on must itself notice a fault."""

from contextlib import closing

import pytest

from tests.chaos.audit import Audit
from tests.chaos.load import FRAMES, Producer
from tests.support import drain


@pytest.mark.parametrize("fault", ["lost", "doubled"])
def test_it_notices_one_report_that_is(configure, redis, keys, fault):
    config = configure(FRAMES, shards=2)
    audit = Audit(redis, config)
    with closing(Producer(redis, config.redis, seed=1)) as producer:
        producer.send(1000, 0)
        drain(config)
        audit.catch_up()
        assert audit.results.matched > 900

        producer.send(1000, 0)
    entry, fields = next(one for one in redis.xrange(keys.evidence) if b"poll" in one[1][b"data"])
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
