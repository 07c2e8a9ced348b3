"""Playing the scene as a producer, while following its results as a consumer."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from fusion.result import HealthEvent, Result
from workers.client import Client
from workers.local.demo.scene import TRACKS, Act, readings

ROUNDS = 40
"""How many each act has, however short it is: health is judged by how many tracks have passed."""


@dataclass
class ScenePlayer:
    """Publishes each act's reports, and keeps the results that the demo shows."""

    client: Client
    latest: dict[str, Result] = field(default_factory=dict)
    unhealthy: list[HealthEvent] = field(default_factory=list)
    endings: dict[Act, tuple[list[Result], list[HealthEvent]]] = field(default_factory=dict)
    reports: int = 0
    results: int = 0

    def __post_init__(self) -> None:
        self._noise = random.Random()
        self._rounds = count(1)
        self._batches = self.client.batches()

    def play(self, act: Act, seconds: float) -> Iterator[float]:
        """After each round of reports has its results, yield how much of the act is over."""
        started = time.monotonic()
        if act.radar_is_down:
            self.client.mute("radar")
        for done in range(1, ROUNDS + 1):
            sent = self.client.publish_many(readings(act, next(self._rounds), self._noise)).accepted
            self.reports += sent
            self._follow(self.results + sent)
            self.unhealthy = self.client.health()
            yield done / ROUNDS
            time.sleep(max(0, started + seconds * done / ROUNDS - time.monotonic()))
        self.endings[act] = list(self.latest.values()), self.unhealthy
        if act.radar_is_down:
            self.client.unmute("radar")

    def _follow(self, goal: int) -> None:
        """Read until each report has its result, or until the worker has been quiet for a while."""
        while self.results < goal and (updates := next(self._batches)):
            for result in (update.result for update in updates):
                if result.entity in TRACKS:
                    self.latest[result.entity] = result
                self.results += result.cause is not None
