"""The policy's `webhook` key."""

from collections.abc import Mapping

import msgspec


class WebhookSettings(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    headers: Mapping[str, str] = {}
    after: float = 30.0
    """How many seconds an operation must stay unconfirmed. Lookups settle most within a few."""

    def __repr__(self) -> str:
        return "WebhookSettings(...)"  # A webhook's URL is often its secret.
