"""A shard as it was at one moment, read a page at a time while workers go on committing.

From that moment, the *cut*, a commit first saves what it overwrites in the shard's `undo` hash.
The keys as they are read later, with those old values on top, are the keys as they were at the cut.

hash NUL key NUL field      "+" and the field's old value, or nothing if it had none
timer NUL key NUL member    a timer that has been removed; one that was added since does no harm
page NUL key NUL number     entries that were unread at the cut and have been consumed, in RESP
pages NUL key               how many such pages there are
last NUL key                the id of the stream's last entry at the cut
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import hiredis

from workers.backup.file import Change, Command
from workers.errors import UnavailableError
from workers.keys import Keys
from workers.storage.link import Link, Reply, Script
from workers.storage.paging import MAX_ARGUMENTS
from workers.storage.replies import as_dict, id_after, id_before, id_order
from workers.storage.writes import read_timer

TTL_MS = 30_000
"""How long Redis keeps the snapshot of a backup that was killed."""
MAX_PAGE_ITEMS = 1000
_PAGE_BYTES = 1 << 20
_WHOLE: dict[bytes, Command] = {b"string": "SET", b"list": "RPUSH", b"set": "SADD"}
_SNAPSHOT = Script("snapshot")


def full_key(keys: Keys, name: bytes) -> bytes:
    return keys.named("").encode() + name


def never_expires(expires_ms: int) -> bool:
    """By the reply to PTTL. A key that expires is about running processes, and is no state."""
    return expires_ms == -1


class KeyAtCut(NamedTuple):
    """What `lua/snapshot.lua` found of a key."""

    kind: bytes
    expires_ms: int
    value: Any


class PageSize:
    """How many items to ask for, so that a reply is about `_PAGE_BYTES`."""

    def __init__(self) -> None:
        self.count = min(8, MAX_PAGE_ITEMS)

    def adapt(self, size: int) -> None:
        fitting = self.count * _PAGE_BYTES // (size + 1)
        self.count = max(1, min(fitting, 4 * self.count, MAX_PAGE_ITEMS))


class ShardSnapshot:
    """One shard's part of a snapshot."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self.link = link
        self.keys = keys
        self.found: dict[bytes, KeyAtCut] = {}
        """By short name."""
        self._token = uuid.uuid4().hex

    @property
    def meta(self) -> dict[bytes, bytes]:
        return as_dict(self.found[b"meta"].value)

    def step(self, name: str, ttl_ms: int = 0, names: Sequence[bytes] = (b"meta",)) -> Reply:
        keys: list[Any] = [self.keys.undo, *(full_key(self.keys, one) for one in names)]
        reply = self.link.run(_SNAPSHOT, keys, [name, self._token, ttl_ms or TTL_MS])
        self.link.flush()
        return reply

    def changes(self) -> Iterator[Change]:
        """Streams come first, since their oldest entries may soon be trimmed."""
        for name in sorted(self.found, key=lambda name: self.found[name].kind != b"stream"):
            key = self.found[name]
            if name == b"meta":  # so that the first worker does not look for the cause of a crash
                fields = self.meta | {b"running": b""}
                yield self._change(name, "HSET", [list(pair) for pair in fields.items()])
            elif never_expires(key.expires_ms):
                yield from self._copy(name, key)
        require_ours(self.step("stop"))
        yield from self._undo()
        require_ours(self.step("renew"))

    def _change(self, name: bytes, command: Command, calls: list[list[bytes]]) -> Change:
        return Change(self.keys.shard, name, command, calls)

    def _copy(self, name: bytes, found: KeyAtCut) -> Iterator[Change]:
        key = full_key(self.keys, name)
        if found.kind == b"stream":
            _, last, added, deleted, groups = found.value
            if last != b"0-0":
                yield from self._copy_stream(name, last, added, deleted)
            starts = [
                [group, id_before(pending) if pending else given, b"MKSTREAM"]
                for group, given, pending in groups
            ]
            yield self._change(name, "XGROUP CREATE", starts)
        elif found.kind == b"hash":
            for page in self._scan("HSCAN", key):
                yield self._change(name, "HSET", _in_calls(page))
        elif found.kind == b"zset":
            for page in self._scan("ZSCAN", key):
                yield self._change(name, "ZADD", _in_calls(page[::-1]))  # each score first
        elif found.kind in _WHOLE:
            yield self._change(name, _WHOLE[found.kind], _in_calls(found.value))

    def _scan(self, command: str, key: bytes | str) -> Iterator[list[bytes]]:
        size = PageSize()
        cursor = None
        while cursor != b"0":
            cursor, flat = self.link.ask(command, key, cursor or 0, "COUNT", size.count)()
            size.adapt(sum(map(len, flat)))
            yield flat

    def _copy_stream(
        self, name: bytes, last: bytes, added: int, deleted: bytes
    ) -> Iterator[Change]:
        """With its ids and its count of entries, so that every position in it still holds."""
        key, ask = full_key(self.keys, name), self.link.ask
        size = PageSize()
        after = b"0-0"
        pages_read = 0
        while after != last:
            # In this order, so that the last reply has all that was consumed before the first.
            page = ask("XRANGE", key, id_after(after), last, "COUNT", size.count)
            earlier = ask("XRANGE", key, "-", after, "COUNT", 1)
            pages = int(ask("HGET", self.keys.undo, b"pages\0" + key)() or 0)
            live = [[entry_id, *fields] for entry_id, fields in page()]
            size.adapt(sum(sum(map(len, entry)) for entry in live))
            if not pages and not earlier() and after != b"0-0":
                yield self._change(name, "XTRIM", [[b"MAXLEN", b"0"]])  # leave no hole
            for number in range(pages_read + 1, pages + 1):
                entries = _newer(self._consumed_page(key, number), after)
                after = entries[-1][0] if entries else after
                yield self._change(name, "XADD", entries)
            pages_read = pages
            if not live:
                break
            entries = _newer(live, after)
            after = entries[-1][0] if entries else after
            yield self._change(name, "XADD", entries)
        if after == b"0-0":  # this makes an empty stream
            yield self._change(name, "XADD", [[b"MAXLEN", b"0", last, b"data", b""]])
        yield self._change(name, "XSETID", [[last, b"ENTRIESADDED", b"%d" % added]])
        if as_dict(ask("XINFO", "STREAM", key)())[b"max-deleted-entry-id"] != deleted:
            raise UnavailableError("rejected reports were sent again meanwhile; run this again")

    def _consumed_page(self, key: bytes, number: int) -> list[list[bytes]]:
        reader = hiredis.Reader()
        page = self.link.ask("HGET", self.keys.undo, b"page\0%b\0%d" % (key, number))
        reader.feed(require_ours(page))
        entries: list[list[bytes]] = reader.gets()
        return entries

    def _undo(self) -> Iterator[Change]:
        for page in self._scan("HSCAN", self.keys.undo):
            arguments = defaultdict[tuple[bytes, Command], list[bytes]](list)
            for label, old in as_dict(page).items():
                kind, _, rest = label.partition(b"\0")
                key, _, field = rest.partition(b"\0")
                name = key.partition(b"}:")[2]
                if kind == b"timer":
                    arguments[name, "ZADD"] += b"%d" % read_timer(field)[0], field
                elif kind == b"hash" and old:
                    arguments[name, "HSET"] += field, old[1:]
                elif kind == b"hash":
                    arguments[name, "HDEL"].append(field)
            for (name, command), flat in arguments.items():
                yield self._change(name, command, _in_calls(flat))


def require_ours(reply: Reply) -> Any:
    """The value of a reply, which is None if Redis no longer holds this backup's snapshot."""
    if reply() is None:
        raise UnavailableError(
            "the snapshot in Redis is gone, because another backup began or this one was paused "
            f"for {TTL_MS // 1000} s; run it again"
        )
    return reply()


def _in_calls(flat: list[bytes]) -> list[list[bytes]]:
    return [flat[start : start + MAX_ARGUMENTS] for start in range(0, len(flat), MAX_ARGUMENTS)]


def _newer(entries: list[list[bytes]], after: bytes) -> list[list[bytes]]:
    last = id_order(after)
    if entries and id_order(entries[0][0]) > last:
        return entries
    return [entry for entry in entries if id_order(entry[0]) > last]
