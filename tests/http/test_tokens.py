"""Scoped tokens."""

import json
import tomllib
from itertools import islice

import pytest
import tomli_w

from tests.http.helpers import TOKEN, events, fuse, report
from tests.support import VEHICLE, cli, drain, read_stream, wait_for
from workers import Client
from workers.config import ConfigFile
from workers.token_settings import digest_of

FRAMES = VEHICLE + '[frames.vehicle.sources."*"]\nmodel = "label"\n'
FRAMES += VEHICLE.replace("vehicle", "hush-frame") + VEHICLE.replace("vehicle", "lane")
ALL = ["publish", "read", "operate"]
TABLES = {scope: {"scopes": [scope]} for scope in ALL} | {
    "sources": {"scopes": ALL, "sources": ["cam-*", "7"]},
    "frames": {"scopes": ALL, "frames": ["vehicle"]},
    "two": {"scopes": ALL, "frames": ["vehicle", "lane"]},
    "cameras": {"scopes": ["publish"], "sources": ["cam-*", "7"], "frames": ["vehicle"]},
}
READS = ["entities", "entities/a", "entities/a/explain", "entities/a/history", "status"]
READS += [
    "changes",
    "results",
    "sources",
    "health",
    "health/events",
    "entities/a/timeline",
]
LET_IN = {f"/v1/{path}": {"read", "sources", "frames", "two"} for path in READS} | {
    "/v1/reports": {"publish", "sources", "frames", "two", "cameras"},
    "/v1/mute": {"operate", "sources", "frames", "two"},
    "/v1/unmute": {"operate", "sources", "frames", "two"},
    "/v1/truth": {"operate", "frames", "two"},
    "/v1/opposed": {"read", "sources", "frames", "two"},
    "/v1/rejected": {"read"},
    "/v1/token": set(TABLES),
}


def with_tokens(tables):
    tokens = [{"name": name, "sha256": digest_of(name)} | table for name, table in tables.items()]
    return FRAMES + tomli_w.dumps({"http": {"tokens": tokens}})


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture
def config(config_file):
    return config_file(with_tokens(TABLES))


def test_each_route_lets_in_exactly_the_tokens_that_have_its_scope(serve, config):
    api = serve(config, token=TOKEN)
    let_in = {}
    for route in api.server.config.app.routes:
        path = route.path.replace("{entity:path}", "a")
        if not path.startswith("/v1"):
            assert path in ("/", "/healthz", "/readyz", "/openapi.json") or "/static/" in path
            continue
        # A request that is let in ends at its unknown parameter.
        statuses = {
            token: api.request(min(route.methods), f"{path}?x=1", headers=bearer(token)).status_code
            for token in [*TABLES, TOKEN, digest_of("read")]
        }
        assert (statuses.pop(TOKEN), statuses.pop(digest_of("read"))) == (400, 401)
        assert set(statuses.values()) <= {400, 403}
        let_in[path] = {token for token, status in statuses.items() if status == 400}
    assert let_in == LET_IN
    described = api.get("/openapi.json").json()["paths"]
    assert described["/v1/truth"]["post"]["security"][0] == {"token": ["operate"]}


def test_a_producer_speaks_only_for_its_own_sources_and_frames(api, redis, keys, monkeypatch):
    monkeypatch.setattr("workers.http.ingest.BACKLOG_SECONDS", 60)  # small posts then skip the app

    def post(*reports):
        lines = (one if isinstance(one, str) else json.dumps(one) for one in reports)
        return api.post("/v1/reports", content="\n".join(lines), headers=bearer("cameras"))

    others = [
        report(source="radar"),
        report(source="Cam-1"),
        report(source="my-cam-1"),
        report(source=77),
        report(source="radar", cra=5),
        report(source="radar") | {"mass": {}},
        report(source="cam-1") | {"frame": "hush-frame"},
        report(source="cam-1") | {"frame": "no-such-frame"},
        {"entity": "a", "source": "radar", "value": None},
        {"entity": "a", "values": {"cam-1": "car", "radar": "car"}},
        {"entity": "a", "values": {"radar": None}},
        {"entity": "a", "source": "cam-1", "values": {"radar": "car"}},
        '{"entity": "a", "source": "cam-1", "source": "radar", "value": "car"}',
    ]
    refused = post(*others)
    assert (refused.status_code, len(refused.json()["refused"])) == (403, len(others))
    assert {post(one).status_code for one in others} == {403}
    assert api.post("/v1/reports", json=report(), headers=bearer("read")).status_code == 403
    assert api.post("/v1/reports", json=report()).status_code == 401
    assert post({"mute": {"source": "radar"}}).status_code == 422
    assert not redis.exists(keys.evidence)

    own = [report(source=7), {"entity": "a", "values": {"cam-1": "car", "cam-2": "boat"}}]
    mixed = post(others[0], own[0], "{", report(source="cam-1", cra=0.5), own[1])
    assert (mixed.status_code, mixed.json()["accepted"]) == (207, 2)
    assert [(one["index"], one["reason"]) for one in mixed.json()["refused"]] == [
        (0, "forbidden"),
        (2, "bad_json"),
        (3, "unknown_hypothesis"),
        (4, "unmapped_value"),
    ]
    assert [one["frame"] for one in read_stream(redis, keys.evidence)] == ["vehicle"] * 2
    assert post(own[0]).json() == {"accepted": 1, "refused": []}


def test_a_token_with_sources_neither_sees_nor_mutes_the_others(api, config):
    fuse(config, [report("a", source) | {"frame": "vehicle"} for source in ("hush-1", "cam-1")])
    api.headers.update(bearer("sources"))
    with Client(config=config) as client:
        client.mute("hush-1", frame="vehicle")
    for action in ("mute", "unmute"):
        for source in ("hush-1", "*"):
            assert api.post(f"/v1/{action}?frame=vehicle&source={source}").status_code == 403
    assert api.post("/v1/mute?frame=vehicle&source=cam-1").status_code == 202
    drain(config)
    for path in ("sources?", "health?", "entities/a/explain?frame=vehicle"):
        seen = api.get(f"/v1/{path}").text
        assert "cam-1" in seen and "hush-1" not in seen
        assert "hush-1" in api.get(f"/v1/{path}", headers=bearer("read")).text
    cause = api.get("/v1/entities/a/history?frame=vehicle").json()["results"][0]
    past = api.get(
        "/v1/entities/a/explain", params={"frame": "vehicle", "at": cause["time"]}
    ).json()
    assert ([part["source"] for part in past["parts"]], past["config"]) == (["cam-1"], {})
    with api.stream("GET", "/v1/health/events?after=start") as response:
        assert json.loads(next(events(response))["data"])["source"] == "cam-1"


def test_a_token_with_frames_learns_nothing_of_the_others(api, config):
    fuse(config, [report("a") | {"frame": frame} for frame in ("hush-frame", "vehicle")])
    with Client(config=config) as client:
        client.mute("radar", frame="hush-frame")
    drain(config)
    for path in READS[:5] + READS[7:9]:
        for token, status in [("frames", 200), ("two", 200 if path == "status" else 400)]:
            answer = api.get(f"/v1/{path}", headers=bearer(token))
            assert (answer.status_code, "hush" in answer.text) == (status, False)
    api.headers.update(bearer("frames"))
    for path in set(READS) - {"status"}:
        assert api.get(f"/v1/{path}?frame=hush-frame").status_code == 403
    assert api.post("/v1/unmute?source=radar&frame=hush-frame").status_code == 403
    truth = {"entity": "a", "hypothesis": "car"}
    assert api.post("/v1/truth", json=truth | {"frame": "hush-frame"}).status_code == 403
    assert api.post("/v1/truth", json=truth).json()["frame"] == "vehicle"
    unframed = api.post("/v1/reports", json=report(), headers=bearer("two"))
    assert "lane" in unframed.text and "hush" not in unframed.text
    with api.stream("GET", "/v1/changes", headers={"last-event-id": "start"}) as response:
        [first] = islice(events(response), 1)
    assert json.loads(first["data"])["frame"] == "vehicle"


def test_a_new_token_works_once_its_table_is_added_and_until_it_is_removed(
    serve, config_file, redis, keys, monkeypatch
):
    monkeypatch.setattr("workers.config_watch.POLL_SECONDS", 0.01)
    path = config_file()
    api = serve(path, file=ConfigFile(path))
    assert api.get("/v1/token").json()["scopes"] == ALL
    printed = cli("token", "wall screen", "--scope", "read", "--source", "cam-*").stdout
    token, table = printed.split("\n", 1)
    assert token not in table and tomllib.loads(table)["http"]["tokens"]
    drain(config_file(VEHICLE + table))
    assert digest_of(token).encode() not in redis.hget(keys.meta, "config")
    wait_for(lambda: api.get("/v1/token").status_code == 401, 10)
    expected = {"name": "wall screen", "scopes": ["read"], "frames": None, "sources": ["cam-*"]}
    assert api.get("/v1/health", headers=bearer(token)).status_code == 200
    assert api.get("/v1/token", headers=bearer(token)).json() == expected
    with api.stream("GET", "/v1/changes", headers=bearer(token)) as response:
        config_file()
        wait_for(lambda: api.get("/v1/token", headers=bearer(token)).status_code == 401, 10)
        redis.xadd(keys.changes, {"data": "{}"})
        assert list(events(response)) == []
    assert api.get("/v1/token").status_code == 401


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ({"sha256": "dsf_hush"}, "http.tokens.1.sha256: the value is not the SHA-256 of a token"),
        ({"sha256": digest_of("")}, "is not the SHA-256 of a token"),
        ({"sha256": digest_of("a").upper()}, '"a" and "b" have the same sha256'),
        ({"scopes": ["write"]}, "'publish', 'read' or 'operate'"),
        ({"sources": []}, "http.tokens.1.sources"),
        ({"frames": ["vehicles"]}, 'did you mean "vehicle"?'),
    ],
)
def test_a_wrong_table_is_explained(config_file, table, says):
    tables = {"a": {"scopes": ALL}, "b": {"scopes": ALL} | table}
    done = cli("check", "-c", config_file(with_tokens(tables)))
    assert done.exit_code == 2 and says in done.stderr and "dsf_hush" not in done.stderr


def test_a_token_is_not_made_for_a_misspelt_frame(config):
    done = cli("token", "a", "--frame", "vehicles", "-c", config)
    assert (done.exit_code, done.stdout) == (2, "") and 'did you mean "vehicle"?' in done.stderr
