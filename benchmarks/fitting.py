"""`fit` on a million rows of 16 sensors, beside scikit-learn's logistic regression."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import Row, best_seconds, show
from fusion.fitting.methods import fit
from fusion.fitting.toml import to_toml
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions

SENSORS = 16


def write_table(path: Path, rows: int) -> None:
    """Sensors of unequal worth that share some noise, already at one scale as the peer likes."""
    random = np.random.default_rng()
    labels = random.random(rows) < 0.3
    noise = random.normal(size=(rows, SENSORS)) + 0.5 * random.normal(size=(rows, 1))
    readings = noise + labels[:, None] * np.linspace(-1, 1.5, SENSORS)
    header = ",".join([*(f"sensor{index}" for index in range(SENSORS)), "state"])
    formats = ["%.4f"] * SENSORS + ["%d"]
    np.savetxt(path, np.c_[readings, labels], formats, ",", header=header, comments="")


def run(scale: float = 1) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        path, rows = Path(name) / "readings.csv", int(1_000_000 * scale)
        write_table(path, rows)

        def read():
            return read_labelled(str(path), "state", TableOptions(), print)[1]

        def read_for_peer():
            return np.loadtxt(path, delimiter=",", skiprows=1)

        samples = read()
        timed = replace(samples, times=np.arange(float(rows)))
        robust, accurate, windowed, peer, reading, peer_reading = best_seconds(
            lambda: to_toml(fit(samples), "state"),
            lambda: to_toml(fit(samples, accurate=True), "state"),
            lambda: to_toml(fit(timed), "state"),
            lambda: LogisticRegression().fit(samples.readings, samples.labels),
            read,
            read_for_peer,
            rounds=1,
        )
    what, logistic = f"{rows:,} rows of {SENSORS} sensors", "logistic regression"
    yield Row(f"fit, {what} in memory", "s", robust, logistic, peer)
    yield Row(f"fit --accurate, {what} in memory", "s", accurate, logistic, peer)
    yield Row(f"fit, {what} with times, in memory", "s", windowed, logistic, peer)
    whole = f"numpy.loadtxt and {logistic}", peer_reading + peer
    yield Row(f"fit, {what} from CSV", "s", reading + robust, *whole, "under 60 s")


if __name__ == "__main__":
    show(run())
