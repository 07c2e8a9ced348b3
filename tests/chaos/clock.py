"""The faults that make a server's clock and its streams' ids disagree."""

import time

STEPS_SECONDS = 2, 20, 3600
"""Within a ttl, past it, and past `max_skew`."""
_DAY_SECONDS = 86_400
_SLACK_SECONDS = 0.1


class SteppedClock:
    """The clock of a `SteppedNode`."""

    def __init__(self, node, rng):
        self._node = node
        self._rng = rng
        self._offset_seconds = self._highest_seconds = 0
        self._repeated = []

    def now(self):
        return time.time() + self._offset_seconds

    def faults(self, producer):
        def choose_id():
            """Always on shard 0, so that the other's ids can agree with the clock again."""
            producer.chosen_ids[0] = f"{int(self.now() + _DAY_SECONDS) * 1000}-0"

        def step(*signs):
            for sign in signs:
                self._set(self._offset_seconds + sign * self._rng.choice(STEPS_SECONDS))
                time.sleep(self._rng.uniform(0.1, 0.5))

        return {
            "clock set back": lambda: step(-1),
            "clock set forward": lambda: step(1),
            "clock set forward and back": lambda: step(1, -1),
            "id a day ahead": choose_id,
        }

    def catch_up(self):
        """Go to the latest time that it has shown, so that every entity expires soon."""
        self._set(self._highest_seconds)

    def has_repeated(self, moment):
        """Whether it was ever set back over a time."""
        return any(low <= moment <= high for low, high in self._repeated)

    def _set(self, offset_seconds):
        low = time.time() + offset_seconds
        self._node.set_clock(offset_seconds)
        if offset_seconds < self._offset_seconds:
            self._repeated.append((low - _SLACK_SECONDS, self.now() + _SLACK_SECONDS))
        self._offset_seconds = offset_seconds
        self._highest_seconds = max(self._highest_seconds, offset_seconds)
