import pytest

from tests.worker.helpers import VEHICLE
from workers.config import parse_config


@pytest.fixture
def configure(redis_url, namespace):
    """`configure(frames, batch_size=7, shards=2)` is a `Config` for this test's namespace."""

    def build(frames=VEHICLE, batch_size=500, **redis):
        redis = {"url": redis_url, "namespace": namespace} | redis
        return parse_config(
            {"redis": redis, "worker": {"batch_size": batch_size}, "frames": frames}
        )

    return build
