"""A smoke test of the live page. `make page` runs all the others, which are in tests/page."""

import pytest
from playwright.sync_api import expect

from tests.http.helpers import fuse, report, split
from tests.page.browsers import CHROMIUM, DESKTOP, checked_page, chromium


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH: apt install chromium")
def test_an_operator_finds_the_faulty_source_and_sees_it_recover(api, config):
    fuse(config, [report("calm"), *split("torn", 0.9)])
    with chromium() as browser, checked_page(browser, **DESKTOP) as page:
        page.goto(str(api.base_url))
        rows, detail = page.locator("a.row"), page.locator("#entity")
        expect(rows).to_have_text(["torn", "calm"])
        expect(page.locator("#overview")).to_contain_text("3 in all")

        rows.first.click()
        expect(detail.locator("tr.suspect")).to_contain_text("camera")
        expect(detail.locator(".interval.won .track")).to_have_attribute(
            "aria-label", "belief 0.66, plausibility 0.69"
        )
        fuse(config, [report("torn", "camera", car=0.9)])
        expect(detail.locator(".title .pill")).to_have_text("ok")
        expect(detail.locator(".changes .pill").first).to_have_text("ok")
