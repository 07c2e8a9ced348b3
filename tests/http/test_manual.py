"""The manual's requests, as they are written, and its table of routes."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support import ROOT, VEHICLE, drain
from workers.http.openapi import describe

MANUAL = (ROOT / "docs/reference/http.md").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl on PATH")
def test_the_curl_examples_give_the_answers_shown(serve, config_file):
    config = config_file(VEHICLE + 'sources.camera.model = "label"')
    url, answers = serve(config).server.url, []
    for call in re.findall(r"^curl .*(?:\n  .*)*", MANUAL, re.MULTILINE):
        call = call.replace("http://127.0.0.1:8080", url) + " --fail --noproxy '*'"
        answers.append(json.loads(subprocess.check_output(call, shell=True)))
        drain(config)
    posted, result, listing, receipt = answers
    shown_listing, shown_receipt = map(json.loads, re.findall("(?s)```json\n(.*?)```", MANUAL))
    for field in ("time", "last_report"):
        shown_listing["entities"][0][field] = listing["entities"][0][field]
    assert (posted["accepted"], result["decision"]) == (1, "car")
    assert (receipt, listing) == (shown_receipt, shown_listing)


def test_every_route_is_listed():
    listed = set(re.findall(r"`(?:GET|POST) (\S+)`", MANUAL))
    assert listed == {*describe()["paths"], "/openapi.json"}
