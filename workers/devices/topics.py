"""Topic patterns such as `zigbee2mqtt/{entity}_pir`, and templates of names such as `cam-{id}`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from urllib.parse import quote

from fusion.errors import InputError, show


class Template:
    """Text with placeholders in braces."""

    def __init__(self, text: str) -> None:
        parts = re.split(r"\{([^\W\d]\w*)\}", text)
        self.text = text
        self.literals = parts[::2]
        """What stands before, between and after the placeholders."""
        self.names = parts[1::2]
        if set("{}") & set("".join(self.literals)):
            raise InputError(f"{show(text, 200)} has a stray brace; write a name as in {{room}}")

    def fill(self, names: Mapping[str, object]) -> str:
        return self.text.format_map(names)

    def match(self, text: str) -> dict[str, str] | None:
        """What each placeholder stands for in a text. An earlier one takes as much as it can."""
        if not self.names:
            return {} if text == self.text else None
        first, *between, last = self.literals
        if not (text.startswith(first) and text.endswith(last)):
            return None
        rest = text[len(first) : max(len(text) - len(last), 0)]
        found = {}
        for literal, name in zip(reversed(between), reversed(self.names), strict=False):
            index = rest.rfind(literal, 1, len(rest) - 1)
            if index < 0:
                return None
            found[name] = rest[index + len(literal) :]
            rest = rest[:index]
        is_whole = not any(self.literals)  # which, like +, matches an empty level too
        return found | {self.names[0]: rest} if rest or is_whole else None

    def overlaps(self, other: "Template") -> bool:
        """Whether some text matches both."""
        if not other.names:
            return self.match(other.text) is not None
        if not self.names:
            return other.overlaps(self)
        starts = sorted((self.literals[0], other.literals[0]), key=len)
        ends = sorted((self.literals[-1], other.literals[-1]), key=len)
        return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


_ANY = Template("{_}")


class Pattern:
    """A topic whose levels are each a template or a wildcard."""

    def __init__(self, text: str) -> None:
        self.text = text
        levels = text.split("/")
        if not text or not text.isprintable() or text.startswith("$share/"):
            raise self.error("give printable text, and no shared subscription")
        self._is_open = levels[-1] == "#"
        levels = levels[: len(levels) - self._is_open]
        if any(set(level) & set("+#") and level != "+" for level in levels):
            raise self.error("+ must be a whole level, and # the whole last one")
        try:
            self._levels = [_ANY if level == "+" else Template(level) for level in levels]
        except InputError:
            raise self.error("braces go around a name, as in {room}") from None
        self.names = [name for level in self._levels if level is not _ANY for name in level.names]
        if len(set(self.names)) < len(self.names) or "}{" in text:
            raise self.error("use each placeholder once, with some text between two of them")
        wildcards = ["+" if level.names else level.text for level in self._levels]
        self.filter = "/".join(wildcards + ["#"] * self._is_open)
        """What to subscribe to. It matches more where a placeholder is part of a level."""

    def error(self, remedy: str) -> InputError:
        """The error that refuses this pattern."""
        return InputError(f"{show(self.text, 200)} is not a topic pattern; {remedy}")

    def match(self, topic: str) -> dict[str, str] | None:
        """What each placeholder stands for in a topic. None if the topic does not match."""
        levels = topic.split("/")
        extra = len(levels) - len(self._levels)
        if extra < 0 or (extra and not self._is_open):
            return None
        names: dict[str, str] = {}
        for own, level in zip(self._levels, levels, strict=False):
            if (found := own.match(level)) is None:
                return None
            if own is not _ANY:
                names |= found
        return names

    def overlaps(self, other: "Pattern") -> bool:
        """Whether some topic matches both."""
        shorter, longer = sorted((self, other), key=lambda pattern: len(pattern._levels))
        if len(shorter._levels) < len(longer._levels) and not shorter._is_open:
            return False
        return all(map(Template.overlaps, shorter._levels, longer._levels))


class Destination(Pattern):
    """A pattern to publish changes to."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        if set(text) & set("+#") or set(self.names) - {"frame", "entity"}:
            raise self.error("use no wildcard, and no placeholder but {frame} and {entity}")

    def topic(self, frame: str, entity: str) -> str:
        """The topic for one entity's messages."""
        return self.text.format(frame=_as_level(frame), entity=_as_level(entity))


def _as_level(name: str) -> str:
    """Percent-escape what would add a level or a wildcard, or make a broker hang up."""
    return "".join(
        char if char.isprintable() and char not in "/+#$%" else quote(char, safe="")
        for char in name
    )


def disjoint_filters(patterns: Iterable[Pattern]) -> list[str]:
    """Filters that cover the patterns and share no topic, as a broker may send one for each."""
    kept: list[Pattern] = []
    for text in dict.fromkeys(pattern.filter for pattern in patterns):
        new = Pattern(text)
        while other := next(filter(new.overlaps, kept), None):
            kept.remove(other)
            new = Pattern(_cover(new.filter, other.filter))
        kept.append(new)
    return [pattern.filter for pattern in kept]


def _cover(one: str, other: str) -> str:
    """The narrowest filter that matches all that two overlapping filters do."""
    levels: list[str] = []
    for pair in zip_longest(one.split("/"), other.split("/")):
        if "#" in pair:
            return "/".join([*levels, "#"])
        levels.append(pair[0] if pair[0] == pair[1] else "+")
    return "/".join(levels)


def refuse_overlap(patterns: Sequence[Pattern], other: Pattern, harm: str) -> None:
    for one in filter(other.overlaps, patterns):
        raise InputError(
            f"{show(one.text, 200)} and {show(other.text, 200)} can match one topic, whose "
            f"messages would {harm}; make one of their levels differ"
        )
