"""Reading one entity, the sources, the rejects and the description."""

import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
from jsonschema import Draft202012Validator

from tests.http.helpers import fuse, report, split
from tests.support import VEHICLE, send, wait_for, write_config
from workers.client.reader import Reader
from workers.history import timeline
from workers.http import listing
from workers.http.server import HttpServer
from workers.local.server import run_server

NAMES = ["a/b", "a/explain", "/", " x ", "50%2F", "a+b?c#d", "Küche 🚗", "\n\0", '"\\', ".."]


def test_any_name_can_be_fetched(serve, config_file):
    config = config_file(shards=3)
    fuse(config, map(report, NAMES))
    api = serve(config)
    for name in NAMES:
        assert api.get("/v1/entities/-", params={"entity": name}).json()["entity"] == name
    for name in NAMES[:-1]:
        path = f"/v1/entities/{quote(name, safe='')}"
        assert api.get(path).json()["entity"] == name
        assert api.get(f"{path}/explain").json()["result"]["entity"] == name
        assert [one["entity"] for one in api.get(f"{path}/history").json()["results"]] == [name]
    assert api.get("/v1/entities/a/b").json()["decision"] == "car"
    assert [row["entity"] for row in api.get("/v1/entities").json()["entities"]] == sorted(NAMES)


def test_an_entity_is_explained_and_its_service_described(api, config, redis, namespace):
    send(redis, namespace, b"\xff<b>")
    fuse(config, split("t", 0.8))
    explanation = api.get("/v1/entities/t/explain").json()
    assert explanation["result"]["suspect"] == "camera"
    without = {part["source"]: part["decision_without"] for part in explanation["parts"]}
    assert without == {"radar": "bus", "camera": "car"}
    assert [one["source"] for one in api.get("/v1/sources").json()["sources"]] == [
        "camera",
        "radar",
    ]
    (rejected,) = api.get("/v1/rejected").json()["rejected"]
    assert (rejected["reason"], rejected["data"]) == ("bad_json", "\ufffd<b>")
    assert api.get("/v1/rejected?reason=future").json()["rejected"] == []
    status = api.get("/v1/status").json()
    assert status["frames"][0]["hypotheses"] == ["car", "truck", "bus"]
    assert (status["shards"][0]["consumed"], status["shards"][0]["entities"]) == (3, {"vehicle": 1})


def test_history_is_newest_first_and_has_changes_when_results_are_off(serve, config_file):
    quiet = VEHICLE.replace("vehicle", "quiet") + 'results = "off"\n'
    config = config_file(VEHICLE + quiet)
    story = [report(car=0.6), report(car=0.7), report("other", "track-7"), report(bus=0.9)]
    fuse(config, [one | {"frame": frame} for frame in ("vehicle", "quiet") for one in story])
    api = serve(config)

    def beliefs(**parameters):
        results = api.get("/v1/entities/track-7/history", params=parameters).json()["results"]
        return [max(result["belief"].values()) for result in results]

    assert beliefs(frame="vehicle") == [0.9, 0.7, 0.6]
    assert beliefs(frame="vehicle", limit=2) == [0.9, 0.7]
    assert beliefs(frame="quiet") == [0.9, 0.6]
    assert beliefs(frame="quiet", since=9e9) == []

    path, vehicle = "/v1/entities/track-7", {"frame": "vehicle"}
    first = api.get(f"{path}/history", params=vehicle | {"limit": 2}).json()
    [oldest] = api.get(f"{path}/history", params=vehicle | {"after": first["next"]}).json()[
        "results"
    ]
    then = api.get(f"{path}/explain", params=vehicle | {"at": oldest["cause"]}).json()
    assert (then["result"], then["exact"]) == (oldest, True)
    assert api.get(f"{path}/explain", params=vehicle | {"at": "1h"}).status_code == 404
    truth = vehicle | {"entity": "track-7", "hypothesis": "bus", "since": 5, "until": 9}
    posted = api.post("/v1/truth", json=truth)
    assert (posted.status_code, posted.json()) == (201, truth)
    assert "snice" in api.post("/v1/truth", json=truth | {"snice": 1}).json()["detail"]


def test_a_wrong_request_names_its_fault(api):
    for path, status, words in [
        ("entities/nobody", 404, '"nobody"'),
        ("entities/" + "x" * 300, 400, "1 to 256 bytes"),
        ("entities/a?frame=vehicel", 400, 'did you mean "vehicle"'),
        ("entities?stauts=ok", 400, 'did you mean "status"'),
        ("entities?status=ok&status=conflict", 400, "twice"),
        ("entities?status=fine", 400, "use conflict, contested, ok, unknown"),
        ("entities?decision=cra", 400, 'did you mean "car"'),
        ("entities?decision=car|bus", 400, "not one hypothesis"),
        ("entities?limit=0", 400, ">= 1"),
        ("entities?after=é", 400, "the `next` of a page"),
        ("entities/a/history?since=nan", 400, "since"),
        ("changes?after=yesterday", 400, "not a position"),
        ("changes?frame=boat", 400, "boat"),
        ("reports", 405, "/openapi.json"),
    ]:
        answer = api.get(f"/v1/{path}")
        assert answer.status_code == status and words in answer.json()["detail"], path


def test_without_a_config_it_follows_the_workers(tmp_path):
    with run_server(tmp_path, aof=False) as server, HttpServer(server.url, None).in_thread() as url:
        assert httpx.get(f"{url}/v1/entities", trust_env=False).json()["reason"] == "no_frames"
        fuse(write_config(tmp_path / "own.toml", url=server.url), [report()])
        wait_for(lambda: httpx.get(f"{url}/v1/entities", trust_env=False).json().get("matches"), 10)


def test_gets_that_wait_for_kernels_hold_up_nothing_else(api, monkeypatch):
    loading, loaded = threading.Event(), threading.Event()
    monkeypatch.setattr(Reader, "get", lambda *_: loading.set() or (loaded.wait() and None))
    with ThreadPoolExecutor(12) as callers:
        gets = [callers.submit(api.get, "/v1/entities/a") for _ in range(12)]
        try:
            assert loading.wait(30)
            assert api.post("/v1/reports", json=report(), timeout=30).status_code == 202
            assert api.get("/v1/entities", timeout=30).status_code == 200
        finally:
            loaded.set()
    assert {get.result().status_code for get in gets} == {404}


def test_the_description_has_exactly_the_routes_that_are_served(api):
    description = api.get("/openapi.json").json()
    described = {(path, *operations) for path, operations in description["paths"].items()}
    assert described == {
        (route.path_format, method.lower())
        for route in api.server.config.app.routes
        for method in route.methods - {"HEAD"}
        if not route.path.startswith(("/static/", "/openapi.json")) and route.path != "/"
    }
    for schema in description["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
    listing = description["paths"]["/v1/entities"]["get"]["parameters"]
    assert {"frame", "status", "decision", "after", "limit"} <= {one["name"] for one in listing}


def test_a_timeline_of_many_changes_keeps_its_ends_and_its_conflict(api, config, monkeypatch):
    monkeypatch.setattr(timeline, "NEWEST_CHANGES", 3)
    monkeypatch.setattr(timeline, "SLICES", 2)
    flips = [report(**{name: 0.9}) for name in ["car", "bus"] * 10]
    clash = [report(source="camera", car=1), report(source="camera") | {"mass": {}}]
    fuse(config, [*flips, *clash, *flips, report(truck=0.9)])
    api.post("/v1/truth", json={"entity": "track-7", "hypothesis": "bus", "since": 5})
    api.post("/v1/truth", json={"entity": "track-7", "hypothesis": "car", "since": 1, "until": 7})

    whole = api.get("/v1/entities/track-7/timeline").json()
    changes = whole["changes"]
    assert (whole["count"], whole["notes"], len(changes) <= 9) == (43, [], True)
    assert (changes[0]["decision"], changes[-1]["decision"]) == ("car", "truck")
    assert any(change["status"] != "ok" for change in changes)
    assert [(one["since"], one["until"]) for one in whole["truths"]] == [(1, 7), (7, None)]
    later = api.get("/v1/entities/track-7/timeline?since=now").json()
    assert (later["changes"], later["count"]) == (changes[-1:], 0)


def test_a_timeline_has_the_changes_stream_when_history_is_off(serve, config_file):
    config = config_file(VEHICLE + '[history]\nkeep = "off"')
    fuse(config, [report(car=0.9), report(car=0.8), report(bus=0.9)])
    answer = serve(config).get("/v1/entities/track-7/timeline").json()
    assert [change["decision"] for change in answer["changes"]] == ["car", "bus"]
    assert '"off"' in answer["notes"][0]


def test_the_entities_that_a_source_opposes_come_in_pages(api, config, monkeypatch):
    monkeypatch.setattr(listing, "_SEARCHED_AT_ONCE", 2)
    tie = [report("tie", "radar", car=0.9), report("tie", "camera", bus=0.9)]
    others = [report("others", "radar", car=0.95), report("others", "lidar", bus=0.9)]
    fuse(config, [*tie, *others, *split("a", 0.9), *split("b", 0.85), report("calm", "camera")])

    def opposed(source):
        found, after = [], ""
        while after is not None:
            page = api.get("/v1/opposed", params={"source": source, "after": after}).json()
            found += [row["entity"] for row in page["entities"]]
            after = page["next"]
        return found

    assert (opposed("camera"), opposed("radar")) == (["tie", "a", "b"], ["tie"])
