"""A message that was sent to a session, and the key by which a retry of it is known."""

import asyncio
import hashlib
import uuid
from typing import Self

import msgspec
from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError
from counterfoil.protocols.copilot.sessions import KEY_HEADER, SendParams
from counterfoil.sessions.records import MessageAccepted

MAX_KEY_CHARACTERS = 1024


class TurnEnding(msgspec.Struct):
    """How the turn of a message ended."""

    aborted: bool = False
    response: events.Event | None = None
    error: events.SessionError | None = None
    event_id: str | None = None
    cause: BaseException | None = None


def take_key(params: SendParams) -> tuple[SendParams, str | None]:
    """The key travels among the request headers, where every SDK can put it, and ends here."""
    headers = params.request_headers or {}
    others = {name: value for name, value in headers.items() if name.title() != KEY_HEADER}
    key = next((value for name, value in headers.items() if name not in others), None)
    if key is not None and not 0 < len(key) <= MAX_KEY_CHARACTERS:
        message = f"A message's key must have 1 to {MAX_KEY_CHARACTERS} characters."
        raise RequestError(message, INVALID_PARAMS)
    return replace(params, request_headers=others), key


class Prompt:
    def __init__(self, accepted: MessageAccepted, params: SendParams) -> None:
        self.id = accepted.message_id
        self.accepted = accepted
        self.params = params
        self.is_inherited = False
        """It was read from the ledger, and nobody has sent it again since."""
        self.ended: asyncio.Future[TurnEnding] = asyncio.get_running_loop().create_future()

    @classmethod
    def new(cls, params: SendParams, key: str | None) -> Self:
        """A key decides the message's id, so a retry gets the same one in any process."""
        content = params.prompt, params.attachments, params.mode, params.response_format
        accepted = MessageAccepted(str(uuid.uuid4()), *content, params.traceparent)
        if key is not None:
            name = rawjson.dumps([params.session_id, key]).decode()
            accepted.message_id = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
            accepted.digest = hashlib.sha256(rawjson.dumps(content[:2])).hexdigest()[:16]
        return cls(accepted, params)

    @classmethod
    def stored(cls, session_id: str, accepted: MessageAccepted) -> Self:
        params = SendParams(session_id, accepted.prompt, accepted.attachments, accepted.mode)
        params.response_format, params.traceparent = accepted.response_format, accepted.traceparent
        prompt = cls(accepted, params)
        prompt.is_inherited = True
        return prompt

    @property
    def is_urgent(self) -> bool:
        return self.params.mode == "immediate"

    def repeats(self, earlier: "Prompt") -> bool:
        """Without a key, whoever sends an inherited message again has taken it for lost."""
        if self.accepted.digest is not None:
            return self.id == earlier.id
        mine, theirs = self.params, earlier.params
        same = (mine.prompt, mine.attachments) == (theirs.prompt, theirs.attachments)
        return same and earlier.is_inherited

    def as_event(self) -> events.UserMessage:
        return events.UserMessage(self.params.prompt, self.id, self.params.attachments or None)
