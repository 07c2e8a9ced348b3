"""One browser and one HTTP server for all these tests. Each has its own page, worker and data."""

from contextlib import ExitStack

import pytest

from tests.page.browsers import CHROMIUM, DESKTOP, PHONE, checked_page, chromium
from tests.page.service import FRAMES, Service
from tests.support import write_config


@pytest.fixture(scope="session")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH: apt install chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with checked_page(browser, **DESKTOP) as opened:
        opened.clock.install()
        yield opened


@pytest.fixture
def phone(browser):
    with checked_page(browser, **PHONE) as opened:
        opened.clock.install()
        yield opened


@pytest.fixture(scope="session")
def shared_service(tmp_path_factory, redis_url):
    path = tmp_path_factory.mktemp("page") / "dsfusion.toml"
    with Service(write_config(path, FRAMES, url=redis_url, namespace="page")) as running:
        yield running


@pytest.fixture
def service(shared_service, redis):
    shared_service.start_worker()
    yield shared_service
    shared_service.stop_worker()
    redis.unlink(*redis.keys("page:*"))


@pytest.fixture
def own_service(config_file):
    """For a test that stops it, or needs other settings: `own_service(frames, **redis)`."""
    with ExitStack() as running:

        def start(frames=FRAMES, **redis):
            started = running.enter_context(Service(config_file(frames, **redis)))
            started.start_worker()
            return started

        yield start
