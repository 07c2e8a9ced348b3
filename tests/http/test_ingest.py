"""POST /v1/reports."""

import json
import re
import socket

import pytest

from tests.http.helpers import report
from tests.support import VEHICLE, drain, read_stream, wait_for, write_config
from workers.http import bodies, ingest
from workers.local.server import run_server
from workers.storage.connection import connect

ONE, TWO = report("a"), report("b")


def post(api, content, **headers):
    return api.post("/v1/reports", content=content, headers=headers)


def lines(*reports, end="\n"):
    return "".join(json.dumps(one) + end for one in reports)


def test_any_form_is_taken_under_any_content_type(api, redis, keys):
    bodies = {
        json.dumps(ONE): "a",
        json.dumps(ONE, indent=2): "a",
        json.dumps([ONE, TWO], indent=2): "ab",
        lines(ONE, TWO): "ab",
        "\ufeff" + lines(ONE, TWO, end="\r\n\r\n"): "ab",
        "[]": "",
    }
    for kind in ("application/json", "application/x-www-form-urlencoded", "text/plain", ""):
        for body, entities in bodies.items():
            answer = post(api, body, **{"content-type": kind})
            assert answer.status_code == 202
            assert answer.json() == {"accepted": len(entities), "refused": []}
    stored = "".join(one["entity"] for one in read_stream(redis, keys.evidence))
    assert stored == "".join(bodies.values()) * 4


def test_an_unusable_reading_is_answered_and_the_others_count(serve, config_file, redis, keys):
    path = config_file(VEHICLE + '[frames.vehicle.sources."*"]\nmodel = "label"\n')
    api = serve(path)
    answer = post(api, '{"entity": "t", "values": {"a": "car", "b": 1e999, "c": "car"}}')
    assert (answer.status_code, answer.json()["accepted"]) == (207, 1)
    [refusal] = answer.json()["refused"]
    assert (refusal["reason"], refusal["sources"]) == ("unmapped_value", ["b"])
    assert post(api, '{"entity": "t", "values": {"b": "boat"}}').status_code == 422
    drain(path)
    assert [result["sources"] for result in read_stream(redis, keys.results)] == [2]


@pytest.mark.parametrize("form", [json.dumps, lambda reports: lines(*reports)])
def test_each_refused_report_is_answered_and_the_rest_go_on(api, redis, keys, form):
    deep = report() | {"note": json.loads("[" * 200 + "]" * 200)}
    answer = post(api, form([[5], ONE, report(cra=0.5), deep, TWO, report() | {"time": 1}]))
    assert (answer.status_code, answer.json()["accepted"]) == (207, 2)
    refused = answer.json()["refused"]
    assert [(one["index"], one["reason"]) for one in refused] == [
        (0, "bad_json"),
        (2, "unknown_hypothesis"),
        (3, "too_deep"),
        (5, "expired"),
    ]
    assert 'did you mean "car"' in refused[1]["detail"]
    assert [one["entity"] for one in read_stream(redis, keys.evidence)] == ["a", "b"]


def test_a_body_that_cannot_be_used_stores_nothing(api, redis, keys):
    def endless():
        yield json.dumps(ONE).encode()
        yield from [b" " * 2**20] * 17

    cases = [
        (b"\xff\x00", 422, None),
        (b'{"a":' * 50_000, 422, None),
        (b" \n", 400, "no_data"),
        (f"[\n{json.dumps(ONE)},\n{json.dumps(TWO)}\n", 400, "bad_json"),
        (lines(ONE, TWO, end=""), 400, "bad_json"),
        (b"[" * 10**6, 400, "too_deep"),
        (lines(ONE) + "{}\n" * bodies.MAX_REPORTS, 413, "too_large"),
        (b"[" + b"1," * bodies.MAX_REPORTS + b"1]", 413, "too_large"),
        (b"[" + b"1," * 8_000_000 + b"1]", 413, "too_large"),
        (b" " * (bodies.MAX_BODY_BYTES + 1), 413, "too_large"),
        (endless(), 413, "too_large"),
    ]
    for body, status, reason in cases:
        answer = post(api, body)
        assert (answer.status_code, answer.json().get("reason")) == (status, reason)
    assert post(api, "x", **{"content-encoding": "gzip"}).status_code == 415
    assert not redis.exists(keys.evidence)


def test_a_backlog_past_the_limit_gives_429_until_it_drains(serve, config, redis, keys):
    api = serve(config, max_backlog=3)
    assert post(api, lines(*[ONE] * 4)).status_code == 202
    answer = post(api, lines(TWO))
    assert (answer.status_code, answer.headers["retry-after"]) == (429, "1")
    assert redis.xlen(keys.evidence) == 4
    drain(config)
    assert post(api, lines(TWO)).status_code == 202


def test_a_redis_that_is_full_or_away_gives_503_until_it_is_back(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("workers.http.backend.RETRY_SECONDS", 0)
    with run_server(tmp_path, aof=False) as server, connect(server.url) as redis:
        api = serve(write_config(tmp_path / "own.toml", url=server.url))
        assert api.get("/v1/entities").status_code == 200
        redis.config_set("maxmemory", 1)
        answer = post(api, lines(ONE))
        assert (answer.status_code, answer.json()["accepted"]) == (503, 0)
        assert "is full" in answer.json()["detail"]

    paths = ["entities", "entities/a", "entities/a/history", "changes", "sources", "status"]
    for answer in [post(api, lines(ONE)), *(api.get(f"/v1/{path}") for path in paths)]:
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
    assert api.get("/healthz").status_code == 200
    unready = api.get("/readyz")
    assert unready.status_code == 503 and str(server.port) not in unready.text

    with run_server(tmp_path, port=server.port, aof=False):
        assert post(api, lines(ONE)).status_code == 202
        wait_for(lambda: api.get("/v1/entities").status_code == 200, 10)


def test_a_post_is_answered_alike_with_and_without_the_app(api, redis, keys, monkeypatch):
    monkeypatch.setattr(ingest, "BACKLOG_SECONDS", 60)
    through_app = []
    real = ingest.Ingest.post
    monkeypatch.setattr(ingest.Ingest, "post", lambda *a: through_app.append(1) or real(*a))
    for body in (lines(ONE, TWO), lines(ONE, report(cra=1)), lines(report(cra=1)), " "):
        answers = [api.post(path, content=body) for path in ("/v1/reports?&", "/v1/reports")]
        slow, quick = ((one.status_code, {**one.headers, "date": ""}, one.text) for one in answers)
        assert slow == quick
    assert len(through_app) == 7
    assert [one["entity"] for one in read_stream(redis, keys.evidence)] == [*"ababaa"]
    assert post(api, lines(ONE), origin="https://other.example").status_code == 403


def test_pipelined_posts_are_answered_in_order(api, redis, keys):
    post(api, lines(ONE))
    head = "POST /v1/reports HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{}\r\n{}"
    bodies = [(lines(ONE), ""), ("{}", ""), (lines(TWO), ""), (lines(ONE), "Connection: close\r\n")]
    with socket.create_connection(("127.0.0.1", api.base_url.port), 30) as connection:
        connection.sendall("".join(head.format(len(a), b, a) for a, b in bodies).encode())
        with connection.makefile() as answers:
            assert re.findall(r"HTTP/1.1 (\d+)", answers.read()) == ["202", "422", "202", "202"]
    assert [one["entity"] for one in read_stream(redis, keys.evidence)] == [*"aaba"]
