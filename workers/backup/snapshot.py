"""Takes a snapshot of several shards, all as of one moment, and keeps it while it is read."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from workers.backup.file import Change
from workers.backup.shard import KeyAtCut, ShardSnapshot, require_ours
from workers.keys import Keys
from workers.storage.connection import FAILURES, AnyRedis
from workers.storage.link import Link

_CLOSED_MS = 3000
"""How long forwarded reports wait, if a backup is killed in the middle of its cut."""
_RENEW_SECONDS = 2


def scan_names(client: AnyRedis, namespace: str) -> dict[int, set[bytes]]:
    """The short names of all a namespace's keys, by shard."""
    names = defaultdict[int, set[bytes]](set)
    for key in client.scan_iter(f"{namespace}:{{[0-9]*}}:*", count=1000):
        shard, _, name = key.partition(b"{")[2].partition(b"}:")
        if shard.isdigit():
            names[int(shard)].add(name)
    return names


class Snapshot:
    """Some shards, all as of one moment."""

    def __init__(self, shards: list[ShardSnapshot]) -> None:
        self.shards = shards
        self._renewed_at = time.monotonic()

    def cut(self, names: dict[int, set[bytes]]) -> None:
        """No report moves between shards from the first one's cut to the last one's."""
        for reply in [shard.step("close", _CLOSED_MS) for shard in self.shards]:
            reply()
        # Shard 0 is first, so no position that it holds is ahead of another shard's stream.
        for group in (self.shards[:1], self.shards[1:]):
            listed = [[b"meta", *names[one.keys.shard] - {b"meta", b"undo"}] for one in group]
            replies = [one.step("cut", names=own) for one, own in zip(group, listed, strict=True)]
            for shard, own, reply in zip(group, listed, replies, strict=True):
                found = map(KeyAtCut._make, require_ours(reply))
                shard.found = dict(zip(own, found, strict=True))
        self._renew(self.shards)

    def changes(self) -> Iterator[Change]:
        for index, shard in enumerate(self.shards):
            for change in shard.changes():
                if change.calls:
                    yield change
                if time.monotonic() > self._renewed_at + _RENEW_SECONDS:
                    self._renew(self.shards[index:])
            shard.step("drop")()

    def _renew(self, shards: list[ShardSnapshot]) -> None:
        for reply in [shard.step("renew") for shard in shards]:
            require_ours(reply)
        self._renewed_at = time.monotonic()


@contextmanager
def snapshot(client: AnyRedis, namespace: str, shards: Sequence[int]) -> Iterator[Snapshot]:
    """Raises `UnavailableError` or one of `FAILURES`, as reading it does."""
    with ExitStack() as stack:
        parts = []
        for keys in (Keys(namespace, shard) for shard in shards):
            parts.append(ShardSnapshot(stack.enter_context(Link(client, keys.meta)), keys))
        taken = Snapshot(parts)
        stack.callback(_drop, client, parts)
        names = scan_names(client, namespace)
        is_complete = False
        while not is_complete:  # a key may have been made between the scan and the cut
            taken.cut(names)
            found = scan_names(client, namespace)
            is_complete = all(found[shard] - {b"undo"} <= names[shard] for shard in shards)
            for shard in shards:
                names[shard] |= found[shard]
        yield taken


def _drop(client: AnyRedis, shards: list[ShardSnapshot]) -> None:
    """On new connections, since a failure can leave replies unread. Else they expire."""
    with suppress(*FAILURES):
        for shard in shards:
            with Link(client, shard.keys.meta) as shard.link:
                shard.step("drop")()
