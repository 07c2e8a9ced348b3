"""One real server for each test process, and a namespace on it for each test."""

import os
import signal
import uuid

import pytest

from tests import support
from workers.keys import Keys
from workers.local.server import run_server
from workers.storage.connection import connect

# A developer's own settings must not point the tests at a real service.
for name in [name for name in os.environ if name.startswith("DSFUSION_")]:
    del os.environ[name]

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("redis"), aof=False) as server:
        yield server.url


@pytest.fixture(scope="session")
def redis(redis_url):
    with connect(redis_url) as client:
        yield client


@pytest.fixture
def namespace(redis):
    name = f"test-{uuid.uuid4().hex[:8]}"
    yield name
    if keys := redis.keys(f"{name}:*"):
        redis.unlink(*keys)


@pytest.fixture
def keys(namespace):
    """The keys of shard 0."""
    return Keys(namespace, 0)


@pytest.fixture
def config_file(tmp_path, redis_url, namespace):
    """`config_file(frames, shards=2)` writes a config for this test, and returns its path."""

    def write(frames=support.VEHICLE, **redis):
        settings = {"url": redis_url, "namespace": namespace} | redis
        return support.write_config(tmp_path / "dsfusion.toml", frames, **settings)

    return write
