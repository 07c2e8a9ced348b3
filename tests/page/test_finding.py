"""From a problem to its cause."""

import re

import httpx
from playwright.sync_api import expect

from tests.page.service import WIDE, reading, report, split
from tests.support import send, wait_for


def test_what_http_refuses_is_shown_apart_from_what_redrive_sends(page, service, redis):
    for _ in range(3):
        httpx.post(f"{service.url}/v1/reports", json=report(cra=0.5), trust_env=False)
    send(redis, "page", report(car=0.9, bus=0.9))
    page.goto(service.link())
    expect(page.locator("#tabs a", has_text="Rejected")).to_have_text("Rejected4")
    page.locator("#tabs").get_by_text("Rejected").click()
    panel = page.locator("#rejected")
    expect(panel.locator("h2")).to_have_text([re.compile("Refused.*: 3"), re.compile("workers: 1")])
    expect(panel.locator("li").first).to_contain_text(re.compile('3 times.*did you mean "car"'))
    expect(panel.locator(".group code").last).to_have_text("dsfusion rejected --redrive")
    expect(panel).not_to_contain_text("`")


def test_rejects_follow_the_frame_and_reason_in_pages_and_keep_a_selection(page, service, redis):
    send(redis, "page", *(report(f"e{n}", car=0.9, bus=0.9) for n in range(60)))
    send(redis, "page", report(**{"`cra`": 0.5}), report(frame="wide"))
    page.goto(service.link(view="rejected"))
    panel = page.locator("#rejected")
    expect(panel.locator(".chip")).to_have_text(["all61", "bad_sum60", "unknown_hypothesis1"])
    expect(panel.locator("li p").first).to_contain_text('"`cra`"')
    panel.locator(".chip", has_text="bad_sum").click()
    panel.get_by_text("Next").click()
    expect(panel.locator(".pager")).to_contain_text("51-60 of 60")
    panel.get_by_text("Previous").click()
    expect(panel.locator("pre").first).to_contain_text('"e59"')

    panel.locator("pre").first.select_text()
    send(redis, "page", report("newer", car=0.9, bus=0.9))
    expect(page.locator("#tabs a", has_text="Rejected")).to_have_text("Rejected62")
    assert '"e59"' in page.evaluate("String(getSelection())")
    page.evaluate("getSelection().empty()")
    expect(panel.locator("pre").first).to_contain_text('"newer"')

    page.locator("#frame").select_option("wide")
    expect(panel.locator(".chip")).to_have_text(["all1", "unknown_hypothesis1"])


def test_a_source_leads_to_the_entities_that_it_opposes_or_is_unhealthy_on(page, service):
    lidar = [report("other", car=0.95), report("other", "lidar", bus=0.9)]
    service.fuse(*split("torn"), *lidar, report("calm", "camera"))
    service.fuse(*[reading("broken", "scale", 999)] * 8)
    page.goto(service.link(view="sources"))
    panel = page.locator("#source")
    page.locator("a.row", has_text="scale").click()
    expect(panel.locator(".troubles li")).to_contain_text(re.compile("out of range.*On broken"))
    page.locator("a.row", has_text="camera").click()
    expect(panel.locator("tbody a")).to_have_text(["torn"])
    panel.locator("tbody a").click()
    expect(page.locator("#entity tr.suspect")).to_contain_text("camera")


def test_counts_follow_the_other_filters(page, service):
    buses = [report("bus", "radar", bus=0.95), report("bus", "camera", car=0.9)]
    service.fuse(*split("car-1"), *split("car-2"), *buses, report("car-3"), report("van"))
    page.goto(service.link(status="contested"))
    chips = page.locator("#statuses b")
    expect(chips).to_have_text(["5", "0", "3", "2", "0"])
    page.locator("#decision").select_option("car")
    expect(chips).to_have_text(["4", "0", "2", "2", "0"])
    expect(page.locator("a.row")).to_have_count(2)
    page.locator("#search").fill("-1")
    expect(chips).to_have_text(["1", "0", "1", "0", "0"])


def test_every_name_is_whole_in_order_and_in_its_own_colour(phone, service):
    sources = [f"warehouse-north-door-sensor-{number}" for number in range(1, 61)]
    masses = dict.fromkeys(WIDE[:5], 0.01)
    service.fuse(*(report("e", source, "wide", **masses) for source in sources))
    phone.goto(service.link(frame="wide", entity="e"))
    phone.get_by_text("Show 54 more that are less probable").click()
    phone.get_by_text("Show 10 more that have less effect").click()
    expect(phone.locator(".interval > bdi")).to_have_text(WIDE)
    expect(phone.locator(".reports td:first-child")).to_have_text(sources)
    expect(phone.locator(".says").last.locator(".mass")).to_have_count(5)
    cut = "all => all.filter((one) => one.scrollWidth > one.clientWidth).length"
    assert phone.locator(".interval > bdi, .reports, .reports td").evaluate_all(cut) == 0
    colours = "all => new Set(all.map((one) => getComputedStyle(one).backgroundColor)).size"
    assert phone.locator(".interval .believed").evaluate_all(colours) == len(WIDE)

    phone.locator("#tabs").get_by_text("Sources").click()
    expect(phone.locator("#source-list a.row")).to_have_text(sources[:50])
    assert phone.locator("#source-list td").evaluate_all(cut) == 0
    phone.locator("#source-list").get_by_text("Next").click()
    expect(phone.locator("#source-list a.row")).to_have_text(sources[50:])


def test_enter_opens_only_what_exists(page, service):
    service.fuse(*split("lorry-12"), report("lorry-1"), report("van"))
    page.goto(service.link())
    search, heading = page.locator("#search"), page.locator("#entity h1")
    for text, opened in [("lor", "lorry-12"), ("lorry-1", "lorry-1"), ("VAN ", "van")]:
        search.fill(text)
        search.press("Enter")
        expect(heading).to_have_text(opened)
    expect(page.locator("a.row")).to_have_text(["van"])
    expect(search).to_have_value("VAN ")
    search.fill("nothing")
    search.press("Enter")
    expect(page.locator("#rows")).to_contain_text("No entity matches")
    expect(heading).to_have_text("van")


def test_an_expired_entity_is_told_from_a_mistyped_one(page, service):
    service.fuse(report("gone", "brief", bus=0.9))
    page.goto(service.link(entity="gnoe"))
    panel = page.locator("#entity")
    expect(panel).to_contain_text("No entity has this name")
    wait_for(lambda: not service.client.get("gone", "vehicle"))
    page.locator("#search").fill("gone")
    page.get_by_text("look for that name in history").click()
    expect(panel).to_contain_text(re.compile("have expired.*last decision was bus"))
    panel.get_by_text("See why").click()
    expect(panel.locator(".reports")).to_contain_text("briefbus 0.90")
