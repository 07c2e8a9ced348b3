"""The client for producers and consumers. It loads neither numba nor numpy until `get`.

Each operation is written once, without I/O (see operations.py), and both clients run it.
"""

from fusion.report import Report
from workers.client.asynchronous import AsyncClient
from workers.client.blocking import Client
from workers.client.preparing import Refusal
from workers.client.publishing import PublishError, Receipt
from workers.client.rejects import Rejected
from workers.client.status import ShardStatus
from workers.client.subscribing import GapError, Update
from workers.errors import UnavailableError
from workers.history.answers import HistoryPage, PastExplanation, Truth

__all__ = [
    "AsyncClient",
    "Client",
    "GapError",
    "HistoryPage",
    "PastExplanation",
    "PublishError",
    "Receipt",
    "Refusal",
    "Rejected",
    "Report",
    "ShardStatus",
    "Truth",
    "UnavailableError",
    "Update",
]
