"""Accuracy on public data, beside the usual methods.

The data folder holds wbcd/breast-cancer-wisconsin.data, iris/iris.csv, and
answer.csv and truth.csv in each of crowd_duck and crowd_dog.
"""

import csv
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.traffic import server
from fusion.classify import ChenClassifier, EvidentialClassifier
from fusion.report import Report
from fusion.settings import FrameSettings
from fusion.tracker import Tracker
from workers import Client
from workers.config import parse_config
from workers.daemon.worker import Worker
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions

LOGISTIC = "logistic regression"
VOTE = 0.7
"""The mass that one person's answer gets."""
ORDERS = 30


def run(data: Path, scale: float = 1) -> Iterator[str]:
    yield "| What | dsfusion | Beside |"
    yield "|---|--:|--:|"
    yield from _classifiers(data, max(1, round(10 * scale)))
    yield from _learning("Duck", data / "crowd_duck")
    yield from _learning("Dog", data / "crowd_dog")
    yield _votes_through_redis(data / "crowd_dog")


def _row(what: str, ours: float, peer: str, theirs: float) -> str:
    return f"| {what} | {ours:.1f}% | {peer}: {theirs:.1f}% |"


def _logistic():
    return make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=1000))


def _read(path: Path, target: str, **options):
    return read_labelled(str(path), target, TableOptions(**options), print)[1]


def _classifiers(folder: Path, repeats: int) -> Iterator[str]:
    wbcd = _read(folder / "wbcd/breast-cancer-wisconsin.data", "11", ignore=("1",))
    iris = _read(folder / "iris/iris.csv", "5")
    sets = {
        "WBCD": (wbcd.readings, wbcd.labels),
        "Iris": (iris.readings, iris.labels),
        "Wine": datasets.load_wine(return_X_y=True),
        "WDBC": datasets.load_breast_cancer(return_X_y=True),
    }
    splits = RepeatedStratifiedKFold(n_splits=10, n_repeats=repeats, random_state=0)

    def score(model, readings, labels):
        return 100 * cross_val_score(model, readings, labels, cv=splits, error_score="raise").mean()

    peer = {name: score(_logistic(), *data) for name, data in sets.items()}
    for name in ("WBCD", "Iris"):
        ours = score(ChenClassifier(), *sets[name])
        yield _row(f"Chen, {name}", ours, LOGISTIC, peer[name])
    units = np.random.default_rng().permutation([1000, -100, 10, -1, 1, -0.1, 0.01, -0.001, 7])
    changed = wbcd.readings * units, wbcd.labels
    ours, published = (score(ChenClassifier(published=p), *changed) for p in (False, True))
    what = "Chen, WBCD rescaled and negated"
    yield _row(what, ours, "the published form", published)
    for name, data in sets.items():
        ours = score(EvidentialClassifier(), *data)
        yield _row(f"Evidential, {name}", ours, LOGISTIC, peer[name])


def _crowd(folder: Path):
    """The (entity, source, label) answers, and each entity's truth."""
    answers, truths = (
        list(csv.reader((folder / name).read_text().splitlines()))[1:]
        for name in ("answer.csv", "truth.csv")
    )
    return answers, dict(truths)


def _accuracy(decisions: dict, truths: dict) -> float:
    return 100 * sum(decisions[entity] == truth for entity, truth in truths.items()) / len(truths)


def _learning(name: str, folder: Path) -> Iterator[str]:
    """Each entity's last published decision, after one pass; the mean over random orders."""
    answers, truths = _crowd(folder)
    settings = FrameSettings(hypotheses=sorted(set(truths.values())), ttl="never", learn=True)
    scores = []
    for _ in range(ORDERS):
        random.shuffle(answers)
        reports = [Report(entity=e, source=s, mass={label: VOTE}) for e, s, label in answers]
        decisions = {result.entity: result.decision for result in Tracker(settings).push(reports)}
        scores.append(_accuracy(decisions, truths))
    what = f"{name}, learn, {ORDERS} orders ({min(scores):.1f} to {max(scores):.1f})"
    batch = _accuracy(_dawid_skene(answers), truths)
    yield _row(what, np.mean(scores), "batch Dawid-Skene", batch)


def _dawid_skene(answers) -> dict:
    """Expectation-maximisation from the vote, with a confusion matrix for each source."""
    (entities, entity), (sources, source), (labels, label) = (
        np.unique(column, return_inverse=True) for column in zip(*answers, strict=True)
    )
    truth = np.zeros((len(entities), len(labels)))
    np.add.at(truth, (entity, label), 1)
    for _ in range(100):
        truth /= truth.sum(axis=1, keepdims=True)
        confusion = np.full((len(sources), len(labels), len(labels)), 0.01)  # [source, said, true]
        np.add.at(confusion, (source, label), truth[entity])
        confusion /= confusion.sum(axis=1, keepdims=True)
        logs = np.tile(np.log(truth.mean(axis=0)), (len(entities), 1))
        np.add.at(logs, entity, np.log(confusion[source, label]))
        truth = np.exp(logs - logs.max(axis=1, keepdims=True))
    return dict(zip(entities, labels[truth.argmax(axis=1)], strict=True))


def _votes_through_redis(folder: Path) -> str:
    """Equal votes through a real server and worker must decide as the majority does."""
    answers, truths = _crowd(folder)
    frame = {"hypotheses": sorted(set(truths.values())), "ttl": "never"}
    with server() as url:
        config = parse_config({"redis": {"url": url}, "frames": {"dog": frame}})
        with Client(config=config) as client:
            client.publish_many(Report(entity=e, source=s, mass={a: VOTE}) for e, s, a in answers)
            Worker(config, drain=True).run()
            decisions = {entity: client.get(entity).decision for entity in truths}
    votes = defaultdict(Counter)
    for entity, _, label in answers:
        votes[entity][label] += 1
    majority = {}
    for entity, counts in votes.items():
        leaders = [label for label, count in counts.items() if count == max(counts.values())]
        majority[entity] = leaders[0] if len(leaders) == 1 else None
    clear = [entity for entity, label in majority.items() if label]
    same = sum(decisions[entity] == majority[entity] for entity in clear)
    what = f"Dog through Redis: {same} of {len(clear)} untied entities decided as the majority"
    peer = "majority vote, a tie undecided", _accuracy(majority, truths)
    return _row(what, _accuracy(decisions, truths), *peer)
