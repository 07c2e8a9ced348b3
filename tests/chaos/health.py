"""Checks the health stream against the offline fold, and the record of what is wrong against it."""

from collections import Counter

from tests.support import wait_for
from workers.client.reader import Reader
from workers.wire import decode_event, encode


class HealthAudit:
    """Events must equal the fold's, byte for byte.

    Shard 0 hears of other shards' verdicts across entities when it does, which no journal has. So
    those need only be announced once.
    """

    def __init__(self, matcher):
        self.matcher = matcher
        self.states = Counter()
        """How many events of each state were published."""
        self._wrong = {}

    def add_published(self, lines):
        for line in lines:
            event = decode_event(line)
            key = event.frame, event.entity, event.source
            assert self._wrong.pop(key, "ok") != event.state, f"announced twice: {event}"
            if event.state != "ok":
                self._wrong[key] = event.state
            self.states[event.state] += 1
            if _is_exact(event):
                self.matcher.add("published", [line])

    def add_offline(self, events, is_first_shard):
        own = (event for event in events if is_first_shard or event.entity is not None)
        self.matcher.add("offline", map(encode, filter(_is_exact, own)))

    def conclude(self, client, namespace, catch_up):
        """Shard 0 may still be hearing from the others, so the record is given a few seconds."""

        def record_equals_stream():
            catch_up()
            now = Reader(client, namespace).health()
            return self._wrong == {(one.frame, one.entity, one.source): one.state for one in now}

        self.matcher.assert_complete()
        wait_for(record_equals_stream, 10)


def _is_exact(event):
    return event.entity is not None or event.state == "muted"
