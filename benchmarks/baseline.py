"""The best worker we could assemble from libraries: redis-py, hiredis, msgspec and pybelief.

It reads 1,000 entries at a time, keeps state in Redis, gives a full result for each report, and
writes a batch in one MULTI. It does less than dsfusion: always Dempster's rule, and no
disagreement, fallback, resends, changes stream, metrics, or guard against a second worker.
"""

import math
from functools import cache

import msgspec
import redis
from pybelief import MassFunction

from benchmarks.traffic import HALF_LIFE_SECONDS, KEYS, Shape

STATES = KEYS.states("bench")
State = dict[str, tuple[float, dict[int, float]]]
"""Source -> its newest report: a time and masses by bitmask."""


class PlainReport(msgspec.Struct, gc=False):
    """An entry of the evidence stream."""

    entity: str
    source: str
    mass: dict[str, float]


decode_report = msgspec.json.Decoder(PlainReport).decode
decode_state = msgspec.msgpack.Decoder(State).decode
encode_state = msgspec.msgpack.Encoder().encode
encode_result = msgspec.json.Encoder().encode


class Fuser:
    """The maths, which the framework peers use too."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.names = shape, tuple(shape.names)
        self.singletons = {name: 1 << index for index, name in enumerate(self.names)}
        self.whole = (1 << len(self.names)) - 1
        self.bits = cache(self._bits)
        self.vacuous = MassFunction.vacuous(self.names)

    def _bits(self, key: str) -> int:
        return self.whole if key == "*" else sum(self.singletons[name] for name in key.split("|"))

    def read(self, data: bytes) -> tuple[PlainReport, dict[int, float]]:
        report = decode_report(data)
        masses = {self.bits(key): mass for key, mass in report.mass.items()}
        if not 0.98 <= sum(masses.values()) <= 1.02:
            raise ValueError("the masses must sum to 1")
        return report, masses

    def result(self, entity: str, state: State, time: float, cause: str) -> bytes:
        fused, whole = None, self.whole
        for report_time, masses in state.values():
            if time - report_time >= self.shape.ttl:
                continue
            if time > report_time:
                factor = 2 ** ((report_time - time) / HALF_LIFE_SECONDS)
                masses = {bits: mass * factor for bits, mass in masses.items()}
                masses[whole] = masses.get(whole, 0.0) + 1 - factor
            mass = MassFunction(self.names, masses)
            fused = fused | mass if fused else mass
        focal = (fused or self.vacuous).focal_elements()
        focal.pop(0, None)
        agreement = math.fsum(focal.values()) or 1.0
        fused = MassFunction(self.names, {bits: mass / agreement for bits, mass in focal.items()})
        probability = fused.pignistic()
        return encode_result(
            {
                "frame": "bench",
                "entity": entity,
                "time": time,
                "cause": cause,
                "decision": max(probability, key=probability.__getitem__),
                "conflict": 1 - agreement,
                "sources": len(state),
                "belief": {name: fused[bit] for name, bit in self.singletons.items()},
                "plausibility": {
                    name: fused.plausibility(bit) for name, bit in self.singletons.items()
                },
                "probability": probability,
            }
        )


def arrival(entry: bytes) -> float:
    return int(entry[: entry.index(b"-")]) / 1000


def drain(url: str, shape: Shape) -> None:
    """Process all waiting input."""
    fuser, cursor = Fuser(shape), b"0"
    with redis.Redis.from_url(url, protocol=2) as client:
        while streams := client.xread({KEYS.evidence: cursor}, count=1000):
            pipe, reports = client.pipeline(), []
            for cursor, fields in streams[0][1]:
                try:
                    reports.append((cursor, *fuser.read(fields[b"data"])))
                except (ValueError, KeyError) as error:
                    pipe.xadd(KEYS.rejected, {"detail": str(error), "id": cursor, **fields})
            states = _load(client, list({report.entity for _, report, _ in reports}))
            for entry, report, masses in reports:
                time, state = arrival(entry), states[report.entity]
                state[report.source] = time, masses
                result = fuser.result(report.entity, state, time, entry.decode())
                pipe.execute_command("XADD", KEYS.results, "*", "data", result)
            if states:
                pipe.hset(STATES, mapping={name: encode_state(s) for name, s in states.items()})
            pipe.xtrim(KEYS.results, 1_000_000).xtrim(KEYS.evidence, minid=cursor)
            pipe.hset(KEYS.meta, "cursor", cursor).execute()


def _load(client: redis.Redis, entities: list[str]) -> dict[str, State]:
    blobs = client.hmget(STATES, entities) if entities else []
    return {
        name: decode_state(blob) if blob else {} for name, blob in zip(entities, blobs, strict=True)
    }
