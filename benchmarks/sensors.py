"""`fit` with no options on public sensor data, beside the usual classifiers.

The data folder holds sensors/NAME/train.csv and test.csv.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import dsfusion
from fusion.fitting.evaluation import Split, evaluate
from fusion.fitting.faults import faults_of, with_fault
from fusion.fitting.methods import fit
from fusion.fitting.scoring import CALIBRATION_BINS
from fusion.fitting.toml import to_toml
from workers.config import parse_config
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions

PEERS = {
    "Naive Bayes": GaussianNB(),
    "Logistic regression": LogisticRegression(max_iter=1000),
    "Forest": RandomForestClassifier(random_state=0),
    "Boosting": HistGradientBoostingClassifier(random_state=0),
}


def run(data: Path) -> Iterator[str]:
    """Each cell has the accuracy, the balanced accuracy, the worst fault's, and the calibration."""
    yield f"| Set | dsfusion | {' | '.join(PEERS)} | `fit` takes |"
    yield "|---|" + "--:|" * (len(PEERS) + 2)
    sets = sorted((data / "sensors").iterdir())
    scores, seconds = [], []
    for path in sets:
        train, test, ours = _ours(path)
        scores.append([ours, *(_peer(model, train, test) for model in PEERS.values())])
        seconds.append(dsfusion("fit", path.resolve() / "train.csv", "--target", "state").seconds)
        yield _row(path.name, scores[-1], seconds[-1])
    yield _row("**Mean**", np.mean(scores, axis=0), np.mean(seconds))


def _row(name: str, scores, seconds: float) -> str:
    cells = (" / ".join(f"{100 * share:.1f}" for share in own) for own in scores)
    return f"| {name} | {' | '.join(cells)} | {seconds:.1f} s |"


def _ours(path: Path):
    """Through the config as it is written, and the service's engine."""
    _, train = read_labelled(str(path / "train.csv"), "state", TableOptions(), print)
    text = to_toml(fit(train), "state")
    settings = parse_config(tomllib.loads(text)).frames["state"]
    _, test = read_labelled(str(path / "test.csv"), "state", TableOptions(), print, settings)
    found = evaluate([Split(settings, train, test)])
    worst = min(fault.accuracy for fault in found.faults)
    scores = found.accuracy, found.balanced_accuracy, worst, found.calibration_error
    return train, test, scores


def _peer(model, train, test):
    """A missing reading is replaced by the mean."""
    model = make_pipeline(SimpleImputer(), StandardScaler(), model).fit(
        train.readings, train.labels
    )
    probabilities = model.predict_proba(test.readings)
    decisions, highest = probabilities.argmax(axis=1), probabilities.max(axis=1)
    right = decisions == test.labels
    bins = (highest * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    calibration = np.abs(np.bincount(bins, highest - right)).sum() / len(test)
    faults = [fault for index in range(len(train.sources)) for fault in faults_of(train, index)]
    worst = min(model.score(with_fault(test, fault).readings, test.labels) for fault in faults)
    balanced = recall_score(test.labels, decisions, labels=np.unique(test.labels), average="macro")
    return right.mean(), balanced, worst, calibration
