"""Health and mutes, raw readings, the past, and the truth."""

import re
import time

import httpx
import pytest
from playwright.sync_api import expect

from tests.page.service import FRAMES, reading, report


def test_what_is_broken_comes_first_and_can_be_muted(page, service):
    service.fuse(report("hall"), *[reading("hall", "scale", 655.35)] * 8)
    [event] = service.client.health()
    page.goto(service.link())
    line = page.locator("#trouble li").first
    expect(line).to_contain_text(f"out of rangescale {event.detail}On hall in vehicle since")
    assert float(line.locator("time").get_attribute("data-time")) == event.time
    assert line.bounding_box()["y"] < page.locator("#overview").bounding_box()["y"]

    page.locator("#tabs").get_by_text("Health").click()
    line = page.locator("#health li")
    line.get_by_role("button", name="Mute scale").click()
    page.get_by_label("How long").select_option("15 minutes")
    page.locator("#mute .primary").click()
    expect(line.locator(".pill")).to_have_text("muted")
    [mute] = service.client.health()
    assert (mute.entity, "until 2" in mute.detail) == ("hall", True)
    expect(line).to_contain_text(re.compile(r"is muted until [^Z]*\d:\d\d[^Z]*On hall"))
    line.get_by_role("button", name="Unmute scale").click()
    expect(line.locator(".pill")).to_have_text("out of range")

    service.stop_worker()
    line.get_by_role("button").click()
    page.locator("#mute .primary").click()
    expect(page.locator("#toast")).to_contain_text("will be muted once a worker")


def test_any_moment_opens_the_explanation_with_the_readings_of_then(page, service):
    label = {"label": "bus", "confidence": 0.75}
    service.fuse(reading("t", "scale", 11.25), reading("t", "label", label))
    page.goto(service.link(entity="t"))
    panel = page.locator("#entity")
    expect(panel.locator(".reading:visible")).to_have_text(["bus", "11.25"])
    expect(panel.locator(".lanes")).to_be_visible()
    service.fuse(reading("t", "scale", 1.5), reading("t", "label", "car"), *[report("t")] * 200)
    expect(panel.locator(".facts dd").first).to_have_text("car")
    expect(panel.locator(".changes li").first).to_contain_text("okcar")

    panel.locator(".lanes rect.decided", has_text="bus").first.click()
    expect(panel.locator(".past")).to_contain_text("As it was at")
    expect(panel.locator(".reading:visible")).to_have_text(["bus", "11.25"])
    expect(panel.locator(".facts dd").first).to_have_text("bus")
    expect(panel.get_by_role("button", name="Mute")).to_have_count(0)
    page.reload()
    expect(panel.locator(".facts dd").first).to_have_text("bus")
    panel.get_by_text("Later").click()
    expect(panel.locator(".reading").last).to_have_text("1.5")
    panel.get_by_text("Back to now").click()
    expect(panel.locator(".reports tbody tr")).to_have_count(3)

    page.goto(service.link(entity="t", at=1000))
    expect(panel).to_contain_text("It had no evidence then")


def test_with_history_off_the_past_says_so_and_leads_back(page, own_service):
    service = own_service(FRAMES + '[history]\nkeep = "off"')
    service.fuse(report())
    page.goto(service.link(entity="track-7"))
    page.locator(".changes a").click()
    expect(page.locator("#entity .empty")).to_contain_text('history.keep: it is "off"')
    page.get_by_text("Back to now").click()
    expect(page.locator(".facts dd").first).to_have_text("car")


def test_a_span_is_dragged_zoomed_and_given_its_truth(page, service):
    service.fuse(report())
    start = round(time.time()) - 1000
    page.goto(service.link(entity="track-7", since=start, until=start + 1000))
    lanes = page.locator(".lanes")

    def drag(first, last):
        box = lanes.bounding_box()
        page.mouse.move(box["x"] + first * box["width"], box["y"] + 5)
        page.mouse.down()
        page.mouse.move(box["x"] + last * box["width"], box["y"] + 5, steps=3)
        page.mouse.up()

    drag(0.7, 0.2)
    page.get_by_text("Zoom in").click()
    expect(lanes.locator(".chosen")).to_have_count(0)
    drag(0.2, 0.6)
    page.get_by_role("button", name="Record the truth").click()
    page.get_by_label("It was").select_option("truck")
    until = page.get_by_label("Until (")
    chosen = until.input_value()
    until.fill(page.get_by_label("From").input_value())
    page.locator("#truth .primary").click()
    expect(page.locator("#truth .fault")).to_contain_text(re.compile("until: .* not after"))
    until.fill(chosen)
    page.locator("#truth .primary").click()
    expect(lanes.get_by_label("Truth over time")).to_contain_text("truck")

    path = f"{service.url}/v1/entities/track-7/timeline?frame=vehicle"
    [truth] = httpx.get(path, trust_env=False).json()["truths"]
    assert [truth["since"] - start, truth["until"] - start] == pytest.approx([300, 500], abs=4)
