"""What one shard's loop has committed, as counts in one record that processes can share."""

import time
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from fusion.engine.counts import COUNTS
from fusion.limits import MAX_NAME_BYTES
from workers.config import Config
from workers.wire import REASONS, REFUSAL_REASONS

MAX_NAMED_UNHEALTHY = 500
"""Series of the metric `unhealthy` that name their source. The rest count under "other"."""
_UNHEALTHY_BYTES = MAX_NAMED_UNHEALTHY * (MAX_NAME_BYTES + 300) + 256 * 7 * 300
"""Room for those, and for "other" in each state of each frame."""

UnhealthyCounts = Mapping[tuple[str, str, str], int]
"""By frame, source and state."""
_read_unhealthy = msgspec.msgpack.Decoder(list[tuple[tuple[str, str, str], int]]).decode


def tally_dtype(config: Config) -> np.dtype[Any]:
    return np.dtype(
        [
            ("rejects", "i8", len(REASONS)),
            ("refused", "i8", len(REFUSAL_REASONS)),
            ("unframed", "i8"),  # the rejects that reached no frame
            ("forwarded", "i8"),
            ("lost", "i8"),
            ("history_lost", "i8"),
            ("history_pending", "i8"),
            ("waiting_since", "f8"),  # the `time.monotonic()` of the oldest unfinished work, or 0
            ("unhealthy_size", "i8"),
            ("unhealthy", "u1", _UNHEALTHY_BYTES),  # `UnhealthyCounts`, in MessagePack
            ("frames", COUNTS, (len(config.frames),)),
        ]
    )


def lag_seconds(record: Any) -> float:
    """How long a shard's oldest unfinished work has waited. It rises while the loop is stalled."""
    since = float(record["waiting_since"])
    return max(0.0, time.monotonic() - since) if since else 0.0


def bounded(counts: UnhealthyCounts) -> UnhealthyCounts:
    """The same total under few enough names. Mutes are the first to lose theirs."""
    kept = Counter[tuple[str, str, str]]()
    ranked = sorted(
        counts, key=lambda key: (key[1] == "other", key[2] == "muted", -counts[key], key)
    )
    for rank, (frame, source, state) in enumerate(ranked):
        label = source if rank < MAX_NAMED_UNHEALTHY else "other"
        kept[frame, label, state] += counts[frame, source, state]
    return kept


class Tally:
    """A record of `tally_dtype`, and each frame's part of it as an array of one `COUNTS`."""

    def __init__(self, config: Config, record: Any = None) -> None:
        self.record: Any = np.zeros(1, tally_dtype(config))[0] if record is None else record
        frames = self.record["frames"]
        self.frames = {name: frames[index : index + 1] for index, name in enumerate(config.frames)}

    def set_unhealthy(self, counts: UnhealthyCounts) -> None:
        data = msgspec.msgpack.encode(list(bounded(counts).items()))
        data = zlib.crc32(data).to_bytes(4) + data
        self.record["unhealthy"][: len(data)] = np.frombuffer(data, np.uint8)
        self.record["unhealthy_size"] = len(data)

    def unhealthy(self) -> UnhealthyCounts:
        """Another process may be writing them, so they are read again if their checksum fails."""
        for _ in range(100):
            data = self.record["unhealthy"][: self.record["unhealthy_size"]].tobytes()
            if data[:4] == zlib.crc32(data[4:]).to_bytes(4):
                return dict(_read_unhealthy(data[4:]))
        return {}

    def start_waiting(self, since: float | None = None) -> None:
        """Input waits since a time. If that is not known, the lag goes on rising, or starts now."""
        self.record["waiting_since"] = since or self.record["waiting_since"] or time.monotonic()

    def stop_waiting(self) -> None:
        self.record["waiting_since"] = 0


class Tallies:
    """Each shard's tally, under each config that a worker has followed.

    A tally counts by position in the config's lists of names. So configs with the same names share
    their tallies, and the metrics add up those of the others by name.
    """

    def __init__(self) -> None:
        self._by_names: dict[bytes, tuple[Config, list[Tally]]] = {}

    def of(self, config: Config) -> list[Tally]:
        if (names := names_of(config)) not in self._by_names:
            tallies = [Tally(config) for _ in range(config.redis.shards)]
            self._by_names.setdefault(names, (config, tallies))
        return self._by_names[names][1]

    def others(self, config: Config) -> list[tuple[Config, list[Tally]]]:
        """The tallies of the configs whose names differ from this one's."""
        own = names_of(config)
        return [other for names, other in self._by_names.copy().items() if names != own]


def names_of(config: Config) -> bytes:
    frames = config.frames.items()
    return msgspec.json.encode(
        [(name, frame.frame.hypotheses, list(frame.sources)) for name, frame in frames]
    )
