"""What is out of date never looks live."""

import re

import pytest
from playwright.sync_api import expect

from tests.faults.servers import Node
from tests.page.service import report, split
from tests.support import wait_for

AGE = re.compile(r"as of \d+ (s|min|h) ago")


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "redis") as server:
        yield server


def expect_dimmed(page, *ids):
    for name in ids:
        expect(page.locator(f"#{name}")).to_have_attribute("data-stale", AGE)
        expect(page.locator(f"#{name} > :not(.title)").first).to_have_css("filter", "grayscale(1)")


def test_each_outage_is_named_and_dims_what_is_shown(page, node, own_service):
    service = own_service(url=node.url)
    service.fuse(*(report(f"e{number}", f"s{number}") for number in range(40)))
    page.goto(service.link(entity="e1"))
    status, notice = page.locator("#status"), page.locator("#notice")
    expect(page.locator(".lanes")).to_be_visible()
    expect(status).to_have_text("live")
    expect(page.locator("[data-stale]")).to_have_count(0)

    node.freeze()
    with page.expect_request(re.compile("/v1/status")):
        page.clock.fast_forward(1000)
    page.clock.fast_forward(2500)
    expect(status).to_have_text("Redis down")
    # Only the page's own timer says this. The server's late answer has other words.
    expect(notice).to_contain_text("The server answers, but Redis does not")
    node.thaw()
    expect(status).to_have_text("live")
    expect(page.locator("[data-stale]")).to_have_count(0)

    page.locator("#tabs").get_by_text("Sources").click()
    expect(page.locator("#source-list a.row")).to_have_count(40)
    page.locator("#tabs").get_by_text("Entities").click()
    service.stop_worker()
    node.kill()
    expect(notice).to_contain_text("Redis at redis://")
    expect(status).to_have_text("Redis down")

    service.server.should_exit = True
    expect(status).to_have_text("offline")
    page.clock.fast_forward("05:00:00")
    expect_dimmed(page, "overview", "rows", "entity")
    expect(page.locator("#rows time").first).to_have_text("5 h ago")
    page.mouse.wheel(0, 5000)
    wait_for(lambda: page.evaluate("scrollY > 500"))
    expect(notice).to_be_in_viewport()
    expect(notice).to_contain_text("from 5 h ago")

    page.locator("#tabs").get_by_text("Sources").click()
    expect_dimmed(page, "source-list")
    page.locator("#frame").select_option("wide")
    expect(page.locator("#source-list a.row")).to_have_count(0)


def test_one_request_that_hangs_dims_its_own_panel(page, service):
    service.fuse(report())
    page.goto(service.link(entity="track-7"))
    expect(page.locator("a.row")).to_have_count(1)
    expect(page.locator(".lanes")).to_be_visible()
    held = []
    with page.expect_request(re.compile(r"/v1/entities\?")):
        page.route(re.compile(r"/v1/entities\?"), lambda route: held.append(route))
    page.clock.fast_forward(2400)
    expect_dimmed(page, "rows")
    expect(page.locator("#entity")).not_to_have_attribute("data-stale", AGE)
    expect(page.locator("#status")).to_have_text("live")
    page.unroute_all(behavior="ignoreErrors")


def test_the_pill_says_whether_decisions_are_current_and_stays_in_view(phone, node, own_service):
    service = own_service(url=node.url)
    service.fuse(*(report(source=f"s{number}") for number in range(30)))
    phone.goto(service.link(entity="track-7"))
    status = phone.locator("#status")
    expect(phone.locator(".history")).to_be_visible()  # its arrival rebuilds what is below it
    phone.locator(".changes").scroll_into_view_if_needed()
    expect(status).to_have_text("live")

    node.redis.config_set("maxmemory", 1)
    expect(status).to_have_text("Redis full")
    node.redis.config_set("maxmemory", 0)
    expect(status).to_have_text("live")

    service.stop_worker()
    expect(status).to_have_text("no worker")
    expect(status).to_have_class("pill conflict")
    expect(status).to_be_in_viewport()
    assert phone.evaluate("scrollY") > 500
    expect(phone.locator("#notice code")).to_have_text("dsfusion worker")
    expect(phone.locator("#notice")).not_to_contain_text("`")

    keys = service.client._core.keys(0)
    node.redis.set(keys.lease, "a worker that hangs")
    node.redis.delete(keys.evidence)
    node.redis.xadd(keys.evidence, {"data": "{}"}, f"{node.redis.time()[0] - 36_000}000-0")
    expect(status).to_have_text("10 h behind")


def test_decay_shows_in_the_chart_and_is_no_new_report(page, service):
    service.fuse(report(source="fading", car=0.9))
    sent = service.client.explain("track-7", "vehicle").parts[0].time
    page.goto(service.link(entity="track-7"))
    wait_for(lambda: service.client.get("track-7", "vehicle").probability["car"] < 0.6)
    expect(page.locator(".interval b").first).to_have_text(re.compile(r"0\.[345]"))
    expect(page.locator(".history path")).to_have_count(3)
    path, bar = page.evaluate(
        """[document.querySelector(".history path").getAttribute("d"),
            document.querySelector(".interval b").textContent]"""
    )
    assert 1 - float(path.split()[-1]) / 100 == pytest.approx(float(bar), abs=0.006)

    # A timer gives a result once the decision goes.
    expect(page.locator("#rows tbody")).to_contain_text("undecided")
    assert float(page.locator("#rows time").get_attribute("data-time")) == sent


def test_repeats_neither_make_a_change_nor_hide_the_real_ones(page, service):
    service.fuse(report(bus=0.9), report(car=0.9))
    page.goto(service.link(entity="track-7"))
    changes = page.locator(".changes a")
    expect(changes).to_have_count(2)
    before = [change.get_attribute("href") for change in changes.all()]
    service.fuse(*[report(car=0.9)] * 300)
    expect(page.locator("#entity")).to_contain_text("over 120 results")
    assert [change.get_attribute("href") for change in changes.all()] == before
    page.reload()
    expect(changes).to_have_count(2)
    assert [change.get_attribute("href") for change in changes.all()] == before


def test_silence_is_by_a_sources_own_ttl_and_not_for_want_of_a_worker(page, service):
    service.fuse(report("a", "brief"), report("b", "radar"))
    service.stop_worker()
    service.client.publish(report("a", "brief"))
    page.goto(service.link(view="sources"))
    rows = page.locator("#source-list tbody tr")
    expect(rows.filter(has_text="brief").locator("time")).to_have_text(re.compile("[5-9] s|\\d\\d"))
    expect(rows.locator(".pill")).to_have_text(["ok", "ok"])
    service.start_worker()
    expect(rows).to_contain_text(["briefsilent", "radarok"])


def test_a_trickle_is_no_rate_of_zero(page, service):
    service.fuse(*split("a"))
    page.goto(service.link())
    rate = page.locator(".tile .figure").first
    expect(rate).to_have_text("0 reports/s")
    service.fuse(report("b"))
    expect(page.locator("#rows tr", has_text="b").locator("time").last).to_have_text(
        re.compile("[5-9] s|\\d\\d")
    )
    expect(rate).to_have_text(re.compile(r"^0\.\d+ reports/s"))
    rate.evaluate(  # a burst shows for only a few seconds, so keep each figure
        """figure => {
            window.figures = [];
            const keep = () => figures.push(figure.textContent);
            new MutationObserver(keep).observe(figure, { characterData: true, subtree: true });
        }"""
    )
    service.fuse(*[report()] * 3000)
    wait_for(lambda: any(re.match(r"[1-9][\d,]+ ", one) for one in page.evaluate("figures")))
    expect(rate).to_have_text(re.compile(r"^0\.\d+ reports/s"))
