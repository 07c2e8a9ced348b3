"""The live page, in real Chromium."""

import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.http.helpers import TOKEN, fuse, report, split
from tests.support import VEHICLE, send

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH: apt install chromium")
expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="document.title=1"> & /..?#'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """It must raise no error, break no policy, and ask no other host for anything."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    yield page
    page.close()
    assert faults == []


def test_an_operator_finds_the_faulty_source_and_sees_it_recover(page, api, config):
    fuse(config, [report("calm"), *split("torn", 0.9), *(report(f"z{n:02}") for n in range(60))])
    page.goto(str(api.base_url))
    rows, detail = page.locator("a.row"), page.locator("#entity")
    expect(rows.first).to_have_text("torn")
    expect(page.locator("#vitals")).to_contain_text("63 in all")

    rows.first.click()
    expect(detail.locator("tr.suspect")).to_contain_text("camera")
    expect(detail.locator(".interval.won .track")).to_have_attribute(
        "aria-label", "belief 0.66, plausibility 0.69"
    )
    fuse(config, [report("torn", "camera", car=0.9)])
    expect(detail.locator(".title .pill")).to_have_text("ok")
    expect(detail.locator(".changes .pill").first).to_have_text("ok")
    expect(rows.first).to_have_text("calm")

    page.get_by_text("Next page").click()
    expect(rows).to_have_count(12)
    page.get_by_role("link", name="contested").click()
    expect(page.locator("#rows")).to_contain_text("No entity matches")
    detail.get_by_role("link", name="camera").click()
    expect(page.locator("#sources tr[aria-current]")).to_contain_text("camera")


def test_the_keyboard_is_enough(page, api, config):
    fuse(config, map(report, ["lorry-1", "lorry-2", "van"]))
    page.goto(str(api.base_url))
    expect(page.locator("a.row")).to_have_count(3)
    page.keyboard.type("/LORRY")
    expect(page.locator("a.row")).to_have_count(2)
    for key in ("ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    fuse(config, split("lorry-3", 0.9))
    expect(page.locator("a.row")).to_have_text(["lorry-3", "lorry-1", "lorry-2"])
    page.keyboard.press("Enter")
    expect(page.locator("#entity h1")).to_have_text("lorry-2")
    page.keyboard.press("Escape")
    expect(page.locator("#entity")).to_contain_text("Choose an entity")


def test_names_stay_text_and_fit_a_phone(page, serve, config_file, redis, namespace):
    many = ", ".join(f'"hypothesis-with-a-long-name-{number}"' for number in range(62))
    config = config_file(VEHICLE.replace('"truck"', many))
    send(redis, namespace, MARKUP.encode())
    long = {"hypothesis-with-a-long-name-1|hypothesis-with-a-long-name-2": 0.5}
    fuse(
        config, [*split(MARKUP, 0.9), report(MARKUP, MARKUP + "w" * 200, **long), report("w" * 256)]
    )
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(str(serve(config).base_url))

    def shows_markup_as_text(selector):
        expect(page.locator(selector)).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        for table in page.locator("table:visible").all():
            box = table.bounding_box()
            assert box["x"] + box["width"] <= 360 - 12

    shows_markup_as_text("#rows")
    page.locator("a.row").first.click()
    shows_markup_as_text("#entity table")
    expect(page.locator("#list")).to_be_hidden()
    for view in ("Sources", "Rejected"):
        page.locator("#tabs").get_by_text(view).click()
        shows_markup_as_text(f"#{view.lower()}")


def test_a_deep_link_survives_signing_in(page, serve, config_file):
    config = config_file(VEHICLE + VEHICLE.replace("vehicle", '"north gate"'))
    fuse(config, [report("a/b") | {"frame": "north gate"}])
    api = serve(config, token=TOKEN)
    page.goto(f"{api.base_url}#frame=north%20gate&entity=a%2Fb")
    for token in ("wrong", TOKEN):
        page.locator("#token").fill(token)
        page.keyboard.press("Enter")
        expect(
            page.locator("#wrong-token" if token == "wrong" else ".interval.won")
        ).to_be_visible()
    page.reload()
    expect(page).to_have_title(re.compile("a/b · north gate"))

    api.server.should_exit = True
    expect(page.locator("#pulse")).to_have_text("offline")


def test_a_page_of_another_origin_can_neither_post_nor_read(page, api, redis, keys):
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, args=[0.05]).start()
        try:
            page.goto(f"http://127.0.0.1:{other.server_port}/")  # its error page will do
        finally:
            other.shutdown()
    script = """async ([url, report]) => {
        const post = { method: "POST", mode: "no-cors", body: JSON.stringify(report) };
        await fetch(url + "/v1/reports", post).catch(() => {});
        return fetch(url + "/v1/status").then(() => "read", () => "blocked");
    }"""
    assert page.evaluate(script, [api.server.url, report()]) == "blocked"
    assert not redis.exists(keys.evidence)
