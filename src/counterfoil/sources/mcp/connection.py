"""One session with a server: the requests that are open on it, and the one end that each gets.

A request is `refused` only when it is certain that it did not run. Anything else is `lost`.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from counterfoil import rawjson
from counterfoil.protocols.mcp import headers, requests
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.sources.interface import Caller, Channel, Listener, Reply, SourceError
from counterfoil.sources.mcp.exchange import HANDSHAKES, LISTEN, AwaitedReply, Exchange, Transport
from counterfoil.sources.mcp.inbound import Audience, Inbound
from counterfoil.sources.mcp.replies import read_reply, refusal_in
from counterfoil.sources.mcp.server_log import ServerLog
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
"""How many answered requests stay known: errors, which a second reply may correct, and tasks,
whose progress goes on."""

_NO_HEADERS: Mapping[str, str] = {}


class Owner(Audience, Protocol):
    """Whom a connection serves."""

    @property
    def log_level(self) -> str | None: ...

    def lists(self, tool: str) -> bool: ...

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
        self.modern = False
        self.retired: SourceError | None = None
        """Why it takes no more requests. Those that are open may still be answered."""
        self.pending: dict[RequestId | None, Exchange] = {}
        self._handshakes: set[RequestId | None] = set()
        """Greetings that we gave up on. A slow server answers them later, which is no fault."""
        self.answered: dict[RequestId | None, Exchange] = {}
        self._ids = ids
        self._routed_by_headers = routed_by_headers
        self._quiet = asyncio.Event()
        self._inbound = Inbound(self)
        self.transport = make_transport(self)

    @property
    def busy(self) -> bool:
        return any(not e.cancelled and e.method != LISTEN for e in self.pending.values())

    @property
    def mirrors_arguments(self) -> bool:
        """Whether requests carry the `Mcp-*` routing headers."""
        return self.modern and self._routed_by_headers

    def speak(self, version: str | None) -> None:
        self.version, self.modern = version, is_modern(version)

    def prepare(
        self, method: str, params: dict[str, object], caller: Caller, listener: Listener
    ) -> Exchange:
        return Exchange(self, next(self._ids), method, params, caller, listener)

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
                self._handshakes.add(exchange.request_id)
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

    def send(self, exchange: Exchange) -> None:
        if self.retired:
            exchange.listener.refused(self.retired, retry=True)
            return
        try:
            params = self._params_for_server(exchange)
            routing = self._routing(exchange) if self.mirrors_arguments else _NO_HEADERS
            body = rawjson.dumps(params) if params else None
        except ValueError as error:
            exchange.listener.refused(
                SourceError(f"the request is not valid: {error}"), retry=False
            )
            return
        self.pending[exchange.request_id] = exchange
        message = encode_request(exchange.request_id, exchange.method, body)
        self.transport.request(exchange, message, routing)

    def cancel(self, exchange: Exchange, reason: str) -> None:
        if exchange.cancelled or exchange.request_id not in self.pending:
            return
        exchange.cancelled = True
        params = rawjson.dumps({"requestId": exchange.request_id, "reason": reason})
        self.transport.cancel(exchange, encode_notification("notifications/cancelled", params))
        self._note_quiet()

    def abandon(self, exchange: Exchange) -> None:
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

    def on_message(self, message: Message, origin: Exchange | None = None) -> None:
        """`origin` is the request on whose own stream the message came."""
        if message.method is not None:
            self._inbound.receive(message.method, message, origin)
            return
        request_id = _as_issued(message.id)
        exchange = self.pending.get(request_id)
        if exchange is None and message.id is None and message.error:
            exchange = origin
        if exchange is not None and self._take(exchange):
            self._deliver(exchange, message)
        elif (earlier := self.answered.pop(request_id, None)) and message.result:
            self._deliver(earlier, message, again=True)
        elif request_id not in self._handshakes:
            self.log.warn(f"skipped a reply that no request waits for (id {message.id!r:.40})")

    def on_unreadable(self, problem: Unreadable, origin: Exchange | None = None) -> None:
        exchange = None
        if problem.is_reply or problem.reason == EMPTY:  # as JavaScript writes an undefined result
            exchange = self.pending.get(_as_issued(problem.id), origin)
        if exchange is not None:
            self.lose(exchange, self.error(f"replied, but its reply {problem.reason}"))
        elif problem.is_reply or b'"jsonrpc"' in problem.head:  # no payload goes into the log
            self.log.warn(f"skipped a message that {problem.reason}")
            if problem.id is not None and b'"method"' in problem.head:
                self.transport.post(encode_error(problem.id, problem.as_error().body))
        else:
            self.log.warn("skipped output that is not JSON-RPC: ", problem.head[:200])

    def refuse(
        self, exchange: Exchange, cause: SourceError, *, retry: bool, reply: Reply | None = None
    ) -> None:
        if self._take(exchange):
            exchange.listener.refused(cause, retry=retry, reply=reply)

    def lose(self, exchange: Exchange, cause: SourceError) -> None:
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

    def _take(self, exchange: Exchange) -> bool:
        if self.pending.pop(exchange.request_id, None) is None:
            return False
        if self.retired:
            self._note_quiet()
        return True

    def _note_quiet(self) -> None:
        if self.retired and not self.busy:
            self._quiet.set()

    def _deliver(self, exchange: Exchange, message: Message, *, again: bool = False) -> None:
        try:
            reply = read_reply(message, asked_for_task="task" in exchange.params)
        except ValueError:
            if not again:
                exchange.listener.lost(self.error("replied with a result that is not an object"))
            return
        reply.secrets = self.log.redact.secrets
        if reply.kind != "result" and exchange.method == "tools/call" and not again:
            reply.secrets = self.log.redact.all_secrets
            if why := self._refusal(exchange, reply):
                exchange.listener.refused(self.error(why), retry=False, reply=reply)
                return
            if reply.kind != "input_required":
                exchange.params = {}
                self.answered[exchange.request_id] = exchange
                if len(self.answered) > REMEMBERED:
                    del self.answered[next(iter(self.answered))]
        exchange.listener.replied(reply)

    def _refusal(self, exchange: Exchange, reply: Reply) -> str | None:
        if reply.kind not in ("rpc_error", "tool_error") or self.owner is None:
            return None
        tool = str(exchange.params["name"])
        listed = self.owner.lists(tool)
        why = refusal_in(reply, tool, listed=listed, modern=self.modern)
        if why and listed:
            self.owner.on_notification("notifications/tools/list_changed", b"{}")
        return why

    def _params_for_server(self, exchange: Exchange) -> dict[str, object]:
        params = exchange.params
        if not self.modern and "_meta" not in params:
            return params
        meta = requests.meta_of(params)
        if "progressToken" in meta:
            exchange.progress_token = meta["progressToken"]
            meta["progressToken"] = exchange.request_id
        if self.modern and self.version:
            params.pop("task", None)
            level = self.owner.log_level if self.owner else None
            requests.stamp(meta, self.version, exchange.caller.capabilities, level)
        else:
            requests.strip(meta)
        params.pop("_meta", None)
        return {**params, "_meta": meta} if meta else params

    def _routing(self, exchange: Exchange) -> Mapping[str, str]:
        name = exchange.params.get(headers.NAMED_BY.get(exchange.method, ""))
        if isinstance(name, rawjson.Raw):
            name = rawjson.loads(name)
        if not isinstance(name, str):
            return headers.routing_headers(exchange.method, None, {}, None)
        mirrors = self.owner.mirrors(name) if self.owner and exchange.method == "tools/call" else {}
        return headers.routing_headers(exchange.method, name, mirrors, exchange.raw("arguments"))


def _as_issued(request_id: RequestId | None) -> RequestId | None:
    """We issue only integers, so a server that quotes one can mean nothing else."""
    if isinstance(request_id, str) and request_id.isdecimal() and len(request_id) < 20:
        return int(request_id)
    return request_id
