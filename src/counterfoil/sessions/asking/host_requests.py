"""Requests from the runtime to one of a session's clients. Each ends once, answered or not."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from counterfoil import rawjson
from counterfoil.errors import CounterfoilError
from counterfoil.protocols.copilot.base import Message, read
from counterfoil.sessions.hosts import SessionClient
from counterfoil.sources.mcp.redaction import scrub
from counterfoil.wire.messages import RpcError
from counterfoil.wire.peer import PeerClosedError

T = TypeVar("T")

_MAX_MESSAGE_CHARACTERS = 500
_LEFT = "the host left before it answered"


class NoAnswerError(CounterfoilError):
    """The host failed, left or stayed silent. The text says which, and is for the host alone."""


class HostRequests:
    def __init__(self, deadline_s: Callable[[], float]) -> None:
        self._deadline_s = deadline_s
        self._open: dict[asyncio.Timeout, SessionClient] = {}

    async def send(self, client: SessionClient, method: str, params: Message, result: type[T]) -> T:
        if client.request is None or client.gone:
            raise NoAnswerError(_LEFT)
        wait = asyncio.timeout(within_s := self._deadline_s())
        try:
            async with wait:
                self._open[wait] = client
                return read(await client.request(method, rawjson.dumps(params)), result)
        except TimeoutError:
            why = f"no answer came within {within_s:g} s" if wait in self._open else _LEFT
        except PeerClosedError:
            why = _LEFT
        except RpcError as error:
            why = f"the host reported an error: {scrub(error.message)[:_MAX_MESSAGE_CHARACTERS]}"
        except ValueError as error:
            why = f"the host's answer cannot be read: {error}"
        finally:
            self._open.pop(wait, None)
        raise NoAnswerError(why)

    def end_those_to(self, client: SessionClient) -> None:
        for wait in [wait for wait, asked in self._open.items() if asked is client]:
            del self._open[wait]
            if not wait.expired():
                wait.reschedule(0)
