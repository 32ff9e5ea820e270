"""One caller's side of a connection: its open requests, its handshake, and our requests to it.

A legacy caller has one session for as long as it is connected. Modern callers have no state, so
over HTTP those of one principal share a session that does not look at request ids.
"""

import asyncio
import itertools
import logging

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.clients import UNKNOWN_CLIENT
from counterfoil.gateway.codes import caller_gone
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.following import SessionFollower
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.outlet import Answered, Batch, Outlet
from counterfoil.gateway.params import Members, object_of, profile_of, value_of
from counterfoil.gateway.rounds import Rounds
from counterfoil.protocols.mcp import names
from counterfoil.protocols.mcp.versions import LATEST_LEGACY, negotiate_legacy
from counterfoil.sources.interface import Caller
from counterfoil.sources.mcp.exchange import LISTEN
from counterfoil.wire import messages
from counterfoil.wire.messages import Message, RequestId, RpcError, Unreadable

logger = logging.getLogger(__name__)

CROSSING_SECONDS = 30
CROSSING_BYTES = 4 * 1024 * 1024
"""A client may cancel just as we reply. Replies are remembered for this long, or this much."""
_CALL_BYTES = 4096
"""About what a remembered call takes, without its arguments."""


class McpSession:
    """`outlet` carries what belongs to no request. Without one, the session is the shared kind."""

    def __init__(
        self, gateway: Gateway, bearer: Caller, outlet: Outlet | None, name: str = ""
    ) -> None:
        self.gateway = gateway
        self.bearer = bearer
        """The caller, as far as its door says who it is."""
        self.principal = bearer.principal
        self.outlet = outlet
        self.name = name
        self.caller: Caller | None = None
        self.profile = UNKNOWN_CLIENT
        self._discovery: Exchange | None = None
        self.initialized = asyncio.Event()
        self.open: dict[RequestId, Exchange] = {}
        self._answered: dict[RequestId, Answered] = {}
        self._answered_before: dict[RequestId, Answered] = {}
        self._kept_bytes = 0
        self._ageing: asyncio.TimerHandle | None = None
        self._asked: dict[RequestId | None, asyncio.Future[bytes]] = {}
        self.request_ids = itertools.count(1)
        self._input_ended = False

    @property
    def is_at_rest(self) -> bool:
        """Neither side waits for the other, but for news."""
        return not self._asked and all(each.method == LISTEN for each in self.open.values())

    def receive(self, message: Message | Unreadable, outlet: Outlet) -> Exchange | None:
        """Act on one message. `outlet` is finished once if `expects_reply(message)`."""
        if isinstance(message, Unreadable):
            self._on_unreadable(message, outlet)
        elif message.method is None:
            self._on_reply(message)
        elif message.id is None:
            self._on_notification(message.method, message)
        else:
            try:
                params = object_of(message.params, "params")
                meta = object_of(params["_meta"], "params._meta") if "_meta" in params else {}
            except RpcError as error:
                outlet.finish(messages.encode_error(message.id, error.body), error.code)
                return None
            return self.start(message.id, message.method, params, meta, outlet)
        return None

    def receive_batch(self, batch: list[Message | Unreadable], outlet: Outlet) -> list[Exchange]:
        gathering = Batch(outlet, sum(map(expects_reply, batch)))
        return [exchange for message in batch if (exchange := self.receive(message, gathering))]

    def start(
        self, request_id: RequestId, method: str, params: Members, meta: Members, outlet: Outlet
    ) -> Exchange | None:
        """Begin to serve a request. Returns the exchange that will answer it."""
        modern = names.PROTOCOL_VERSION in meta
        try:
            if modern:
                caller = self.gateway.callers.modern(self.bearer, meta)
                if names.CLIENT_INFO in meta or self.outlet is None:
                    self.profile = profile_of(bytes(meta.get(names.CLIENT_INFO, b"")))
            elif self.caller is None or method == "initialize":
                caller = self._meet(method, params)
            else:
                caller = self.caller
            exchange = Exchange(
                self, request_id, method, params, meta, caller, self.profile, modern, outlet
            )
            if modern and "requestState" in params:
                rounds = self.gateway.round_states.redeem(exchange)
                if rounds is not None:
                    return rounds.resume(exchange)
        except RpcError as error:
            outlet.finish(messages.encode_error(request_id, error.body), error.code)
            return None
        self._discovery = exchange if method == "server/discover" else None
        self.track(exchange)
        self.gateway.serve(exchange)
        return exchange

    def _meet(self, method: str, params: Members) -> Caller:
        """Settle who a legacy caller is. One that skips the handshake is served all the same."""
        hello = params if method == "initialize" else {}
        version = negotiate_legacy(value_of(hello, "protocolVersion") or LATEST_LEGACY)
        declared = hello.get("capabilities")
        caller = self.gateway.callers.make(self.bearer, version, declared, self.name)
        if "clientInfo" in hello:
            self.profile = profile_of(bytes(hello["clientInfo"]))
        if self._discovery is not None and method == "initialize":
            self._fall_back(self._discovery, caller)
        if method != "ping" and caller != self.caller:
            self.caller, followers = caller, self.gateway.followers
            follower = SessionFollower(
                followers, caller, self.outlet, self.initialized, self.request
            )
            followers.replace(self, follower)
        return caller

    def renew(self, bearer: Caller) -> None:
        """The principal shows another token, which may name other groups."""
        earlier, self.bearer = self.bearer, bearer
        if bearer != earlier and self.caller is not None:
            self.caller = replace(
                self.caller, among_others=bearer.among_others, groups=bearer.groups
            )
            if follower := self.gateway.followers.by_session.get(self):
                follower.caller = self.caller
                follower.reloaded()

    def _fall_back(self, discovery: Exchange, caller: Caller) -> None:
        """The client gave up on `server/discover`. It keeps the servers that this started."""
        if discovery.outlet is not None:
            discovery.fail(RpcError(messages.METHOD_NOT_FOUND, "initialize has replaced it.").body)
            discovery.stop()
        for upstream in self.gateway.directory.upstreams:
            upstream.source.hand_over(discovery.caller, caller)

    def track(self, exchange: Exchange) -> None:
        if self.outlet is not None:
            self.open[exchange.id] = exchange

    def answered(self, exchange: Exchange, call: Answered | None) -> None:
        """Keep the call for a while, as its cancellation may be on the way."""
        if self.open.get(exchange.id) is not exchange:
            return
        del self.open[exchange.id]
        if call is not None:
            if self._ageing is None or self._kept_bytes >= CROSSING_BYTES:
                self._age(more_to_come=True)
            self._kept_bytes += _CALL_BYTES + len(exchange.params.get("arguments", b""))
            self._answered[exchange.id] = call

    def ended(self, exchange: Exchange) -> None:
        self.gateway.ended(exchange)

    def missed(self) -> None:
        self.gateway.telling.notices.expect(self.principal)

    async def put(self, exchange: Exchange, method: str, params: bytes) -> bytes:
        if not exchange.modern:
            return await self.request(method, params, exchange.outlet)
        if exchange.rounds is None:
            if exchange.outlet is None:
                raise caller_gone()
            exchange.rounds = Rounds(exchange, self.gateway.round_states)
        return await exchange.rounds.ask(method, params)

    async def admit_sampling(self, exchange: Exchange, params: bytes) -> bytes:
        upstream = exchange.upstream or await self.gateway.listing.upstream_of(exchange)
        return await self.gateway.sampling.admit(upstream, self.principal, params, exchange.ask)

    def _age(self, more_to_come: bool = False) -> None:
        if self._ageing is not None:
            self._ageing.cancel()
        self._answered_before, self._answered, self._ageing = self._answered, {}, None
        self._kept_bytes = 0
        if more_to_come or self._answered_before:
            self._ageing = asyncio.get_running_loop().call_later(CROSSING_SECONDS, self._age)

    def _on_notification(self, method: str, message: Message) -> None:
        if method == "notifications/cancelled":
            self._on_cancelled(message)
        elif method == "notifications/initialized":
            self.initialized.set()
        elif self.caller is not None and method.startswith("notifications/"):
            upstreams = self.gateway.directory.upstreams
            # Progress and task status are about one server's request, and do not say whose.
            if len(upstreams) == 1 or method == "notifications/roots/list_changed":
                for upstream in upstreams:
                    upstream.source.notify(method, bytes(message.params), self.caller)

    def _on_cancelled(self, message: Message) -> None:
        try:
            params = object_of(message.params, "params")
            request_id, reason = value_of(params, "requestId"), value_of(params, "reason")
        except RpcError:
            return
        if type(request_id) not in (int, str, float):
            return
        if request_id in self.open:
            self.open[request_id].stop("stop")
            return
        self._note_stop(request_id)
        call = self._answered.pop(request_id, None) or self._answered_before.pop(request_id, None)
        habit = self.profile.cancels_answered_calls_with
        if call is not None and not (habit and str(reason).startswith(habit)):
            call.stop("stop")
            self.missed()

    def _note_stop(self, request_id: RequestId) -> None:
        """The request is not open. Where messages keep their order, it has ended."""

    def _on_unreadable(self, problem: Unreadable, outlet: Outlet) -> None:
        error = problem.as_error()
        logger.warning("A message from the client was refused: it %s.", problem.reason)
        if not problem.is_reply:
            outlet.finish(messages.encode_error(problem.id, error.body), error.code)
        elif (answer := self._asked.get(problem.id)) and not answer.done():
            answer.set_exception(error)

    def _on_reply(self, message: Message) -> None:
        answer = self._asked.get(message.id)
        if answer is None or answer.done():
            return
        if message.error:
            answer.set_exception(RpcError.from_body(message.error))
        else:
            answer.set_result(bytes(message.result))

    async def request(self, method: str, params: bytes, outlet: Outlet | None = None) -> bytes:
        """Send a legacy caller a request, on `outlet` if that still leads to it."""
        request_id = next(self.request_ids)
        message = messages.encode_request(request_id, method, params)
        if self._input_ended or not self._send(message, outlet):
            raise caller_gone()
        answer = self._asked[request_id] = asyncio.get_running_loop().create_future()
        try:
            result: bytes = await answer
            return result
        except asyncio.CancelledError:
            about = rawjson.dumps({"requestId": request_id})
            self._send(messages.encode_notification("notifications/cancelled", about), outlet)
            raise
        finally:
            del self._asked[request_id]

    def _send(self, message: bytes, outlet: Outlet | None) -> bool:
        return any(way is not None and way.send(message) for way in (outlet, self.outlet))

    def end_input(self) -> None:
        """The caller will send nothing more, so our requests to it fail."""
        self._input_ended = True
        self.initialized.set()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_exception(caller_gone())

    def doubt_answers(self) -> None:
        """The connection broke with output unread, so the latest replies may not have arrived."""
        for answered in (*self._answered_before.values(), *self._answered.values()):
            answered.stop("disconnect")

    def close(self) -> None:
        """The caller is gone: it stops waiting for every open request."""
        self.end_input()
        for exchange in list(self.open.values()):
            exchange.stop("disconnect")
        self.gateway.followers.replace(self, None)


def expects_reply(message: Message | Unreadable) -> bool:
    if isinstance(message, Unreadable):
        return not message.is_reply
    return message.method is not None and message.id is not None
