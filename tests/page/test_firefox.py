"""A smoke test in a stock Firefox, which Playwright cannot drive. It speaks WebDriver BiDi."""

import asyncio
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from tests.page.service import reading, split
from tests.support import wait_for

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
VISIT = """(async () => {
    const faults = [];
    addEventListener("error", (event) => faults.push(event.message));
    const find = async (selector, text = "") => {
        for (let tries = 0; tries < 600; tries++) {
            const all = [...document.querySelectorAll(selector)];
            const found = all.find((e) => e.checkVisibility() && e.textContent.includes(text));
            if (found) return found;
            await new Promise((resume) => setTimeout(resume, 50));
        }
        throw new Error(`no ${selector} with "${text}"`);
    };
    await find("#status", "live");
    (await find("a.row", "torn")).click();
    await find("tr.suspect", "camera");
    const widths = [".lanes", ".interval.won .believed"].map(
        async (selector) => (await find(selector)).getBoundingClientRect().width > 100,
    );
    const areDrawn = await Promise.all(widths);
    (await find(".changes a")).click();
    await find(".past", "As it was at");
    (await find("#trouble button", "Mute")).click();
    (await find("#mute .primary")).click();
    await find("#trouble .pill", "muted");
    for (const [tab, text] of [["Health", "scale"], ["Sources", "radar"], ["Rejected", "cra"]]) {
        (await find("#tabs a", tab)).click();
        await find(`#${tab.toLowerCase()}`, text);
    }
    return JSON.stringify({ faults, areDrawn });
})()"""


async def visit(address, url):
    async with aiohttp.ClientSession() as session, session.ws_connect(address) as socket:

        async def call(method, **params):
            await socket.send_json({"id": 1, "method": method, "params": params})
            answer = await socket.receive_json(timeout=120)
            assert answer["type"] == "success", answer
            return answer["result"]

        await call("session.new", capabilities={})
        tab = await call("browsingContext.create", type="tab")
        await call("browsingContext.navigate", url=url, wait="complete", **tab)
        return await call("script.evaluate", expression=VISIT, target=tab, awaitPromise=True)


@pytest.mark.skipif(not FIREFOX, reason="needs Firefox on PATH: apt install firefox-esr")
def test_every_view_works_in_firefox(service, tmp_path):
    service.fuse(*split("torn"), *[reading("broken", "scale", 999)] * 8)
    service.client.publish_many([split("typo")[0] | {"mass": {"cra": 1}}])
    command = [FIREFOX, "--headless", "--profile", tmp_path, "--remote-debugging-port", "0"]
    server = tmp_path / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, env={"HOME": tmp_path}, stderr=subprocess.DEVNULL) as firefox:
        try:
            port = json.loads(wait_for(lambda: server.exists() and server.read_text()))["ws_port"]
            with ThreadPoolExecutor(1) as thread:  # Playwright has this one's event loop
                visiting = visit(f"ws://127.0.0.1:{port}/session", service.link())
                answer = thread.submit(asyncio.run, visiting).result()
        finally:
            firefox.terminate()
    assert answer["type"] == "success", answer
    assert json.loads(answer["result"]["value"]) == {"faults": [], "areDrawn": [True, True]}
