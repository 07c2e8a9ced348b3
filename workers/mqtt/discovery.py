"""The messages by which Home Assistant discovers an entity, and learns its state."""

import hashlib
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fusion.limits import STATUSES
from fusion.result import HealthEvent, Result
from workers.devices.topics import Destination, Pattern
from workers.wire import encode

_COMPONENTS = {
    "decision": "sensor",
    "probability": "sensor",
    "status": "sensor",
    "problem": "binary_sensor",
}


class Discovery:
    """One namespace's topics and payloads. No name of a user's is ever part of a template."""

    def __init__(self, prefix: str, namespace: str) -> None:
        self._prefix = prefix
        self._namespace = namespace
        base = _without_dots(f"dsfusion/{namespace}")
        self._states = Destination(f"{base}/{{frame}}/{{entity}}")
        self._origin = {"name": "dsfusion", "sw_version": version("dsfusion")}
        self.availability = f"{base}/availability"
        self.birth = f"{prefix}/status"
        """Where Home Assistant says that it has started."""
        configs = Pattern(f"{prefix}/+/dsfusion/+/config")
        self.patterns = [self._states, Pattern(self.availability), configs]
        """All that is published."""

    def _id(self, frame: str, entity: str) -> str:
        """An id has few characters to choose from, so a hash keeps similar names apart."""
        digest = hashlib.sha256(encode([self._namespace, frame, entity])).hexdigest()[:12]
        return re.sub(r"[^A-Za-z0-9-]+", "_", f"{frame}_{entity}")[:48] + f"_{digest}"

    def state_topic(self, frame: str, entity: str) -> str:
        return _without_dots(self._states.topic(frame, entity))

    def config_topics(self, frame: str, entity: str) -> list[str]:
        device = self._id(frame, entity)
        return [
            f"{self._prefix}/{component}/dsfusion/{device}_{name}/config"
            for name, component in _COMPONENTS.items()
        ]

    def configs(self, frame: str, entity: str, hypotheses: Sequence[str]) -> list[bytes]:
        """One for each of `config_topics`."""
        device = self._id(frame, entity)
        state = self.state_topic(frame, entity)
        shared = {
            "state_topic": state,
            "availability_topic": self.availability,
            "device": {"identifiers": [f"dsfusion_{device}"], "name": entity, "model": frame},
            "origin": self._origin,
        }
        own: dict[str, dict[str, Any]] = {
            "decision": {"device_class": "enum", "options": list(hypotheses)},
            "probability": {"unit_of_measurement": "%", "state_class": "measurement"},
            "status": {"device_class": "enum", "options": list(STATUSES)},
            "problem": {"device_class": "problem"},
        }
        for name, attributes in (("probability", "probabilities"), ("problem", "health")):
            own[name]["json_attributes_topic"] = state
            own[name]["json_attributes_template"] = f"{{{{ value_json.{attributes} | tojson }}}}"
        return [
            encode(
                {"name": name.title(), "unique_id": f"dsfusion_{device}_{name}"}
                | {"value_template": f"{{{{ value_json.{name} }}}}"}
                | own[name]
                | shared
            )
            for name in _COMPONENTS
        ]


def _without_dots(topic: str) -> str:
    """RabbitMQ would deliver each as a slash."""
    return topic.replace(".", "%2E")


def state_payload(result: Result, health: Sequence[HealthEvent]) -> bytes:
    """Whole percents, so that slow decay does not fill Home Assistant's database."""
    percents = {name: round(100 * share) for name, share in result.probability.items()}
    problems = [event for event in health if event.state != "muted"]
    return encode(
        {
            "decision": result.decision,
            "probability": percents.get(result.decision or ""),
            "status": result.status,
            "problem": "ON" if problems else "OFF",
            "probabilities": {"hypotheses": percents},
            "health": {
                "sources": {event.source: event.state for event in health[:20]},
                "details": [f"{event.source} {event.detail}" for event in health[:20]],
            },
        }
    )
