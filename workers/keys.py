"""Every Redis key. A shard's keys share one hash tag, so one script can write them all."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple


def shard_of(entity: str, shards: int) -> int:
    """The shard that owns an entity. Producers in other languages compute this too."""
    return zlib.crc32(entity.encode()) % shards


class WebhookKeys(NamedTuple):
    """The keys of one webhook."""

    lease: str
    """String that expires: the notifier that sends to it."""
    progress: str
    """String: JSON of how far it has read, and of the ids that are still to be sent."""
    set_aside: str
    """Stream of the events that its receiver would not accept: `stream`, `shard`, `id`, `data`."""


class _KeyName:
    """An attribute of `Keys` that gives the full key for a short name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, keys: "Keys", _: type) -> str:
        return keys.named(self._name)


@dataclass(frozen=True)
class Keys:
    """The keys of one shard."""

    namespace: str
    shard: int

    evidence = _KeyName("evidence")
    """Stream of reports, in the field `data`, and of mutes, in the field `mute`."""
    results = _KeyName("results")
    """Stream of results."""
    changes = _KeyName("changes")
    """Stream of the results whose decision or status changed."""
    health = _KeyName("health")
    """Stream of the starts and ends of sources' troubles."""
    rejected = _KeyName("rejected")
    """Stream of the entries that the worker rejected: `reason`, `detail`, `id`, `data`."""
    refused = _KeyName("refused")
    """Stream, on shard 0 alone: what producers refused to send, until it is counted."""
    refusals = _KeyName("refusals")
    """Hash, on shard 0 alone: a reason and a frame -> the count of that, and samples."""
    outbox = _KeyName("outbox")
    """Stream of reports on their way to another shard: `shard`, `arrived`, `data`."""
    arrivals = _KeyName("arrivals")
    """Stream of the batches whose times were not just those of their ids."""
    journal = _KeyName("journal")
    """Stream of what each commit consumed, until it is recorded: `storage/journal.py`."""
    recorded = _KeyName("recorded")
    """Hash: how many `journaled` entries a recorder is past, how many it `lost`, its `path`."""
    truths = _KeyName("truths")
    """Stream, on shard 0 alone: what was really so, until it is recorded."""
    forgotten = _KeyName("forgotten")
    """Stream, on shard 0 alone: the entities to remove from history, until they are."""
    meta = _KeyName("meta")
    """Hash: the commit id, the cursor, counts, the shard count, frames and layouts."""
    undo = _KeyName("undo")
    """Hash that expires: what commits have overwritten since a backup began."""
    lease = _KeyName("lease")
    """String that expires: the name of the worker that serves the shard."""
    heartbeats = _KeyName("workers")
    """Sorted set, on shard 0 alone: the workers that have sent a recent heartbeat."""
    followers = _KeyName("config:workers")
    """Sorted set, on shard 0 alone: each live worker, with the id of its config."""
    config_lock = _KeyName("config:lease")
    """String that expires, on shard 0 alone: who is changing the config in force."""
    configs = _KeyName("configs")
    """Stream of the shard's switches of config: `digest`, `cursor`, `woken`, `time`."""
    mqtt_session = _KeyName("mqtt:session")
    """String, on shard 0 alone: the client id under which the config's inputs are read."""

    def named(self, name: str) -> str:
        """The full key for a short name, such as a stream's."""
        return f"{self.namespace}:{{{self.shard}}}:{name}"

    def states(self, frame: str) -> str:
        """Hash: entity -> its state."""
        return self.named(f"states:{frame}")

    def receipts(self, frame: str) -> str:
        """Hash: the name of a page -> some older receipts of an entity."""
        return self.named(f"receipts:{frame}")

    def timers(self, frame: str) -> str:
        """Sorted set: a list of entities, scored by the millisecond at which to wake them."""
        return self.named(f"timers:{frame}")

    def sources(self, frame: str) -> str:
        """Hash: source -> its statistics, and the trust learned for it."""
        return self.named(f"sources:{frame}")

    def troubles(self, frame: str) -> str:
        """Hash: entity -> what is wrong now with its sources, mutes included."""
        return self.named(f"troubles:{frame}")

    def webhook(self, label: str) -> WebhookKeys:
        """On shard 0 alone."""
        return WebhookKeys(*(self.named(f"webhook:{label}:{one}") for one in WebhookKeys._fields))

    def mqtt_times(self, client_id: str) -> str:
        """List that expires, on shard 0 alone: the times that a bridge gave to recent messages."""
        return self.named(f"mqtt:{client_id}:journal")

    def mqtt_position(self, client_id: str) -> str:
        """String, on shard 0 alone: how far a bridge has published the changes."""
        return self.named(f"mqtt:{client_id}:position")

    def mqtt_filters(self, client_id: str) -> str:
        """String, on shard 0 alone: the topic filters of a bridge's session, one a line."""
        return self.named(f"mqtt:{client_id}:filters")

    def mqtt_counted(self, client_id: str) -> str:
        """Hash, on shard 0 alone: digests of the retained states that a bridge has counted."""
        return self.named(f"mqtt:{client_id}:counted")

    def mqtt_announced(self, client_id: str) -> str:
        """String, on shard 0 alone: the entities that Home Assistant was told of, as JSON."""
        return self.named(f"mqtt:{client_id}:announced")


def staged(key: str) -> str:
    """Where a reshard builds the next contents of a shard's `evidence` or `sources` key."""
    return key.replace("}:", "}:staged:", 1)
