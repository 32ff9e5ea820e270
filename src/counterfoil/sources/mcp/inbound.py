"""Routes a server's own requests and notifications to the caller whom they concern.

A connection serves one principal, so whichever channel is chosen is never another's.
"""

import asyncio
from typing import Protocol

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.errors import CounterfoilError
from counterfoil.protocols.mcp import names
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Channel, SourceError
from counterfoil.sources.mcp.exchange import LISTEN, ServerExchange
from counterfoil.sources.mcp.server_log import ServerLog
from counterfoil.wire import messages
from counterfoil.wire.messages import Message, RequestId, RpcError

MAX_QUESTIONS = 1024
"""Open requests from one server. Each waits for a person or a model, so real use has a few."""

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_NEVER_OF_A_CALL = ("/list_changed", "/resources/updated", "/tasks/status")
_NOBODY = RpcError(messages.INTERNAL_ERROR, "No caller is waiting who could answer this request.")
_TOO_MANY = RpcError(messages.INTERNAL_ERROR, f"More than {MAX_QUESTIONS} requests are open.")
_FAILED = RpcError(messages.INTERNAL_ERROR, "The caller could not answer this request.")


class Audience(Protocol):
    """Takes what belongs to no call."""

    @property
    def channel(self) -> Channel | None: ...

    def on_notification(self, method: str, params: bytes) -> None: ...


class Receiver(Protocol):
    """The connection, as far as routing needs it."""

    log: ServerLog
    modern: bool
    pending: dict[RequestId | None, ServerExchange]
    answered: dict[RequestId | None, ServerExchange]

    @property
    def owner(self) -> Audience | None: ...

    def post(self, message: bytes) -> None: ...

    def lose(self, exchange: ServerExchange, cause: SourceError) -> None: ...


class Inbound:
    def __init__(self, connection: Receiver) -> None:
        self._connection = connection
        self._background = Background()
        self._questions: dict[RequestId, asyncio.Task[None]] = {}

    @property
    def has_questions(self) -> bool:
        return bool(self._questions)

    def receive(self, method: str, message: Message, origin: ServerExchange | None) -> None:
        params = bytes(message.params)
        if params in (b"", b"null"):
            params = b"{}"
        if message.id is not None:
            self._on_request(message.id, method, params, origin)
            return
        try:
            self._on_notification(method, params, origin)
        except (ValueError, KeyError, TypeError):
            self._connection.log.warn(f"skipped a malformed {method:.80}")

    def close(self) -> None:
        self._background.cancel()

    def _on_notification(self, method: str, params: bytes, origin: ServerExchange | None) -> None:
        if method == "notifications/progress":
            self._on_progress(method, rawjson.members(params))
            return
        if method == "notifications/cancelled":
            self._on_cancelled(rawjson.loads(params)["requestId"])
            return
        if self._connection.modern:
            params, subscription = _without_subscription(params)
            origin = self._connection.pending.get(subscription, origin)
        channel = None
        if method == ACKNOWLEDGED:
            if origin is None or (channel := origin.listener.channel) is None:
                return
        elif not method.endswith(_NEVER_OF_A_CALL) and (call := self._call_behind(origin)):
            channel = call.listener.channel
        if channel is not None:
            channel.notify(method, params)
        elif self._connection.owner is not None:
            self._connection.owner.on_notification(method, params)

    def _on_progress(self, method: str, params: dict[str, Raw]) -> None:
        connection = self._connection
        token = rawjson.loads(params["progressToken"])
        running = connection.pending.get(token)
        exchange = running or connection.answered.get(token)
        if exchange is None or exchange.progress_token is None or exchange.cancelled:
            return
        channel = exchange.listener.channel
        if channel is None and running is None and connection.owner is not None:
            channel = connection.owner.channel  # a task goes on after its call was answered
        if channel is not None:
            restored = {**params, "progressToken": exchange.progress_token}
            channel.notify(method, rawjson.dumps(restored))

    def _on_cancelled(self, request_id: RequestId) -> None:
        connection = self._connection
        if question := self._questions.get(request_id):
            question.cancel()
        elif (listen := connection.pending.get(request_id)) and listen.method == LISTEN:
            connection.lose(listen, connection.log.error("ended the subscription"))

    def _call_behind(self, origin: ServerExchange | None) -> ServerExchange | None:
        """The call that a server's message is about. On stdio and legacy SSE nothing names it,
        so take the newest, and prefer one whose caller is not already answering a question."""
        if origin is not None:
            return None if origin.method == LISTEN else origin
        chosen = None
        for exchange in reversed(self._connection.pending.values()):
            if exchange.method == LISTEN or exchange.cancelled or not exchange.listener.channel:
                continue
            if not exchange.questions:
                return exchange
            chosen = chosen or exchange
        return chosen

    def _on_request(
        self, request_id: RequestId, method: str, params: bytes, origin: ServerExchange | None
    ) -> None:
        post = self._connection.post
        if method == "ping":
            post(messages.encode_result(request_id, b"{}"))
            return
        call = self._call_behind(origin)
        channel = call.listener.channel if call else None
        if channel is None and not (call and call.cancelled) and self._connection.owner:
            channel = self._connection.owner.channel
        if channel is None or len(self._questions) >= MAX_QUESTIONS:
            post(messages.encode_error(request_id, (_TOO_MANY if channel else _NOBODY).body))
            return
        task = self._background.start(self._relay(request_id, method, params, channel))
        self._questions[request_id] = task
        if call is not None:
            call.questions += 1
        task.add_done_callback(lambda _: self._forget(request_id, call))

    def _forget(self, request_id: RequestId, call: ServerExchange | None) -> None:
        self._questions.pop(request_id, None)
        if call is not None:
            call.questions -= 1

    async def _relay(
        self, request_id: RequestId, method: str, params: bytes, channel: Channel
    ) -> None:
        reply = messages.encode_error(request_id, _FAILED.body)
        try:
            reply = messages.encode_result(request_id, await channel.request(method, params))
        except RpcError as error:
            reply = messages.encode_error(request_id, error.body)
        except CounterfoilError as error:
            failure = RpcError(messages.INTERNAL_ERROR, str(error))
            reply = messages.encode_error(request_id, failure.body)
        finally:
            task = asyncio.current_task()
            if task is None or not task.cancelling():
                self._connection.post(reply)


def _without_subscription(params: bytes) -> tuple[bytes, RequestId | None]:
    parts = rawjson.members(params)
    meta = rawjson.members(parts.pop("_meta", b"{}"))
    subscription = meta.pop(names.SUBSCRIPTION_ID, None)
    if subscription is None:
        return params, None
    return rawjson.dumps({**parts, "_meta": meta} if meta else parts), rawjson.loads(subscription)
