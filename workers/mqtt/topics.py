"""Topic patterns, such as `home/{entity}/{source}`."""

from collections.abc import Sequence
from itertools import combinations, zip_longest
from urllib.parse import parse_qsl, quote

from fusion.errors import show, suggest
from workers.errors import ConfigError

NAMES = ("frame", "entity", "source")
PICKS = ("value", "time")


class Pattern:
    """Levels that are text, a wildcard or one name in braces."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.levels = text, text.split("/")
        self.places: dict[str, int] = {}
        if not text or not text.isprintable() or text.startswith("$share/"):
            raise self.fault("give printable text, and no shared subscription")
        for place, level in enumerate(self.levels):
            name = level[1:-1]
            if level == f"{{{name}}}" and name in names and name not in self.places:
                self.places[name], self.levels[place] = place, "+"
            elif "{" in level or "}" in level:
                raise self.fault(
                    f"braces go around a whole level, once each for {', '.join(names)}"
                )
            elif set(level) & set("+#") and level != "+" and (level, place) != self._tail():
                raise self.fault("+ must be a whole level, and # the whole last one")
        self.filter = "/".join(self.levels)

    def _tail(self) -> tuple[str, int]:
        return "#", len(self.levels) - 1

    def fault(self, remedy: str) -> ConfigError:
        return ConfigError(f"{show(self.text, 200)} is not a topic pattern; {remedy}")

    def meets(self, levels: Sequence[str]) -> bool:
        """Whether some topic fits both this and a topic's, or another pattern's, levels."""
        for own, other in zip_longest(self.levels, levels):
            if own == "#" or other == "#":
                return True
            if own != other and (own is None or other is None or "+" not in (own, other)):
                return False
        return True


class Subscription(Pattern):
    """After a `?` come names that the topic lacks, and the payload's fields to read."""

    def __init__(self, text: str, frame: str | None = None) -> None:
        pattern, _, options = text.partition("?")
        super().__init__(pattern, NAMES)
        given = dict(parse_qsl(options.replace("+", "%2B"), keep_blank_values=True))
        for option, value in given.items():
            if option not in NAMES + PICKS:
                known = f"use {', '.join(NAMES + PICKS)}"
                raise self.fault(f"?{option} is unknown; {suggest(option, NAMES + PICKS, known)}")
            if not value or option in self.places:
                raise self.fault(f"give {option} once, as a level or as ?{option}=NAME")
        self.defaults = {"frame": frame} if frame else {}
        self.picks = {name: given.pop(name).split(".") for name in PICKS if name in given}
        self._fixed = given

    def names(self, levels: Sequence[str]) -> dict[str, str]:
        return self._fixed | {name: levels[place] for name, place in self.places.items()}


class Destination(Pattern):
    """Where changes go."""

    def __init__(self, text: str) -> None:
        super().__init__(text, ("frame", "entity"))
        if "+" in text or "#" in text:
            raise self.fault("nothing can be published to a wildcard; use {frame} or {entity}")

    def topic(self, frame: str, entity: str) -> str:
        return self.text.format(frame=_as_level(frame), entity=_as_level(entity))


def _as_level(name: str) -> str:
    """Percent-escape what would add a level or a wildcard, or make a broker hang up."""
    return "".join(
        char if char.isprintable() and char not in "/+#$%" else quote(char, safe="")
        for char in name
    )


def refuse_overlaps(patterns: Sequence[Pattern]) -> None:
    for one, other in combinations(patterns, 2):
        if one.meets(other.levels):
            harm = "come back as reports" if isinstance(other, Destination) else "count twice"
            raise ConfigError(
                f"{show(one.text, 200)} and {show(other.text, 200)} can match one topic, whose "
                f"messages would {harm}; make one of their levels differ"
            )
