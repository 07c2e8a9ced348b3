"""A pytest plugin that fails the run if a test is skipped that is not listed here.

CI loads it with `-p tests.expected_skips`, so that a missing program cannot turn tests off unseen.
"""

import pytest

EXPECTED = {
    # It installs and compiles everything again, so it runs only with TEST_IMAGE=1.
    "tests/deploy/test_image.py::test_the_image_fuses_and_explains_with_nothing_compiled",
}


def unexpected_skips(config):
    """The terminal reporter has the skips of collection, of fixtures and of every xdist worker."""
    skipped = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    return sorted({report.nodeid for report in skipped} - EXPECTED)


def pytest_sessionfinish(session):
    if session.exitstatus == pytest.ExitCode.OK and unexpected_skips(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    for test in unexpected_skips(config):
        terminalreporter.write_line(
            f"UNEXPECTED SKIP {test}: install what it needs, or list it in tests/expected_skips.py",
            red=True,
        )
