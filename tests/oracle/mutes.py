"""Which sources are muted, and the events that say so."""

from decimal import Decimal
from math import inf

from tests.oracle.reports import microseconds


class Mutes:
    """One frame's mutes on one shard."""

    def __init__(self):
        self.spells = []
        """[entity, source, start, end] of each, in microseconds. The entity is None for all."""

    def take(self, order, now_us):
        """Take a mute: its `source`, and optionally its `entity` and `seconds`."""
        source, entity, seconds = order["source"], order.get("entity"), order.get("seconds")
        in_force = [one for one in self.spells if one[1] == source and one[3] > now_us]
        if seconds == 0:
            for spell in in_force:
                if entity in (None, spell[0]):
                    spell[3] = now_us
            return
        end_us = inf if seconds is None else now_us + int(microseconds(Decimal(str(seconds))))
        if same := [spell for spell in in_force if spell[0] == entity]:
            same[0][3] = end_us
        else:
            self.spells.append([entity, source, now_us, end_us])

    def until_us(self, entity, source, now_us):
        """When a source stops being muted for an entity, or 0 if it is not muted now."""
        ends_us = (end for e, s, _, end in self.spells if s == source and e in (None, entity))
        return max((end_us for end_us in ends_us if end_us > now_us), default=0)

    def events(self, until_us):
        """The (time, state) of each event up to a time, by (entity, source)."""
        found = {}
        for entity, source, start_us, end_us in self.spells:
            own = found.setdefault((entity, source), [])
            own.append((start_us / 1e6, "muted"))
            if end_us <= until_us:
                own.append((end_us / 1e6, "ok"))
        return found


def random_mute(rng, sources, entities, most_seconds):
    """A mute of any kind: for one entity or all; timed, lasting or an unmute."""
    timed = rng.randint(1, 1000 * most_seconds) / 1000
    return {
        "source": rng.choice(sources),
        "entity": rng.choice([None, rng.choice(entities)]),
        "seconds": rng.choice([timed, timed, timed, None, 0, 0]),
    }
