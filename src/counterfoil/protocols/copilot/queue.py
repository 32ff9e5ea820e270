"""The messages that wait for a session's turn to end."""

from typing import Literal

from counterfoil.protocols.copilot.base import Message


class QueuedMessage(Message):
    id: str
    kind: Literal["message"]
    display_text: str
    agent_mode: Literal["interactive"]
    message_id: str


class QueuedMessages(Message):
    items: list[QueuedMessage]
    steering_messages: list[str]
    """Those with the mode `immediate`."""


class Removal(Message):
    removed: bool


class Processing(Message):
    processing: bool
