"""Routes, scrolling and focus are kept."""

import pytest
from playwright.sync_api import expect

from tests.page.service import report, split

NAMES = [f"track-{number}" for number in range(1, 121)]


@pytest.fixture
def service(service):
    service.fuse(*map(report, NAMES))
    return service


def test_pages_go_both_ways_and_start_at_their_top(page, service):
    page.goto(service.link())
    rows, pager = page.locator("#rows a.row"), page.locator("#rows .pager")
    for turn, first, last in [("Next", 51, 100), ("Next", 101, 120), ("Previous", 51, 100)]:
        rows.last.scroll_into_view_if_needed()
        pager.get_by_text(turn).click()
        expect(pager).to_contain_text(f"{first}-{last} of 120")
        expect(rows).to_have_text(NAMES[first - 1 : last])
        expect(rows.first).to_be_in_viewport()
    pager.get_by_text("Previous").click()
    expect(rows).to_have_text(NAMES[:50])


@pytest.mark.parametrize("device", ["page", "phone"])
def test_closing_and_other_tabs_return_to_the_same_row(request, service, device):
    page = request.getfixturevalue(device)
    page.goto(service.link())
    row = page.locator("#rows a.row").nth(35)
    row.evaluate("row => row.scrollIntoView({ block: 'center' })")
    scrolled = page.evaluate("scrollY")
    for close in (page.locator("#entity .close").click, lambda: page.keyboard.press("Escape")):
        row.click()
        expect(page.locator("#entity .facts")).to_be_in_viewport()
        close()
        expect(row).to_be_focused()
        assert page.evaluate("scrollY") == scrolled

    page.goto(service.link(search="track", status="ok"))
    page.locator("#rows").get_by_text("Next").click()
    expect(row).to_have_text("track-86")
    row.evaluate("row => row.scrollIntoView({ block: 'center' })")
    before = page.url, page.evaluate("scrollY")
    for tab, shown in [("Sources", "#source-list table"), ("Entities", "#rows table")]:
        page.locator("#tabs").get_by_text(tab).dispatch_event("click")
        expect(page.locator(shown)).to_be_visible()
    assert (page.url, page.evaluate("scrollY")) == before


def test_a_link_that_names_the_frame_keeps_the_tabs_place(page, service):
    page.goto(f"{service.url}/#search=track-7&entity=track-7")
    page.locator("#entity").get_by_role("link", name="radar").click()
    page.locator("#tabs").get_by_text("Entities").click()
    expect(page).to_have_url(f"{service.url}/#search=track-7&entity=track-7")


def test_rows_stay_under_a_finger(phone, service):
    phone.goto(service.link())
    rows = phone.locator("#rows a.row")
    expect(rows).to_have_count(50)
    phone.locator("#overview").tap()
    place = rows.nth(3).bounding_box()
    service.client.mute("lidar", frame="vehicle")
    service.fuse(*split("newcomer"), report("track-2", bus=0.9))
    expect(phone.locator("#rows tr", has_text="bus")).to_contain_text("track-2")
    expect(phone.locator("#tabs b.conflict")).to_have_text("1")
    expect(phone.locator("#rows .pager")).to_contain_text("order paused")
    expect(rows).to_have_text(NAMES[:50])
    assert rows.nth(3).bounding_box() == place
    phone.clock.fast_forward(15_000)
    expect(rows.first).to_have_text("newcomer")


def test_the_keyboard_is_enough(page, service):
    service.fuse(*map(report, ["lorry-1", "lorry-2"]))
    page.goto(service.link())
    expect(page.locator("a.row")).to_have_count(50)
    page.keyboard.type("/LORRY")
    expect(page.locator("a.row")).to_have_count(2)
    for key in ("ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    service.fuse(*split("lorry-3"))
    page.clock.fast_forward(1500)
    expect(page.locator("a.row")).to_have_text(["lorry-3", "lorry-1", "lorry-2"])
    page.keyboard.press("Enter")
    expect(page.locator("#entity h1")).to_have_text("lorry-2")
    page.keyboard.press("Escape")
    expect(page.locator("#entity")).to_contain_text("Choose an entity")
    page.keyboard.press("ArrowUp")
    expect(page.locator("a.row", has_text="lorry-1")).to_be_focused()


def test_choices_made_before_the_server_answers_add_up(page, service):
    page.goto(service.link())
    rows = page.locator("#rows a.row")
    expect(rows).to_have_count(50)
    held = []
    page.route("**/v1/entities?*", lambda request: held.append(request))
    page.locator("#statuses").get_by_text("ok").click()
    rows.first.click()
    page.locator("#rows").get_by_text("Next").click()
    page.unroute_all(behavior="ignoreErrors")
    page.reload()
    expect(page.locator("#statuses [aria-current]")).to_contain_text("ok")
    expect(page.locator("#entity h1")).to_have_text("track-1")
    expect(rows).to_have_text(NAMES[50:100])
