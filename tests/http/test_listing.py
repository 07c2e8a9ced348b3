"""Lists of entities: the table against a plain sort, and the index against Redis."""

import random
import threading

import pytest

from fusion.limits import STATUSES
from tests.http.helpers import fuse, report, split
from tests.support import VEHICLE, wait_for
from workers.config import load_config
from workers.http import index
from workers.http.entity_table import EntityTable
from workers.http.lookups import IndexFields, Summary
from workers.http.paging import Filter
from workers.http.server import HttpServer

DECISIONS = ["car", "bus", None]


def test_the_table_pages_like_a_plain_sort():
    choose = random.Random(6)

    def name():
        return "".join(choose.choices("aAb\0/éÉ🚗", k=choose.randint(1, 3)))

    def row(entity):
        measure = choose.choice([0, 0.2, 1])
        return Summary(entity, 0, choose.choice(STATUSES), choose.choice(DECISIONS), measure)

    for size in (0, 60):
        model = {entity: row(entity) for entity in (name() for _ in range(size))}
        table = EntityTable(
            [{}, *[{name.encode(): IndexFields(*row[2:5]) for name, row in model.items()}] * 2]
        )
        for _ in range(150):
            touched = [name() for _ in range(4)] + choose.sample(list(model), len(model) // 12)
            fresh = {entity: choose.choice([row(entity), row(entity), None]) for entity in touched}
            table.update(fresh)
            model = {entity: held for entity, held in (model | fresh).items() if held}

            status, by_rank = choose.choice([None, None, *STATUSES]), choose.random() < 0.5
            decisions = tuple(choose.sample(DECISIONS, choose.randint(0, 1)))
            search = name()[: choose.randint(0, 2)]
            expected = [
                held
                for _, held in sorted(model.items())
                if status in (None, held.status)
                and decisions in ((), (held.decision,))
                and search.casefold() in held.entity.casefold()
            ]
            if by_rank:
                expected.sort(key=lambda held: (-STATUSES.index(held.status), -held.measure))
            wanted, cursors = Filter(status, decisions, search), []
            while True:
                page = table.select(wanted, by_rank, cursors[-1] if cursors else None, 5)
                assert (page.offset, page.matches) == (len(cursors), len(expected))
                assert page.previous == (cursors[-6] if len(cursors) > 5 else None)
                assert sum(page.counts[one] for one in STATUSES if status in (None, one)) == len(
                    expected
                )
                cursors += page.cursors
                if not page.has_more:
                    break
            assert [cursor.entity for cursor in cursors] == [held.entity for held in expected]
            statuses = [held.status for held in model.values()]
            assert table.counts() == {status: statuses.count(status) for status in STATUSES}


@pytest.fixture
def large(monkeypatch):
    """Treat a frame as one whose sweep is so slow that none is due again."""
    monkeypatch.setattr(index, "QUICK_SWEEP_SECONDS", 0)
    monkeypatch.setattr(index, "SWEEP_SHARE", 1e-9)
    monkeypatch.setattr(index, "FOLLOW_SECONDS", 60)


def listing(api, **parameters):
    return api.get("/v1/entities", params=parameters).json()


def names(api, **parameters):
    return [row["entity"] for row in listing(api, **parameters)["entities"]]


def test_entities_are_filtered_searched_and_ranked(api, config):
    certain = [report("Veto", "radar", car=1), report("Veto", "camera", bus=1)]
    fuse(config, [*split("mild", 0.3), *split("sharp", 0.9), *certain, report("van", bus=0.7)])
    assert names(api, order="conflict") == ["Veto", "sharp", "mild", "van"]
    assert names(api, status="ok") == ["mild", "van"]
    assert names(api, status="ok", decision=" CAR") == ["mild"]
    assert names(api, undecided=True) == ["Veto"]
    assert names(api, search="v") == ["Veto", "van"]
    page = listing(api, status="ok", limit=1)
    assert (page["matches"], page["counts"]["contested"]) == (2, 1)


def test_a_walk_by_name_meets_each_lasting_entity_once(serve, config_file, large):
    config = config_file(VEHICLE + 'results = "off"', shards=2)
    lasting = [f"e{number:02}" for number in range(0, 40, 2)]
    fuse(config, map(report, lasting))
    api, seen, after = serve(config), [], ""
    for turn in range(100):
        page = listing(api, limit=8, after=after)
        seen += [row["entity"] for row in page["entities"]]
        if not (after := page["next"]):
            break
        fuse(config, [report(f"a{turn}"), report(f"z{turn}"), *split(seen[-1], 0.9)])
    assert seen == [*lasting, "z0", "z1"]


def test_changes_and_deletions_show_without_a_sweep(serve, config_file, large, redis, keys):
    config = config_file(VEHICLE + 'results = "off"\nsources.brief.ttl = 0.5')
    fuse(config, map(report, ["kept", "forgotten", "withdrawn"]))
    api = serve(config)
    assert names(api, status="ok") == ["forgotten", "kept", "withdrawn"]

    redis.hdel(keys.states("vehicle"), "forgotten")
    fuse(config, [*split("new", 0.9), report("withdrawn") | {"mass": {}}, report("gone", "brief")])
    wait_for(lambda: fuse(config, []) or not redis.hexists(keys.states("vehicle"), "gone"), 30)
    page = listing(api, order="conflict")
    assert [row["entity"] for row in page["entities"]] == ["new", "kept", "withdrawn"]
    assert page["counts"] == {"unknown": 1, "ok": 1, "contested": 1, "conflict": 0}
    assert (page["matches"], page["behind_seconds"]) == (3, 0)

    fuse(config, [report("vacuous") | {"mass": {"*": 1}}])  # which is no change
    assert names(api, status="unknown") == ["vacuous", "withdrawn"]


@pytest.mark.parametrize("cause", ["trimmed", "too fast"])
def test_missed_changes_are_admitted_and_made_up_for(serve, config_file, large, monkeypatch, cause):
    config = config_file(retention=2 if cause == "trimmed" else 100)
    api = serve(config)
    assert names(api) == []
    if cause == "too fast":
        monkeypatch.setattr(index, "FOLLOW_SECONDS", -1)
    fuse(config, map(report, "abcde"))
    assert listing(api, order="conflict")["behind_seconds"] > 0
    assert names(api) == list("abcde")

    fuse(config, map(report, "fghij"))
    monkeypatch.setattr(index, "SWEEP_SHARE", 1)
    wait_for(lambda: names(api, order="conflict") == list("abcdefghij"), 30)
    assert listing(api, order="conflict")["behind_seconds"] == 0


def test_a_damaged_state_is_not_listed_with_a_decision(serve, config_file, redis, keys):
    config = config_file()
    fuse(config, map(report, ["damaged", "whole"]))
    state = bytearray(redis.hget(keys.states("vehicle"), "damaged"))
    state[6] ^= 1  # its decision
    redis.hset(keys.states("vehicle"), "damaged", bytes(state))
    api = serve(config)
    assert api.get("/v1/entities/damaged").status_code == 500
    rows = listing(api)["entities"]
    assert [(row["status"], row["decision"]) for row in rows] == [("unknown", None), ("ok", "car")]


def test_the_index_is_dropped_when_nobody_looks(api, monkeypatch):
    monkeypatch.setattr(index, "IDLE_SECONDS", 0.3)
    before = set(threading.enumerate())
    listing(api)
    (sweeper,) = [one for one in set(threading.enumerate()) - before if one.name == "index"]
    sweeper.join(30)
    assert not sweeper.is_alive() and api.server.backend.index("vehicle")._view is None


def test_a_server_closes_its_connections_only_once_its_sweep_has_ended(config, monkeypatch):
    def sweep(own):
        own._closing.wait()
        was_closed.append(closed.wait(0.3))

    was_closed, closed = [], threading.Event()
    monkeypatch.setattr(index.Index, "_sweep_in_background", sweep)
    server = HttpServer(None, load_config(config))
    close = server.backend.blocking.close
    server.backend.blocking.close = lambda: closed.set() or close()
    with server.in_thread():
        server.backend.index("vehicle").conflicted(None, 1)
    assert was_closed == [False]
