import pytest

from tests.history.helpers import Site
from workers.admin import reshard


@pytest.fixture
def site(tmp_path, redis, redis_url, namespace):
    return Site(tmp_path, redis, redis_url, namespace)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(reshard, "GRACE_SECONDS", 0)
    monkeypatch.setattr(reshard, "LEASE_WAIT_SECONDS", 0)
