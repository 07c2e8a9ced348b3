"""The dsfusion service and its client: `from workers import Client, AsyncClient`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workers.client import AsyncClient, Client, GapError, PublishError, Report
    from workers.errors import UnavailableError

__all__ = ["AsyncClient", "Client", "GapError", "PublishError", "Report", "UnavailableError"]


def __getattr__(name: str) -> Any:
    """Load the client on first use, so that `dsfusion --help` does not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("workers.client"), name)
