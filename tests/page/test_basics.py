"""A first visit, signing in, other sites, a proxy, and users' text."""

import re
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import tomli_w
from playwright.sync_api import expect

from tests.page.service import FRAMES, MARKUP, WIDE, reading, report, split
from tests.support import send
from workers.keys import Keys
from workers.token_settings import digest_of

TOKENS = {
    "sender": {"scopes": ["publish"]},
    "viewer": {"scopes": ["read"]},
    "operator": {"scopes": ["read", "operate"]},
    "limited": {"scopes": ["read", "operate"], "sources": ["sc*"], "frames": ["vehicle"]},
}


@contextmanager
def other_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_empty_page_has_an_example_that_works(page, service):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(service.link(frame="wide"))
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    command = page.evaluate("navigator.clipboard.readText()")
    subprocess.run(command + " --fail --silent --noproxy '*'", shell=True, check=True)
    expect(page.locator("#rows tbody tr")).to_contain_text(f"example{WIDE[0]}")


def test_names_stay_text_and_fit_a_phone(phone, service, redis):
    send(redis, "page", MARKUP.encode())
    service.client.publish_many([report(source=MARKUP, **{MARKUP: 0.5})])
    service.fuse(*split(MARKUP), report(MARKUP, MARKUP + "w" * 200), report("w" * 256))
    service.client.mute(MARKUP, MARKUP, "vehicle")
    phone.goto(service.link())

    def shows_markup_as_text(selector):
        expect(phone.locator(selector)).to_contain_text(MARKUP)
        assert phone.locator("main img, dialog img").count() == 0
        assert phone.evaluate("document.documentElement.scrollWidth") <= 360
        for table in phone.locator("table:visible").all():
            box = table.bounding_box()
            assert box["x"] + box["width"] <= 360 - 12

    shows_markup_as_text("#rows")
    phone.locator("a.row").first.click()
    shows_markup_as_text("#entity table")
    expect(phone.locator("#list")).to_be_hidden()
    phone.get_by_role("button", name="Record the truth").click()
    shows_markup_as_text("#truth")
    phone.get_by_role("button", name="Cancel").click()
    for view in ("Health", "Rejected", "Sources"):
        phone.locator("#tabs").get_by_text(view).click()
        shows_markup_as_text(f"#{view.lower()}")
    phone.locator("#source-list a.row", has_text=MARKUP).click()
    shows_markup_as_text("#source h1")


def test_signing_in_keeps_the_link_and_offers_what_the_token_may_do(page, own_service):
    tables = [{"name": name, "sha256": digest_of(name)} | rest for name, rest in TOKENS.items()]
    service = own_service(FRAMES + tomli_w.dumps({"http": {"tokens": tables}}))
    service.fuse(reading("a/b", "scale", 999), report("a/b"))
    service.client.mute("scale", frame="vehicle")
    page.goto(service.link(frame="vehicle", entity="a/b"))

    def sign_in(token):
        page.locator("#token").fill(token)
        page.keyboard.press("Enter")

    page.locator("#remember").check()
    for token, why in [("wrong", "was refused"), ("sender", "may not read")]:
        sign_in(token)
        expect(page.locator("#wrong-token:visible")).to_contain_text(why)
        expect(page.locator("#remember")).to_be_checked()

    for token, offered in [
        ("viewer", {"Rejected"}),
        ("limited", {"Unmute scale"}),
        ("operator", {"Rejected", "Unmute scale", "Mute radar", "Record the truth"}),
    ]:
        sign_in(token)
        expect(page.locator(".lanes")).to_be_visible()
        expect(page.locator("#trouble li").first).to_be_visible()
        expect(page.locator("#notice")).to_be_hidden()
        controls = ["Rejected", "Unmute scale", "Mute radar", "Record the truth"]
        shown = page.locator("#tabs, #service").evaluate_all("all => all.map(e => e.innerHTML)")
        assert {one for one in controls if re.search(f'[">]{one}["<]', "".join(shown))} == offered
        if token == "viewer":
            assert page.evaluate("localStorage.length") == 1
            page.reload()
            expect(page).to_have_title("a/b · vehicle · dsfusion")
        page.get_by_role("button", name="Sign out").click()


def test_a_page_of_another_origin_can_neither_post_nor_read(page, service, redis):
    with other_server(BaseHTTPRequestHandler) as url:
        page.goto(url)  # its error page will do
    script = """async ([url, report]) => {
        const post = { method: "POST", mode: "no-cors", body: JSON.stringify(report) };
        await fetch(url + "/v1/reports", post).catch(() => {});
        return fetch(url + "/v1/status").then(() => "read", () => "blocked");
    }"""
    assert page.evaluate(script, [service.url, report()]) == "blocked"
    assert not redis.exists(Keys("page", 0).evidence)


def test_all_works_behind_a_proxy_that_strips_a_prefix(page, service):
    prefix, outside = "/plant/fusion", []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                outside.append(self.path)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            path, headers = self.path.removeprefix(prefix), dict(self.headers)
            answer = upstream.request(self.command, path, headers=headers, content=body)
            with suppress(OSError):  # the page drops the requests of a view that it leaves
                self.send_response_only(answer.status_code)
                for header in answer.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer.content)

        do_POST = do_GET

    upstream = httpx.Client(base_url=service.url, trust_env=False, verify=False, timeout=60)
    with upstream, other_server(Proxy) as url:
        page.goto(f"{url}{prefix}/")
        expect(page.locator("#example")).to_contain_text(f"{url}{prefix}/v1/reports")
        service.fuse(*split("torn"))
        page.locator("a.row").click()
        page.locator(".changes a").last.click()
        expect(page.locator(".past")).to_be_visible()
        page.get_by_text("Back to now").click()
        page.locator("#entity .facts a").click()
        page.locator("#source .title button").click()
        page.locator("#mute .primary").click()
        expect(page.locator("#source .title .pill")).to_have_text("muted")
        expect(page.locator("#status")).to_have_text("live")
        assert page.url.startswith(f"{url}{prefix}/#")
        page.goto("about:blank")
    assert outside == []
