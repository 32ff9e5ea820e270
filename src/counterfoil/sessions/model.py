"""What a session asks of a model and gets back, whichever API serves it.

A conversation is kept in the form of chat completions. Each `ModelApi` translates from that.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.protocols.copilot.events import (
    AnswerNotes,
    ApiName,
    AssistantMessage,
    RequestedTool,
)
from counterfoil.protocols.copilot.sessions import JsonSchemaFormat

ChatMessage = dict[str, Any]
Json = dict[str, Any]

SIGNED = "signed"
"""The key of a `ChatMessage` under which its `Completion.signed` is kept, with the model's name."""


class ModelError(CounterfoilError):
    """The model gave no usable answer."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


class ContextOverflowError(ModelError):
    """The request is too long for the model's window. A shorter one may work."""


class BrokenAnswerError(ModelError):
    """The answer began and did not end. The same request may work."""


class ModelQuery(msgspec.Struct, kw_only=True):
    model: str
    messages: Sequence[ChatMessage]
    tools: Sequence[Json] = ()
    """Each has a `name`, a `description` and `parameters`."""
    reasoning_effort: str | None = None
    max_output_tokens: int | None = None
    response_format: JsonSchemaFormat | None = None


class TokenCount(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class ModelCall(msgspec.Struct):
    """A tool call as the model wrote it."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    extra_content: Any = None


class Completion(msgspec.Struct, kw_only=True):
    """A whole answer."""

    api: ApiName
    model: str = ""
    message_id: str = ""
    text: str = ""
    calls: list[ModelCall] = []
    reasoning: str = ""
    signed: list[Json | None] = []
    """Reasoning in the provider's own form, which it wants back unchanged.

    Where an API checks the order, these are all the parts of the answer, with None for each call.
    """
    usage: TokenCount | None = None
    cut_by: str | None = None
    """The provider's word for what stopped the model early, such as `length`."""

    def as_event(self, prompt_id: str, requests: list[RequestedTool]) -> AssistantMessage:
        event = AssistantMessage(self.message_id, self.text, prompt_id, requests or None)
        if self.reasoning or self.signed:
            event.reasoning_text = self.reasoning or None
            event.counterfoil = AnswerNotes(self.api, self.model, self.signed or None)
        return event


class AnswerListener(Protocol):
    """Hears of a streamed answer while it is written."""

    def text(self, added: str) -> None: ...

    def retrying(self, why: str) -> None:
        """The text so far is void, and the answer begins again."""


class ModelApi(Protocol):
    """One request to one API, and the reading of its answer. It makes no I/O."""

    name: ClassVar[ApiName]
    vendor: ClassVar[str]
    """The package whose client carries it."""
    path: ClassVar[str]

    def request(self, query: ModelQuery, *, streamed: bool) -> Json:
        """The body. Members that are None or empty are left out when it is sent."""

    def read(self, received: bytes) -> str:
        """Take in the response, or one event of its stream, and return the text that it adds.

        Raises `ModelError` if that holds an error, and `ValueError` if it is not of this API.
        """

    def completion(self) -> Completion | None:
        """None if the answer never came to its end."""
