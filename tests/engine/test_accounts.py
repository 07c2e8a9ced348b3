"""A source's saved account grows by fields with defaults, so releases can read each other's."""

import msgspec
import numpy as np

from fusion.engine.source_stats import read_account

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
