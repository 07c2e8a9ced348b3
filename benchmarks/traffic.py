"""Fresh random reports of a given shape, and a server to put them on."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import hiredis
import msgspec
import tomli_w

from workers.config import Config, parse_config
from workers.keys import Keys
from workers.local.server import run_server
from workers.storage.connection import connect, open_socket

KEYS = Keys("fusion", 0)
HALF_LIFE_SECONDS = 600.0


@dataclass(frozen=True)
class Shape:
    """By default: five hypotheses, five sources, four focal sets, 15 reports an entity, decay."""

    reports: int = 150_000
    entities: int = 0
    hypotheses: int = 5
    sources: int = 5
    ttl: float = 3600.0
    bad: float = 0.0
    """The share of reports that must be rejected."""
    frame: dict[str, object] = field(default_factory=dict)
    """More settings for the frame."""
    history: dict[str, object] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [f"class-{index}" for index in range(self.hypotheses)]

    def scaled(self, scale: float) -> "Shape":
        return replace(self, reports=int(self.reports * scale))

    def frames(self) -> dict:
        sources = {"*": {"half_life": HALF_LIFE_SECONDS}}
        frame = {"hypotheses": self.names, "ttl": self.ttl, "sources": sources}
        return {"bench": frame | self.frame}

    def config(self, url: str) -> Config:
        return parse_config(
            {"redis": {"url": url}, "history": self.history, "frames": self.frames()}
        )

    def entries(self) -> list[bytes]:
        """Each entity gets an equal share of the reports, from its sources in turn, shuffled."""
        entities = self.entities or max(1, self.reports // (3 * self.sources))
        numbers = random.sample(range(self.reports), self.reports)
        evidence = [
            [self._evidence(truth) for _ in range(20_000 // self.hypotheses)]
            for truth in range(self.hypotheses)
        ]
        reports = (
            {
                "entity": f"track-{number % entities}",
                "source": f"sensor-{number // entities % self.sources}",
                **random.choice(evidence[number % entities % self.hypotheses]),
            }
            for number in numbers
        )
        return [self._spoil(msgspec.json.encode(report)) for report in reports]

    def _evidence(self, truth: int) -> dict[str, object]:
        """Right four times in five: a label, another, a pair of the two and a third, the frame."""
        names = self.names
        label = names[truth] if random.random() < 0.8 else random.choice(names)
        others = [name for name in names if name != label]
        mass = {label: random.uniform(0.35, 0.6), random.choice(others): random.uniform(0.02, 0.15)}
        if len(names) > 2:
            mass[f"{label}|{random.choice(others)}"] = random.uniform(0.05, 0.2)
        mass = {key: round(value, 4) for key, value in mass.items()}
        return {"mass": mass | {"*": round(1 - sum(mass.values()), 4)}}

    def _spoil(self, entry: bytes) -> bytes:
        if not self.bad or random.random() >= self.bad:
            return entry
        faults = (b'"class-', b'"klass-'), (b":0.", b":1."), (b"}}", b""), (b'"source"', b'"src"')
        return entry.replace(*random.choice(faults), 1)


@contextmanager
def server() -> Iterator[str]:
    """The URL of a fresh server, with no persistence."""
    with tempfile.TemporaryDirectory() as folder, run_server(Path(folder), aof=False) as running:
        yield running.url


def write_config(folder: Path, url: str, frames: dict, **redis: object) -> Path:
    path = folder / "dsfusion.toml"
    tables = {"redis": {"url": url, **redis}, "frames": frames}
    path.write_text(tomli_w.dumps(tables), encoding="utf-8")
    return path


def load(url: str, entries: list[bytes]) -> None:
    """Empty the server, and fill the evidence stream."""
    with connect(url) as redis:
        redis.flushall()
    append(url, entries)


def append(url: str, entries: list[bytes]) -> None:
    with connect(url) as redis:
        socket = open_socket(redis, KEYS.evidence)
        for start in range(0, len(entries), 5000):
            part = entries[start : start + 5000]
            commands = (("XADD", KEYS.evidence, "*", "data", entry) for entry in part)
            socket.send_packed_command([b"".join(map(hiredis.pack_command, commands))])
            for _ in part:
                socket.read_response()
        socket.disconnect()
