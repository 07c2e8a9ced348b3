"""A source's saved account grows by fields with defaults, so releases can read each other's."""

import msgspec
import numpy as np
import pytest

from fusion.engine.core import Engine
from fusion.engine.pooling import share_out
from fusion.engine.source_stats import read_account
from fusion.report import Report
from fusion.settings import FrameSettings

COUNTS = np.array([[90.0, 10.0, 100.0], [1.0, 3.0, 4.0]])
FORMAT_1 = ["radar", 12345, 104, 5_000_000, 80, 0.25, 0.7, ["calm", "alarm"], COUNTS.tobytes()]


def test_an_account_of_format_1_opens_whole_and_is_saved_with_its_fields_in_place():
    account = read_account(msgspec.msgpack.encode(FORMAT_1))
    assert (account.counts() == COUNTS).all()
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(account))[: len(FORMAT_1)] == FORMAT_1


def test_the_fields_of_a_later_release_are_ignored():
    account = read_account(msgspec.msgpack.encode(FORMAT_1))
    later = [*msgspec.structs.astuple(account), "later", 1.5]
    assert read_account(msgspec.msgpack.encode(later)) == account


def _accounts(counts):
    """Those of three sources, each in the slot that it hashes to, as format 1 has them."""
    engine = _engine(["calm", "alarm"])
    _probability(engine, dict.fromkeys("abc", "calm"))
    return {
        slot: msgspec.msgpack.encode([name, digest, *FORMAT_1[2:-1], counts.tobytes()])
        for slot, data in engine.source_stats.changes().items()
        for name, digest, *_ in [msgspec.msgpack.decode(data)]
    }


def _engine(hypotheses, saved=None):
    sources = {"*": {"model": "label"}}
    settings = FrameSettings(hypotheses=hypotheses, ttl="never", learn=True, sources=sources)
    engine = Engine("f", settings)
    engine.source_stats.restore(saved or {})
    return engine


def _probability(engine, values):
    step = engine.step(engine.read([Report(entity="it", values=values)]), {}, np.array([0]), b"1\n")
    return engine.result("it", step.states["it"], 0).probability


def test_the_prior_is_read_from_format_1_and_follows_a_reshard_and_a_reordering():
    saved, tie = _accounts(COUNTS), {"a": "calm", "b": "alarm"}
    probability = _probability(_engine(["calm", "alarm"], saved), tie)
    assert probability["calm"] > 0.9
    assert _probability(_engine(["alarm", "calm"], saved), tie) == pytest.approx(probability)
    for table in share_out([saved, saved], 3):
        assert _probability(_engine(["calm", "alarm"], table), tie) == pytest.approx(probability)
