"""Reports with `values`, from a producer to the streams."""

import json
import time

import numpy as np
import pytest

from fusion import InputError
from tests.support import VEHICLE, cli, drain, read_stream, send
from tests.worker.helpers import every_shard
from workers import Client
from workers.config import load_config

VOTES = VEHICLE + '[frames.vehicle.sources."cam*"]\nmodel = "label"\nkeep = "all"\n'
WITH_GATE = VOTES + '[frames.vehicle.sources.gate]\nmodel = "label"\n'


def counts(path):
    with Client(config=path) as client:
        return {source.source: source.reports for source in client.sources()}


def test_publish_warns_of_an_unusable_reading_and_raises_if_none_is_usable(
    open_client, config_file, redis, keys, caplog
):
    path = config_file(VOTES)
    client = open_client(config=path)
    client.publish(entity="t", values={"cam1": ["car", np.float32(0.5)], "cam2": "boat"})
    assert 'values["cam2"]: "boat" is not among' in caplog.text
    with pytest.raises(InputError, match=r'"cam1".*"gate"'):
        client.publish(entity="t", values={"cam1": "boat", "gate": "car"})
    drain(path)
    assert [result["belief"]["car"] for result in read_stream(redis, keys.results)] == [0.5]
    assert [reject.reason for reject in client.rejected()] == ["unmapped_value"]


def test_a_receipt_names_the_readings_that_will_not_count(config_file):
    path = config_file(WITH_GATE + 'ttl = "10s"\n')
    masses = [{"entity": "t", "source": "radar", "mass": {"car": 0.5}}] * 40
    late = {"entity": "t", "time": time.time() - 60, "values": {"cam": "car", "gate": "car"}}
    with Client(config=path) as client:
        receipt = client.publish_many([late | {"time": 1}, late, *masses])
        assert receipt.accepted == 41
        assert [(one.index, one.reason, one.sources) for one in receipt.refused] == [
            (0, "expired", ()),
            (1, "expired", ("gate",)),
        ]
        [both] = client.publish_many([*masses, masses[0] | {"values": {"cam": "car"}}]).refused
        assert (both.index, both.reason) == (40, "bad_evidence")


def test_a_redrive_counts_the_rejected_reading_alone_on_any_shard(config_file, redis, namespace):
    path = config_file(VOTES, shards=3)
    values = {"cam1": "car", "gate": "bus", "cam2": "car"}
    send(redis, namespace, *({"entity": number, "values": values} for number in range(12)))
    drain(path)
    shards = every_shard(load_config(path))
    assert [one["sources"] for keys in shards for one in read_stream(redis, keys.results)] == [
        2
    ] * 12

    config_file(WITH_GATE, shards=3)
    assert cli("rejected", "-c", path, "--redrive").stdout == "sent 12 reports again\n"
    drain(path)
    assert counts(path) == dict.fromkeys(values, 12)


def test_publishing_a_table_again_counts_only_the_cell_that_was_fixed(config_file, redis, keys):
    path = config_file(VOTES)
    table = f"time,entity,cam1,cam2\n{int(time.time())},t,car,cra\n"
    first = cli("publish", "-c", path, input=table)
    assert (first.exit_code, first.stdout) == (1, "published 1 report, refused 1 reading\n")
    assert first.stderr.startswith('line 2: unmapped_value: values["cam2"]: "cra"')
    assert cli("publish", "-c", path, input=table.replace("cra", "car")).exit_code == 0
    drain(path)
    assert counts(path) == {"cam1": 1, "cam2": 1}


def test_a_replayed_row_gives_no_half_way_decision(config_file):
    table = "time,cam1,cam2,cam3\n1,bus,car,car\n2,bus,car,?\n"
    path = config_file(VOTES)
    results = map(json.loads, cli("replay", "-", "-c", path, input=table).stdout.splitlines())
    assert [(one["cause"], one["decision"]) for one in results] == [(2, "car"), (3, "car")]


@pytest.mark.parametrize(
    "flags",
    [
        ["cam1=car, cam2=null"],
        ["cam1=car", "--values", "cam2=null"],
        ['{"cam1":"car","cam2":null}'],
    ],
)
def test_publish_from_flags(config_file, redis, keys, flags):
    assert not cli("publish", "-c", config_file(VOTES), "--entity", "t", "--values", *flags).stderr
    [stored] = read_stream(redis, keys.evidence)
    assert stored["values"] == {"cam1": "car", "cam2": None}
