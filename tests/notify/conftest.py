import pytest

from tests.notify.receiver import Receiver
from workers import config_watch
from workers.notify import delivery, notifier, sender, webhook


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_PAUSE_SECONDS", 0.002)
    monkeypatch.setattr(delivery, "MAX_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(sender, "SAVE_SECONDS", 0.005)
    monkeypatch.setattr(sender, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(notifier, "_POLL_SECONDS", 0.005)
    monkeypatch.setattr(config_watch, "POLL_SECONDS", 0.01)


@pytest.fixture(autouse=True)
def long_deadlines(monkeypatch):
    """One that a busy machine missed would send an event twice."""
    monkeypatch.setattr(sender, "LEASE_SECONDS", 600)
    monkeypatch.setattr(sender, "GRACE_SECONDS", 60)
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 120)
