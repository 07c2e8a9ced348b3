"""Dempster-Shafer classifiers as scikit-learn estimators. Each exports to a config."""

from abc import ABC, abstractmethod
from typing import Any, Literal, Self

import numpy as np

from fusion.errors import InputError, show
from fusion.fitting.chen import fit_chen
from fusion.fitting.frame_settings import with_thresholds
from fusion.fitting.methods import fit
from fusion.fitting.samples import Array, Samples
from fusion.fitting.timing import UNTIMED_TTL_SECONDS
from fusion.fitting.toml import to_toml
from fusion.fitting.verdicts import judge
from fusion.frame import Frame
from fusion.limits import MAX_HYPOTHESES
from fusion.settings import FrameSettings
from fusion.settings.duration import parse_duration
from fusion.settings.readings import spell

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("the classifiers need scikit-learn: install dsfusion[classify]") from error

__all__ = ["ChenClassifier", "EvidentialClassifier"]

_NUMBERS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class _Classifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """What both estimators share. Each feature is a source, and NaN means no evidence."""

    classes_: Array
    """After `fit`: the classes, in the order of the columns that the predictions have."""
    settings_: FrameSettings
    """After `fit`: the frame, with a sensor model for each feature."""

    @abstractmethod
    def _fit(self, samples: Samples) -> FrameSettings: ...

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to `X`, of shape (rows, features), and its labels `y`, of 2 to 64 classes.

        Each feature is a source, and NaN means no evidence. Sources are named after a data frame's
        columns, or else `x0`, `x1` and so on.
        """
        readings, targets = validate_data(self, X, y, **_NUMBERS)
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if not 2 <= (count := len(self.classes_)) <= MAX_HYPOTHESES:
            raise InputError(f"y: it has {count} class(es); give 2 to {MAX_HYPOTHESES}")
        numbered = [f"x{index}" for index in range(self.n_features_in_)]
        sources = list(getattr(self, "feature_names_in_", numbered))
        samples = Samples(sources, _hypotheses(self.classes_), readings, labels)
        self.settings_ = self._fit(samples)
        return self

    def predict(self, X: Any) -> Array:
        """Each row's most probable class. An exact tie gives the first; the service abstains."""
        indexes = self.predict_proba(X).argmax(axis=1)
        classes: Array = self.classes_[indexes]
        return classes

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes): each probability, which lies in the belief interval."""
        readings = self._readings(X)
        return judge(self.settings_, readings).probability

    def predict_interval(self, X: Any) -> Array:
        """(rows, classes, 2): the belief and the plausibility, with the class prior."""
        readings = self._readings(X)
        verdicts = judge(self.settings_, readings)
        return np.dstack([verdicts.belief, verdicts.plausibility])

    def to_config(self, frame: str = "default", ttl: float | str = UNTIMED_TTL_SECONDS) -> str:
        """A TOML config with one frame, under which the service makes the same decisions."""
        check_is_fitted(self)
        return to_toml(self.settings_.model_copy(update={"ttl": parse_duration(ttl)}), frame)

    def _readings(self, X: Any) -> Array:
        check_is_fitted(self)
        readings: Array = validate_data(self, X, reset=False, **_NUMBERS)
        return readings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class ChenClassifier(_Classifier):
    """Chen, Whitbrook, Aickelin and Roadknight (2014): a mass per feature, and Dempster's rule.

    With two classes, a feature's mass is a sigmoid around a trained threshold. With more, it goes
    to the classes whose training range contains the value. `published=True` follows the paper more
    closely, and then the result depends on each feature's unit and direction.
    """

    def __init__(self, published: bool = False) -> None:
        self.published = published
        """Whether to follow the paper more closely."""

    def _fit(self, samples: Samples) -> FrameSettings:
        return with_thresholds(fit_chen(samples, self.published), samples.readings)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The published form takes all features to point the same way, which test data may not.
        tags.classifier_tags.poor_score = self.published
        return tags


class EvidentialClassifier(_Classifier):
    """What `dsfusion fit` makes: each feature's evidence, fitted together and calibrated.

    `robust=True` gives up a little accuracy to survive one broken feature, as `fit` does.
    """

    def __init__(
        self, likelihood: Literal["scores", "gaussian", "bins"] = "scores", robust: bool = False
    ) -> None:
        self.likelihood = likelihood
        """The shape of a feature's evidence, as `fit --method` names it."""
        self.robust = robust
        """Whether to survive one broken feature."""

    def _fit(self, samples: Samples) -> FrameSettings:
        if self.likelihood not in ("scores", "gaussian", "bins"):
            raise InputError(
                f'likelihood: {show(self.likelihood)}; give "scores", "gaussian" or "bins"'
            )
        return fit(samples, self.likelihood, not self.robust, miss_cost=1, needs_information=False)


def _hypotheses(classes: Array) -> list[str]:
    """The classes' names, or numbered names if those are not valid and distinct in a frame."""
    names = [
        spell(str(name)) if isinstance(name, float) else str(name) for name in classes.tolist()
    ]
    try:
        return list(Frame(names))
    except InputError:
        return [f"class {index}" for index in range(len(names))]
