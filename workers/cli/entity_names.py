"""Helps with an entity's name that may be mistyped."""

from itertools import islice

from fusion.errors import suggest
from workers.cli.deployment import Deployment
from workers.client.reader import Reader

MAX_COMPARED = 10_000


def suggest_entity(deployment: Deployment, entity: str, frame: str | None, otherwise: str) -> str:
    """As `suggest`, among the first stored entities."""
    reader = Reader(deployment.redis, deployment.settings.namespace, deployment.optional_config)
    stored = islice(reader.entities(), MAX_COMPARED)
    others = (name for its_frame, name in stored if frame in (None, its_frame) and name != entity)
    return suggest(entity, others, otherwise)
