"""One session with a server: the requests that are open on it, and the one end that each gets.

A request is `refused` only when it is certain that it did not run. Anything else is `lost`.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from counterfoil import rawjson
from counterfoil.protocols.mcp import headers
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.sources.interface import Caller, Channel, Listener, Reply, SourceError
from counterfoil.sources.mcp import chain, outbound, replies
from counterfoil.sources.mcp.exchange import (
    HANDSHAKES,
    LISTEN,
    AwaitedReply,
    ServerExchange,
    Transport,
)
from counterfoil.sources.mcp.inbound import Audience, Inbound
from counterfoil.sources.mcp.server_log import ServerLog
from counterfoil.sources.mcp.strays import StrayErrors
from counterfoil.wire.messages import (
    EMPTY,
    Message,
    RequestId,
    Unreadable,
    encode_error,
    encode_notification,
    encode_request,
)

REMEMBERED = 64
"""How many ended requests stay known: a second reply may correct an error, and a task goes on."""
MAX_TASKS = 10_000

_NO_HEADERS: Mapping[str, str] = {}


class Owner(Audience, Protocol):
    """Whom a connection serves."""

    @property
    def log_level(self) -> str | None: ...

    def only_reads(self, tool: str) -> bool: ...

    def turned_away(self, tool: str, error: Reply) -> bool: ...

    def mirrors(self, tool: str) -> headers.Mirrors: ...

    def on_retired(self, connection: "Connection", cause: SourceError) -> None: ...


class Connection:
    def __init__(
        self,
        log: ServerLog,
        ids: Iterator[int],
        make_transport: Callable[["Connection"], Transport],
        *,
        routed_by_headers: bool = False,
    ) -> None:
        self.log = log
        self.error = log.error
        self.owner: Owner | None = None
        self.version: str | None = None
        self.modern = self.is_gateway = False
        self.retired: SourceError | None = None
        """Why it takes no more requests. Those that are open may still be answered."""
        self.pending: dict[RequestId | None, ServerExchange] = {}
        self._unheeded: set[RequestId | None] = set()
        """Requests whose late reply is no fault, such as a greeting that we gave up on."""
        self.answered: dict[RequestId | None, ServerExchange] = {}
        self.task_holders: dict[str, str] = {}
        """By task id, the operation that was given it last."""
        self._ids = ids
        self._routed_by_headers = routed_by_headers
        self._strays = StrayErrors(self._awaited, self._give_up)
        self._quiet = asyncio.Event()
        self._inbound = Inbound(self)
        self.transport = make_transport(self)

    @property
    def busy(self) -> bool:
        return any(self._awaited())

    @property
    def is_asked(self) -> bool:
        """Whether the server waits for an answer."""
        return self._inbound.has_questions

    @property
    def mirrors_arguments(self) -> bool:
        """Whether requests carry the `Mcp-*` routing headers."""
        return self.modern and self._routed_by_headers

    def speak(self, version: str | None) -> None:
        self.version, self.modern = version, is_modern(version)
        self._strays.notified = True

    def post(self, message: bytes) -> None:
        """Send a notification or a reply, as well as can be done."""
        self._strays.notified = True
        self.transport.post(message)

    def unheeded_ping(self) -> bytes:
        self._unheeded.add(request_id := next(self._ids))
        return encode_request(request_id, "ping")

    def prepare(
        self, method: str, params: dict[str, object], caller: Caller, listener: Listener
    ) -> ServerExchange:
        return ServerExchange(self, next(self._ids), method, params, caller, listener)

    async def ask(
        self, method: str, params: Mapping[str, object], caller: Caller, waiter: AwaitedReply
    ) -> Reply:
        """Send a request once and await its reply. Cancelling this cancels it upstream."""
        exchange = self.prepare(method, dict(params), caller, waiter)
        try:
            self.send(exchange)
            outcome = await waiter.outcome
        finally:
            if method not in HANDSHAKES:
                self.cancel(exchange, "the caller stopped waiting")
            elif exchange.request_id in self.pending:
                self._unheeded.add(exchange.request_id)
            self.abandon(exchange)
        if isinstance(outcome, SourceError):
            raise outcome
        return outcome

    async def fetch(
        self,
        method: str,
        params: Mapping[str, object],
        caller: Caller,
        channel: Channel | None = None,
    ) -> Reply:
        """`ask`, and once more with new credentials if the first were turned away."""
        waiter = AwaitedReply(channel)
        try:
            return await self.ask(method, params, caller, waiter)
        except SourceError:
            if not waiter.may_retry or self.retired:
                raise
        return await self.ask(method, params, caller, AwaitedReply(channel))

    def send(self, exchange: ServerExchange) -> None:
        if self.retired:
            exchange.listener.refused(self.retired, retry=True)
            return
        owner, params, routing = self.owner, exchange.params, _NO_HEADERS
        try:
            if self.modern or "_meta" in params:
                version = self.version if self.modern else None
                level = owner.log_level if owner else None
                params = outbound.params_for_server(exchange, version, level)
            if self.mirrors_arguments:
                routing = outbound.routing_headers(exchange, owner.mirrors if owner else None)
            body = rawjson.dumps(params) if params else None
        except ValueError as error:
            exchange.listener.refused(
                SourceError(f"the request is not valid: {error}"), retry=False
            )
            return
        self.pending[exchange.request_id] = exchange
        message = encode_request(exchange.request_id, exchange.method, body)
        self.transport.request(exchange, message, routing)

    def cancel(self, exchange: ServerExchange, reason: str) -> None:
        if exchange.cancelled or exchange.request_id not in self.pending:
            return
        exchange.cancelled = self._strays.notified = True
        params = rawjson.dumps({"requestId": exchange.request_id, "reason": reason})
        self.transport.cancel(exchange, encode_notification("notifications/cancelled", params))
        self._note_quiet()

    def abandon(self, exchange: ServerExchange) -> None:
        self.answered.pop(exchange.request_id, None)
        if self._take(exchange) and exchange.job is not None:
            exchange.job.cancel()

    def retire(self, cause: SourceError) -> None:
        """Take no more requests."""
        if self.retired is None:
            self.retired = cause
            self._note_quiet()
            if self.owner is not None:
                self.owner.on_retired(self, cause)

    async def until_quiet(self) -> None:
        """Wait until it is retired and nobody awaits a reply on it."""
        await self._quiet.wait()

    async def close(self) -> None:
        cause = self.error("was disconnected before it replied")
        self.retire(cause)
        self._inbound.close()
        try:
            await self.transport.close()
        finally:
            self.on_end(cause)

    # What follows is called by the transport.

    def on_message(self, message: Message, origin: ServerExchange | None = None) -> None:
        """`origin` is the request on whose own stream the message came."""
        if message.method is not None:
            self._inbound.receive(message.method, message, origin)
            return
        request_id = _as_issued(message.id)
        exchange = self.pending.get(request_id)
        is_stray = message.id is None and bool(message.error)
        if is_stray and origin is None:
            self.log.warn("sent an error that names no request")
            self._strays.add()
        elif (exchange := origin if is_stray else exchange) and self._take(exchange):
            self._strays.notified = False
            self._deliver(exchange, message)
        elif (earlier := self.answered.pop(request_id, None)) and message.result:
            self._deliver(earlier, message, again=True)
        elif request_id not in self._unheeded:
            self.log.warn(f"skipped a reply that no request waits for (id {message.id!r:.40})")

    def on_unreadable(self, problem: Unreadable, origin: ServerExchange | None = None) -> None:
        exchange = None
        if problem.is_reply or problem.reason == EMPTY:  # as JavaScript writes an undefined result
            exchange = self.pending.get(_as_issued(problem.id), origin)
        if exchange is not None:
            self.lose(exchange, self.error(f"replied, but its reply {problem.reason}"))
        elif problem.is_reply or b'"jsonrpc"' in problem.head:  # no payload goes into the log
            self.log.warn(f"skipped a message that {problem.reason}")
            if problem.id is not None and b'"method"' in problem.head:
                self.post(encode_error(problem.id, problem.as_error().body))
        else:
            self.log.warn("skipped output that is not JSON-RPC: ", problem.head[:200])

    def refuse(
        self,
        exchange: ServerExchange,
        cause: SourceError,
        *,
        retry: bool,
        reply: Reply | None = None,
    ) -> None:
        if self._take(exchange):
            exchange.listener.refused(cause, retry=retry, reply=reply)

    def lose(self, exchange: ServerExchange, cause: SourceError) -> None:
        if self._take(exchange):
            exchange.listener.lost(cause)

    def on_end(self, cause: SourceError, *, worker_ended: bool = False) -> None:
        """No reply can come any more."""
        self.retire(cause)
        self.answered.clear()
        for exchange in list(self.pending.values()):
            if exchange.job is not None:
                exchange.job.cancel()
            if not exchange.sent:
                self.refuse(exchange, cause, retry=True)
            elif not (worker_ended and exchange.cancelled):
                self.lose(exchange, cause)
            elif self._take(exchange):
                exchange.listener.ended()

    def _awaited(self) -> Iterator[ServerExchange]:
        return (e for e in self.pending.values() if not e.cancelled and e.method != LISTEN)

    def _take(self, exchange: ServerExchange) -> bool:
        if self.pending.pop(exchange.request_id, None) is None:
            return False
        if self.retired:
            self._note_quiet()
        return True

    def _note_quiet(self) -> None:
        if self.retired and not self.busy:
            self._quiet.set()

    def _deliver(self, exchange: ServerExchange, message: Message, *, again: bool = False) -> None:
        listener, owner, is_call = exchange.listener, self.owner, exchange.method == "tools/call"
        try:
            as_task, modern_call = "task" in exchange.params, is_call and self.modern
            reply = replies.read_reply(message, asked_for_task=as_task, modern_call=modern_call)
        except ValueError as error:
            if not again:
                self._remember(exchange)
                listener.lost(self.error(f"replied with {error}"))
            return
        reply.secrets = self.log.redact.secrets
        is_plain = reply.kind == "result" and not self.is_gateway
        if is_plain or not is_call or again or owner is None:
            listener.replied(reply)
            return
        tool = str(exchange.params["name"])
        if reply.is_error and owner.turned_away(tool, reply):
            listener.refused(self.error("has no such tool"), retry=False, reply=reply)
            return
        if reply.task_id is not None:
            _keep_latest(self.task_holders, reply.task_id, exchange.operation_id, MAX_TASKS)
        if reply.is_error or reply.kind == "task":
            self._remember(exchange)
        trusted = self.is_gateway and not owner.only_reads(tool)
        chain.report(reply, listener, self.log.name, trusted=trusted)

    def _give_up(self, exchange: ServerExchange) -> None:
        if self._take(exchange):
            self._remember(exchange)
            exchange.listener.lost(self.error("answered with an error that has no id"))

    def _remember(self, exchange: ServerExchange) -> None:
        exchange.params = {}
        _keep_latest(self.answered, exchange.request_id, exchange, REMEMBERED)


def _keep_latest(latest: dict[Any, Any], key: object, value: object, limit: int) -> None:
    latest[key] = value
    if len(latest) > limit:
        del latest[next(iter(latest))]


def _as_issued(request_id: RequestId | None) -> RequestId | None:
    """We issue only integers, so a server that quotes one can mean nothing else."""
    if isinstance(request_id, str) and request_id.isdecimal() and len(request_id) < 20:
        return int(request_id)
    return request_id
