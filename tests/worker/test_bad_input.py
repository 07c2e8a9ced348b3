"""Bad input lands in the rejected stream with its reason, and the rest of its batch goes on."""

import json
import random
import re

from fusion.errors import InputError
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, Entry, traffic
from tests.support import drain, read_stream, send
from tests.worker.helpers import VEHICLE, assert_as_expected, load, rejects, report
from workers import wire

BAD = [
    # (entry, what its detail must mention)
    (b"", "JSON"),
    (b"car", "JSON"),
    (b"\xff\xfe{}", "JSON"),
    (b'{"entity":"e","source":"s","mass":{"car":0.5}', "JSON"),
    (b'{"entity":"e","source":"s","mass":{"car":0.5}} x', "JSON"),
    (b'{"entity":"e","source":"s","mass":{"car":NaN}}', ""),
    (b'{"entity":"e","source":"s","mass":{"car":1e999}}', "mass"),
    (b'{"entity":"\xff","source":"s","mass":{"car":0.5}}', ""),
    (b'{"entity":"\\ud800","source":"s","mass":{"car":0.5}}', ""),
    (b"[]", "object"),
    (b"[" * 100_000, ""),
    (b'{"entity":"e","source":"s","value":' + b"[" * 5000 + b"]" * 5000 + b"}", ""),
    (report(note="x" * wire.MAX_ENTRY_BYTES), "bytes"),
    ({"source": "s", "mass": {"car": 1}}, "entity"),
    ({"entity": "e", "mass": {"car": 1}}, "source"),
    ({"entity": "e", "source": "s"}, "mass"),
    (report(frame="weather"), "weather"),
    (report(entity=""), "entity"),
    (report(entity=1.5), "entity"),
    (report(entity=True), "entity"),
    (report(entity="é" * 129), "256"),
    (report(source=["radar"]), "source"),
    (report(id={}), "id"),
    (report(time="noon"), "noon"),
    (report(time="2027-01-02T09:30:00"), "offset"),
    (report(time=-5), "time"),
    (report(time=1e30), "time"),
    (report(time=9_000_000_000), "clock"),
    (report(time=1), "clock"),
    (report(mass="car"), "mass"),
    (report(mass={"cra": 0.5}), 'did you mean "car"'),
    (report(mass={"car|": 0.5}), "mass"),
    (report(mass={"": 0.5}), "empty set"),
    (report(mass={"car": -0.1}), "-0.1"),
    (report(mass={"car": "0.5"}), "mass"),
    (report(mass={"car": None}), "mass"),
    (report(mass={"car": True}), "mass"),
    (report(mass={"car": 0.8, "bus": 0.3}), "1.1"),
    (report(mass={"car": 0.5, "*": 0.4}), "0.9"),
    (report(value="on"), "value"),
    ({"entity": "e", "source": "s", "value": "on"}, "model"),
]


def test_each_bad_entry_is_rejected_and_its_neighbours_are_not(configure, redis, namespace, keys):
    entries = [bad if isinstance(bad, bytes) else json.dumps(bad).encode() for bad, _ in BAD]
    ids = send(redis, namespace, *(each for bad in entries for each in (bad, report("good"))))
    drain(configure())

    assert [result["cause"] for result in read_stream(redis, keys.results)] == ids[1::2]
    assert redis.hlen(keys.states("vehicle")) == 1
    rejected = rejects(redis, keys)
    assert [reject["id"] for reject in rejected] == ids[::2]
    for reject, data, (_, mention) in zip(rejected, entries, BAD, strict=True):
        assert reject["data"] == data, reject["detail"]
        assert re.fullmatch("[a-z_]+", reject["reason"]) and reject["reason"] != "poison"
        assert mention in reject["detail"], data
        assert reject["detail"].isprintable() and len(reject["detail"]) < 500


def test_an_entry_needs_a_data_field_and_may_have_others(configure, redis, keys):
    without = redis.xadd(keys.evidence, {"entity": "e", "source": "s"})
    among = redis.xadd(keys.evidence, {"trace": "1", "data": json.dumps(report()), "z": ""})
    drain(configure())
    [reject] = rejects(redis, keys)
    assert reject["id"] == without.decode() and "data" in reject["detail"]
    assert [result["cause"] for result in read_stream(redis, keys.results)] == [among.decode()]


PIECES = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\n|*.-+eE019\x00\x7f\xc3\xff'),
    *(b"null", b"true", b"1e400", b"1e-400", b"-0", b"0" * 30, b"9" * 30, b'""', b"{}"),
    *(b"\\u0065", b"\\ud83d\\ude8c", b"\\ud83d", b"\\/", b'"value":1,', b'"x":[{"a":"\\""}],'),
]


def mutate(rng, data):
    """A report with a few bytes changed, which is often still a report."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randint(0, len(data))
        piece = rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(2)])
        data = data[:at] + piece + data[at + rng.choice([0, 0, 1, 3]) :]
    return data


def random_json(rng, depth=0):
    if depth < 3 and rng.random() < 0.4:
        values = [random_json(rng, depth + 1) for _ in range(rng.randint(0, 2))]
        return rng.choice([values, {rng.choice(["car", "*", "", "é"]): each for each in values}])
    scalars = [None, True, 0, -1, 1, 0.5, 1e-320, 1e308, 2**64, 1_700_000_000, "", "car", "\0"]
    return rng.choice(scalars)


def scramble(rng, data):
    """A valid report with any JSON at all in one field."""
    field = rng.choice(["frame", "entity", "source", "time", "id", "mass", "value", "values", "x"])
    return json.dumps(report(frame="vehicle") | {field: random_json(rng)}).encode()


def fuzzed(seed, count):
    rng = random.Random(seed)
    ways = [mutate, mutate, mutate, scramble, lambda rng, data: rng.randbytes(rng.randrange(40))]
    return [
        Entry(entry.id, entry.arrival_us, rng.choice(ways)(rng, entry.data))
        for entry in traffic(seed, count)
    ]


def test_fuzzed_entries_are_read_as_the_oracle_reads_them(configure, redis, keys):
    entries = fuzzed(seed=5, count=4000)
    expected = fold(FRAMES, entries)
    assert expected.outcomes["applied"] > 300
    load(redis, keys, entries)
    drain(configure(FRAMES))
    assert_as_expected(redis, keys, expected)
    assert "poison" not in {reject["reason"] for reject in rejects(redis, keys)}


def test_the_client_side_check_agrees_with_the_worker(configure, redis, keys):
    """Only a worker knows the arrival time, so frames that never judge it are used."""
    timeless = {"ttl": "never", "max_skew": "never"}
    config = configure({"vehicle": VEHICLE["vehicle"] | timeless})
    entries, refused = fuzzed(seed=6, count=3000), {}
    checker = wire.Checker(config.frames)
    for entry in entries:
        try:
            for error in checker.check(wire.decode(entry.data))[:1]:
                raise error
        except InputError as error:
            refused[entry.id] = error.reason
    load(redis, keys, entries)
    drain(config)
    assert {reject["id"]: reject["reason"] for reject in rejects(redis, keys)[::-1]} == refused
