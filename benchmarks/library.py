"""The library beside its peers, on one thread, with five sources of four focal sets an entity.

Each side gets its inputs ready-made in its own form, and gives every hypothesis's belief,
plausibility and pignistic probability. A row shows the fastest peer that has the rule, after a
check that the peer's answer is ours. Only our side also checks its input, and gives K under every
rule. No peer has `discounted`, `deng` or `conflict_discount`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import product

import evidencelib
import numpy as np
import pybelief
import torch
import torchbelief
from evtools import combinations as evtools_rules
from evtools.dsvector import DSVector
from torchbelief import transforms
from torchbelief.combine import conjunctive_weights, from_conjunctive_weights, pcr6

from benchmarks.harness import Row, best_seconds, progress
from fusion import Frame, combine_batch

SOURCES, FOCAL_SETS = 5, 4
SIZES = (3, 5, 10)
OTHER_RULES = "conjunctive disjunctive yager dubois_prade pcr5 pcr6 pcr6_plus murphy cautious"

Job = tuple[int, Callable[[], np.ndarray]]
"""How many entities a peer does, and a function that returns their probabilities."""


@dataclass
class Sample:
    """Random entities. Each source has three sets that differ, and the whole frame."""

    size: int
    entities: int

    def __post_init__(self) -> None:
        rng, whole = np.random.default_rng(), 2**self.size - 1
        shape = (self.entities, SOURCES, FOCAL_SETS)
        self.sets = rng.integers(1, whole, shape, np.uint64)
        self.sets[..., -1] = whole
        while (twice := (np.diff(np.sort(self.sets)) == 0).any(-1)).any():
            self.sets[twice, :-1] = rng.integers(1, whole, (twice.sum(), FOCAL_SETS - 1))
        self.masses = rng.dirichlet(np.ones(FOCAL_SETS), shape[:2])
        self.frame = Frame([f"h{number}" for number in range(self.size)])

    def each(self, entities: int, make: Callable[[dict[int, float]], object]) -> list[list]:
        pairs = zip(self.sets[:entities].tolist(), self.masses[:entities].tolist(), strict=True)
        return [
            [make(dict(zip(*source, strict=True))) for source in zip(*entity, strict=True)]
            for entity in pairs
        ]

    def spell(self, focal: dict[int, float], separator: str = "|") -> dict[str, float]:
        return {separator.join(self.frame.members(bits)): mass for bits, mass in focal.items()}

    @cached_property
    def dense(self) -> torch.Tensor:
        """As many entities as torchbelief does fastest: what fits the cache."""
        entities = min(self.entities, max(2**14 >> self.size, 32))
        dense = np.zeros((entities, SOURCES, 2**self.size))
        np.put_along_axis(dense, self.sets[:entities].astype(int), self.masses[:entities], -1)
        return torch.from_numpy(dense)


def with_torchbelief(sample: Sample, rule: str) -> Job | None:
    """Its transforms, applied once to all sources: much faster than its pairwise `combine`."""
    frame, dense = torchbelief.Frame(sample.size), sample.dense
    members = frame.membership(dense)

    def conjunction(commonalities: torch.Tensor) -> torch.Tensor:
        return transforms.superset_sum_inverse(commonalities, frame)

    def fuse() -> torch.Tensor:
        if rule == "disjunctive":
            implicabilities = transforms.subset_sum(dense, frame).prod(-2)
            return transforms.subset_sum_inverse(implicabilities, frame)
        if rule == "pcr6":
            return pcr6(dense, frame)[0]
        if rule == "murphy":
            fused = conjunction(transforms.superset_sum(dense.mean(-2), frame) ** SOURCES)
        elif rule == "cautious":
            weights = conjunctive_weights(dense, frame).amin(-2)
            fused = from_conjunctive_weights(weights, frame)
        else:
            fused = conjunction(transforms.superset_sum(dense, frame).prod(-2))
        if rule == "yager":
            fused[:, -1] += fused[:, 0]
        elif rule != "conjunctive":
            fused /= fused[:, 1:].sum(-1, keepdim=True)
        return fused

    @torch.inference_mode()
    def job() -> np.ndarray:
        fused = fuse()
        _belief, _plausibility = fused[:, frame.singletons()], fused @ members
        return torchbelief.pignistic(fused, frame).numpy()

    if rule == "pcr6" and sample.size == 3:  # it holds 2 ** (size * sources) numbers an entity
        dense = dense[:8]
    elif rule in ("pcr6", "pcr5", "pcr6_plus", "dubois_prade"):  # or has only a pairwise fold
        return None
    return len(dense), job


def one_by_one(entities: list[list], fuse: Callable, read: Callable) -> Job:
    return len(entities), lambda: np.array([read(fuse(sources)) for sources in entities])


def with_pybelief(sample: Sample, rule: str) -> Job | None:
    names = sample.frame.hypotheses

    def read(fused: pybelief.MassFunction) -> list[float]:
        _bounds = [(fused.belief(1 << h), fused.plausibility(1 << h)) for h in range(sample.size)]
        return list(fused.pignistic().values())

    def fuse(sources: list[pybelief.MassFunction]) -> pybelief.MassFunction:
        joint = reduce(pybelief.MassFunction.combine_conjunctive, sources[:-1])
        return getattr(joint, f"combine_{rule}")(sources[-1])

    if rule not in ("dempster", "conjunctive", "yager"):
        return None
    return one_by_one(sample.each(100, lambda one: pybelief.MassFunction(names, one)), fuse, read)


def with_evidencelib(sample: Sample, rule: str) -> Job | None:
    frame = evidencelib.Frame.dst(sample.frame.hypotheses)
    atoms = frame.symbols()

    def read(fused: evidencelib.MassFunction) -> list[float]:
        _bounds = [(fused.belief(atom), fused.plausibility(atom)) for atom in atoms]
        return list(fused.pignistic().values())

    if rule == "dempster" or not hasattr(evidencelib.MassFunction, rule):
        return None
    entities = sample.each(8, lambda focal: frame.mass(sample.spell(focal)))
    return one_by_one(entities, lambda masses: getattr(masses[0], rule)(*masses[1:]), read)


def with_evtools(sample: Sample, rule: str) -> Job | None:
    """Its `cautious` is left out: it refuses some of these inputs."""
    names = list(sample.frame)
    pairwise = {"conjunctive": "crc", "disjunctive": "drc"}.get(rule)

    def read(fused: DSVector) -> np.ndarray:
        _bounds = [fused[frozenset([name])] for name in names], fused.contour()
        return fused.to_betp()

    if not pairwise:
        return None
    entities = sample.each(8, lambda focal: DSVector.from_focal(names, sample.spell(focal, ",")))
    return one_by_one(entities, partial(reduce, getattr(evtools_rules, pairwise)), read)


PEERS = {
    "torchbelief": with_torchbelief,
    "pybelief": with_pybelief,
    "evidencelib": with_evidencelib,
    "evtools-dst": with_evtools,
}


def batch_row(sample: Sample, rule: str) -> Row:
    entities = max(sample.entities // (10 if rule.startswith("pcr") else 1), 1)

    def ours() -> np.ndarray:
        sets, masses = sample.sets[:entities], sample.masses[:entities]
        return combine_batch(sample.frame, sets, masses, rule).probability

    jobs = {name: job for name, prepare in PEERS.items() if (job := prepare(sample, rule))}
    expected = ours()
    for name, (count, job) in jobs.items():
        shared = min(count, entities)
        if not np.median(abs(job()[:shared] - expected[:shared])) < 1e-6:
            raise AssertionError(f"{name} and we differ on {rule}")
    seconds, *theirs = best_seconds(ours, *(job for _, job in jobs.values()))
    rates = {name: jobs[name][0] / spent for name, spent in zip(jobs, theirs, strict=True)}
    peer = max(rates, key=rates.__getitem__)
    what = f"`combine_batch`, `{rule}`, {sample.size} hypotheses"
    return Row(what, "entities/s", entities / seconds, peer, rates[peer])


def pair_row(sample: Sample) -> Row:
    count, names = min(sample.entities, 2000), sample.frame.hypotheses
    ours = sample.each(count, lambda focal: sample.frame.mass(sample.spell(focal)))
    theirs = sample.each(count, lambda focal: pybelief.MassFunction(names, focal))
    our_seconds, their_seconds = best_seconds(
        lambda: [masses[0] & masses[1] for masses in ours],
        lambda: [masses[0] & masses[1] for masses in theirs],
        rounds=15,
    )
    what = "`a & b`"
    return Row(what, "pairs/s", count / our_seconds, "pybelief", count / their_seconds)


def run(scale: float = 1) -> Iterator[Row]:
    torch.set_num_threads(1)
    samples = {size: Sample(size, math.ceil(scale * 50_000 / size)) for size in SIZES}
    yield pair_row(samples[5])
    yield batch_row(samples[5], "dempster")
    rows = []
    for rule, sample in product(["dempster", *OTHER_RULES.split()], samples.values()):
        rows.append(batch_row(sample, rule))
        progress(str(rows[-1]))
    yield min(rows, key=lambda row: row.ours / row.theirs)
