"""From a message to a report. What is wrong with one is left for the worker to name."""

from typing import Any

import msgspec

from workers.mqtt.topics import NAMES, Subscription
from workers.wire import MAX_ENTRY_BYTES, encode

_decode = msgspec.json.Decoder().decode


def to_entry(
    subscription: Subscription, topic: str, payload: bytes, time_us: int | None
) -> bytes | None:
    """A report's JSON, dated `time_us` unless it has its own time. None if it has neither."""
    try:
        fields = _fields(subscription, _parse(payload))
        if fields.get("time") is None:
            if time_us is None:
                return None
            fields["time"] = time_us / 1e6
        # The topic wins over the payload: a broker's access rules guard only topics.
        names = subscription.names(topic.split("/"))
        return encode(subscription.defaults | fields | names | {"topic": topic})
    except (ValueError, RecursionError):
        # No worker takes this for a report, and the rejected stream then shows both.
        return (encode(topic) + b" " + payload)[: MAX_ENTRY_BYTES + 1]


def _parse(payload: bytes) -> Any:
    """JSON, or else text. An empty payload clears a topic, so it withdraws the reading."""
    if len(payload) > MAX_ENTRY_BYTES:
        raise ValueError("too large")
    try:
        return _decode(payload)
    except msgspec.DecodeError:
        text = payload.decode("utf-8-sig").strip(" \t\r\n\0")
        return _decode(text) if text.startswith(("{", "[")) else text or None


def _fields(subscription: Subscription, content: Any) -> dict[str, Any]:
    if not isinstance(content, dict):
        return {"value": content}
    picked = {name: _pick(content, path) for name, path in subscription.picks.items()}
    if "value" in picked:
        is_missing = picked["value"] is msgspec.UNSET
        return _present(picked | ({"payload": content} if is_missing else {}))

    # Devices send their own serial number as "id", which would make each reading a resend.
    if "mass" not in content and "entity" not in content:
        content.pop("id", None)
    fields = {name: content.pop(name) for name in (*NAMES, "time", "id") if name in content}
    is_report = "mass" in content or "value" in content
    return fields | (content if is_report else {"value": content}) | _present(picked)


def _pick(content: Any, path: list[str]) -> Any:
    for name in path:
        content = content.get(name, msgspec.UNSET) if isinstance(content, dict) else msgspec.UNSET
    return content


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not msgspec.UNSET}
