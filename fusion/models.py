"""Sensor models: how a raw reading becomes a mass function."""

from fusion.frame import Frame
from fusion.strict import Strict


class Model(Strict):
    """A source's sensor model."""

    def check(self, frame: Frame, field: str) -> None:
        """Raise `InputError` unless the model fits the frame."""
