"""The function behind each method. It gets the connection and the method's typed parameters."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from counterfoil.protocols.copilot.base import Message

Handler = Callable[[Any, Any], Awaitable[Message | None]]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[str, Handler] = {}


def serves(*methods: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(methods, handler))
        return handler

    return register
