"""What is posted for an event: its id, its body in each format, and its signature."""

import base64
import hashlib
import hmac
import html
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from fusion.errors import printable
from workers.webhook_settings import WebhookSettings

_SLACK_CHARACTERS = 3000
"""The most that Slack takes in one block."""


class EventFields(msgspec.Struct, gc=False):
    """Those fields of a change or a health event that filters and messages use."""

    frame: str
    entity: str | None
    time: float
    cause: Any = None
    decision: str | None = None
    status: str = ""
    suspect: str | None = None
    probability: dict[str, float] = {}
    source: str = ""
    state: str = ""
    detail: str = ""


read_fields = msgspec.json.Decoder(EventFields).decode


class WebhookEvent(NamedTuple):
    """One entry of a shard's changes or health stream."""

    stream: str
    shard: int
    key: str
    """The stream's key in Redis."""
    entry_id: str
    data: bytes
    fields: EventFields

    @property
    def location(self) -> tuple[str, int, str]:
        return self.stream, self.shard, self.entry_id

    @property
    def id(self) -> str:
        """The same at every try, and from any notifier.

        A failover can publish a change again under another entry id, so that is left out where the
        `cause` tells events apart. Without one, two events can have the very same data.
        """
        origin = self.key if self.fields.cause else f"{self.key} {self.entry_id}"
        return f"msg_{hashlib.sha256(origin.encode() + self.data).hexdigest()[:32]}"

    def passes(self, table: WebhookSettings) -> bool:
        fields = self.fields
        filters: list[tuple[Sequence[str] | None, str]]
        filters = [(table.events, self.stream), (table.frames, fields.frame)]
        if self.stream == "changes":
            filters += [(table.decisions, fields.decision or ""), (table.statuses, fields.status)]
        else:
            filters.append((table.states, fields.state))
        return all(allowed is None or value in allowed for allowed, value in filters)


def body_of(event: WebhookEvent, body_format: str) -> bytes:
    if body_format == "slack":
        return msgspec.json.encode(_for_slack(_sentence(event.stream, event.fields)))
    return msgspec.json.encode(
        {
            "type": "change" if event.stream == "changes" else "health",
            "timestamp": datetime.fromtimestamp(event.fields.time, UTC),
            "data": msgspec.Raw(event.data),
        }
    )


def _sentence(stream: str, event: EventFields) -> str:
    subject = f"{event.entity or 'All entities'} ({event.frame})"
    if stream == "health":
        return f"{subject}, {event.state.replace('_', ' ')}: {event.source} {event.detail}"
    parts = [event.decision or "no decision"]
    if event.decision in event.probability:
        parts.append(f"probability {event.probability[event.decision]:.0%}")
    if event.status != "ok":
        parts.append(f"status {event.status}")
    if event.suspect:
        parts.append(f"suspect {event.suspect}")
    return f"{subject}: {', '.join(parts)}"


def _for_slack(sentence: str) -> dict[str, Any]:
    """No name can become a mention, a link, an emoji or a style. `text` is for notifications."""
    escaped = html.escape(printable(sentence), quote=False)
    text = re.sub(r"&\w*$", "", escaped[:_SLACK_CHARACTERS])
    block = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    return {"text": text, "blocks": [block], "mrkdwn": False, "unfurl_links": False}


def headers_of(event: WebhookEvent, body: bytes, signing_keys: Sequence[bytes]) -> dict[str, str]:
    """Those of Standard Webhooks 1.0.0. The timestamp is that of this try."""
    message_id, now = event.id, str(int(time.time()))
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": now,
    }
    if signing_keys:
        signed = f"{message_id}.{now}.".encode() + body
        digests = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in signing_keys)
        headers["webhook-signature"] = " ".join(f"v1,{digest.decode()}" for digest in digests)
    return headers
