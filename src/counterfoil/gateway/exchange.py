"""One request of a caller, from its arrival to its reply. It is the way back to the caller."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any, Protocol

from counterfoil import rawjson
from counterfoil.clients import ClientProfile
from counterfoil.engine import DeniedError, Stoppable, StopReason
from counterfoil.errors import CounterfoilError
from counterfoil.gateway.asking import ask_person, require_capability
from counterfoil.gateway.codes import DENIED, SERVER_FAILED
from counterfoil.gateway.directory import SERVER_INFO, Upstream, explain
from counterfoil.gateway.outlet import Answered, Outlet
from counterfoil.gateway.params import Members, value_of
from counterfoil.gateway.sampling import SAMPLE
from counterfoil.protocols.mcp import names
from counterfoil.protocols.mcp.translation import error_for, result_for
from counterfoil.sources.interface import Caller, Choice, Reply
from counterfoil.wire.messages import (
    INTERNAL_ERROR,
    RequestId,
    RpcError,
    encode_error,
    encode_notification,
    encode_result,
)

logger = logging.getLogger(__name__)

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
_PROGRESS, _LOG = "notifications/progress", "notifications/message"


class SessionOfExchange(Protocol):
    """What an exchange needs from the session that it arrived in."""

    def track(self, exchange: "Exchange") -> None: ...
    def answered(self, exchange: "Exchange", call: Answered | None) -> None: ...
    def ended(self, exchange: "Exchange") -> None: ...
    def missed(self) -> None: ...
    async def put(self, exchange: "Exchange", method: str, params: bytes) -> bytes: ...
    async def admit_sampling(self, exchange: "Exchange", params: bytes) -> bytes: ...


class OpenQuestions(Protocol):
    async def ask(self, method: str, params: bytes) -> bytes: ...
    def keep_for_return(self, body: bytes, is_error: bool) -> bool: ...
    def close(self) -> None: ...


class Exchange:
    """Ends once, by `reply`, `fail` or `stop`.

    `outlet` is None when it has ended, and while a modern caller is away answering a question.
    That caller's next request then gives it a new id and outlet.
    """

    __slots__ = (
        "began",
        "caller",
        "id",
        "meta",
        "method",
        "modern",
        "outlet",
        "params",
        "profile",
        "rounds",
        "session",
        "task",
        "upstream",
        "waiter",
    )

    def __init__(
        self,
        session: SessionOfExchange,
        request_id: RequestId,
        method: str,
        params: Members,
        meta: Members,
        caller: Caller,
        profile: ClientProfile,
        modern: bool,
        outlet: Outlet,
    ) -> None:
        self.session = session
        self.id = request_id
        self.method = method
        self.params = params
        self.meta = meta
        self.caller = caller
        self.profile = profile
        self.began = time.monotonic()
        self.modern = modern
        self.outlet: Outlet | None = outlet
        self.upstream: Upstream | None = None
        self.waiter: Stoppable | None = None
        self.task: asyncio.Task[None] | None = None
        self.rounds: OpenQuestions | None = None

    def run(self, work: Coroutine[Any, Any, Reply | None]) -> None:
        """Go on in a task. What it returns or raises is the reply; None leaves that to others."""
        self.task = asyncio.create_task(self._run(work))
        self.task.add_done_callback(lambda _: work.close())  # it may be stopped before it starts

    async def _run(self, work: Coroutine[Any, Any, Reply | None]) -> None:
        try:
            reply = await work
            if reply is not None:
                (self.fail if reply.kind == "rpc_error" else self.reply)(reply.body)
        except RpcError as error:
            self.fail(error.body)
        except DeniedError as error:
            self.fail(RpcError(DENIED, str(error)).body)
        except CounterfoilError as error:
            self.fail(RpcError(SERVER_FAILED, explain(error)).body)
        except Exception:
            logger.exception("%s could not be served", self.method)
            self.fail(RpcError(INTERNAL_ERROR, "counterfoil failed. Its log has the cause.").body)

    def reply(self, result: bytes) -> None:
        self.end(result_for(self.caller.protocol_version, self.method, result, SERVER_INFO), False)

    def fail(self, error: bytes) -> None:
        self.end(error_for(self.caller.protocol_version, error), True)

    def end(self, body: bytes, is_error: bool) -> None:
        """Send the reply as it is. The engine hears if the caller cannot have received it."""
        waiter, self.waiter = self.waiter, None
        if self.rounds is None or not self.rounds.keep_for_return(body, is_error):
            self.write(body, is_error, waiter)
            self.session.ended(self)
        elif waiter is not None:
            waiter.stop("disconnect")

    def write(self, body: bytes, is_error: bool, call: Answered | None) -> None:
        """Answer the present request. `call` is stopped if the answer does not get through."""
        outlet, self.outlet = self.outlet, None
        if outlet is None:
            if call is not None:
                call.stop("disconnect")
            return
        self.session.answered(self, call)
        if is_error:
            outlet.finish(encode_error(self.id, body), RpcError.from_body(body).code, call)
        else:
            outlet.finish(encode_result(self.id, body), None, call)

    def stop(self, reason: StopReason = "stop") -> None:
        """The caller waits no longer."""
        waiter, self.waiter = self.waiter, None
        if waiter is not None:
            waiter.stop(reason)
            self.session.missed()
        if self.task is not None:
            self.task.cancel()
        if self.rounds is not None:
            self.rounds.close()
        outlet, self.outlet = self.outlet, None
        if outlet is not None:
            self.session.answered(self, None)
            outlet.finish(None)
        self.session.ended(self)

    def delivered(self) -> None:
        """A round of questions was written. The call goes on, so there is nothing to record."""

    # What follows is the `Channel`.

    def notify(self, method: str, params: bytes) -> None:
        outlet = self.outlet
        if outlet is None or (outlet.congested and method in (_PROGRESS, _LOG)):
            return
        if self.modern and method == _LOG and not self._wants_log(params):
            return
        if self.rounds is not None and method == _PROGRESS:
            if "progressToken" not in self.meta:
                return
            token = self.meta["progressToken"]  # each round brings its own
            params = rawjson.dumps({**rawjson.members(params), "progressToken": token})
        outlet.send(encode_notification(method, params))

    def _wants_log(self, params: bytes) -> bool:
        wanted = value_of(self.meta, names.LOG_LEVEL)
        if wanted not in LOG_LEVELS:
            return False
        level = value_of(rawjson.members(params), "level")
        return level not in LOG_LEVELS[: LOG_LEVELS.index(wanted)]

    async def request(self, method: str, params: bytes) -> bytes:
        if method == SAMPLE:
            params = await self.session.admit_sampling(self, params)
        return await self._put(method, params)

    async def ask(self, question: str, *, offer_always: bool = False) -> Choice | None:
        return await ask_person(self.caller, self._put, question, offer_always=offer_always)

    async def _put(self, method: str, params: bytes) -> bytes:
        require_capability(self.caller, method)
        return await self.session.put(self, method, params)
