"""What workers rejected, and what was refused before it reached them."""

import json

import pytest

from fusion.errors import InputError
from tests.http.helpers import report
from tests.support import VEHICLE, cli, drain, send, wait_for, worker_thread
from workers import Client
from workers.daemon.metrics import Collector
from workers.storage.refusals import MAX_WAITING, SAMPLE_SIZE, SAMPLES_KEPT

TWO_FRAMES = VEHICLE + VEHICLE.replace("vehicle", "gate")


def listed(api, **parameters):
    return api.get("/v1/rejected", params=parameters).json()


def test_every_door_counts_what_it_refuses_and_redrive_leaves_it(api, config, tmp_path):
    api.post("/v1/reports", json=[report(cra=0.5), report(), report(cra=0.5)])
    api.post("/v1/reports", content=b"[{")
    table = tmp_path / "reports.csv"
    table.write_text("entity,source,value\na,scale,1\nb,scale,1,2,3\n")
    assert "refused 2" in cli("publish", table, "--config", config).stdout
    with Client(config=config) as client:
        with pytest.raises(InputError):
            client.publish(entity="e", source="s", value=object())
        counts = {"unknown_hypothesis": 2, "bad_json": 2, "no_model": 1, "bad_row": 1}
        before = listed(api)
        assert (before["refused_counts"], before["rejected"]) == (counts, [])
        oldest = before["refused"][-1]
        assert (oldest["count"], json.loads(oldest["data"])) == (2, report(cra=0.5))

        with worker_thread(config) as worker:

            def metric():
                family = next(f for f in Collector(worker).collect() if "refused" in f.name)
                return {one.labels["reason"]: one.value for one in family.samples if one.value}

            assert wait_for(metric) and wait_for(lambda: metric() == counts)
        assert client.redrive() == 0
    assert listed(api) == before


def test_a_flood_is_counted_in_bounded_room_and_hides_no_other_reason(api, config, redis, keys):
    with Client(config=config) as client:
        client.publish_many([b"x" * 100_000])
        for batch in range(30):
            client.publish_many(report(**{f"typo-{batch}-{n}": 0.5}) for n in range(20))
        hostile = {"frame": "made up", "reason": "made up", "count": 10**30}
        for data in (json.dumps(hostile), "nonsense"):
            redis.xadd(keys.refused, {"data": data})
        drain(config)
        answer = listed(api)
        assert answer["refused_counts"] == {
            "bad_json": 1,
            "unknown_hypothesis": 600,
            "invalid": 1 << 20,
        }
        assert len(answer["refused"]) == SAMPLES_KEPT + 1
        assert (answer["refused"][-1]["data"], redis.xlen(keys.refused)) == ("x" * SAMPLE_SIZE, 0)

        client.count_refusals((str(number), "", b"") for number in range(MAX_WAITING + 500))
        assert redis.xlen(keys.refused) < MAX_WAITING + 200


def test_rejects_are_listed_by_frame_in_pages_through_a_redrive(serve, config_file, redis, keys):
    config = config_file(TWO_FRAMES, rejected_retention=8)
    api = serve(config)

    def reject(frame, entities, **mass):
        send(redis, keys.namespace, *(report(e, **mass) | {"frame": frame} for e in entities))
        drain(config)

    def entities(**parameters):
        rejected = listed(api, **parameters)["rejected"]
        return "".join(json.loads(one["data"])["entity"] for one in rejected)

    reject("gate", "abc", cra=0.5)
    reject("vehicle", "de", car=0.9, bus=0.9)
    reject("gaet", "f")
    assert (entities(), entities(frame="gate")) == ("fedcba", "fcba")
    assert entities(frame="gate", reason="unknown_hypothesis", offset=1, limit=1) == "b"
    assert listed(api, frame="vehicle")["rejected_counts"] == {"bad_sum": 2, "unknown_frame": 1}
    with Client(config=config) as client:
        assert client.redrive("bad_sum") == 2
    assert entities() == "fcba"
    reject("gate", "ghi", cra=0.5)
    assert entities() == "ihgedfcb"
