"""How a worker is doing."""

import msgspec

STUCK_SECONDS = 30
"""A loop that has not turned for this long is taken to hang."""


class Health(msgspec.Struct, frozen=True, kw_only=True):
    """A worker at one moment."""

    loaded: bool = False
    """Whether its kernels are."""
    active: list[int] = []
    """The shards that it is processing."""
    stuck: list[str] = []
    """Why it should be restarted."""
    unready: list[str] = []
    """Why it cannot do its work just now."""
    redis_errors: int = 0
    restarts: int = 0

    @property
    def problems(self) -> list[str]:
        return self.stuck + self.unready
