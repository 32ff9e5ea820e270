"""Puts questions to a modern caller, which cannot be sent a request.

The caller's request is answered with `input_required`, while the work behind it stays open. The
caller repeats the request with its answers and our `requestState`, which joins it to that work.
Nothing is dispatched again.
"""

import asyncio
import hmac
import itertools
import secrets

from counterfoil import rawjson
from counterfoil.gateway.asking import CAPABILITY_FOR
from counterfoil.gateway.codes import caller_gone
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.params import object_of, value_of
from counterfoil.rawjson import Raw
from counterfoil.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError

PATIENCE_SECONDS = 15 * 60
"""How long a person has to answer. After it, the caller counts as having stopped waiting."""
METHODS_WITH_ROUNDS = ("tools/call", "prompts/get", "resources/read")
JOIN_POLL_SECONDS = 0.05
_PREFIX = "counterfoil-question."


class RoundStates:
    """Issues each `requestState` for one use, by one principal, on the request that it answers."""

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(32)
        self._open: dict[str, Rounds] = {}

    def issue(self, rounds: "Rounds", exchange: Exchange) -> str:
        state = self._sign(secrets.token_urlsafe(16), exchange)
        self._open[state] = rounds
        return state

    def withdraw(self, state: str) -> None:
        self._open.pop(state, None)

    def redeem(self, request: Exchange) -> "Rounds | None":
        """The work that a request returns to. None if a server issued its state."""
        state = value_of(request.params, "requestState")
        if not isinstance(state, str) or not state.startswith(_PREFIX):
            return None
        nonce = state.removeprefix(_PREFIX).partition(".")[0]
        if not (state.isascii() and hmac.compare_digest(state, self._sign(nonce, request))):
            raise RpcError(
                INVALID_PARAMS,
                "This requestState was not issued for this request, or the gateway has restarted.",
            )
        if state not in self._open:
            raise RpcError(INVALID_PARAMS, "This requestState was used already, or has expired.")
        return self._open.pop(state)

    def take_over(self, exchange: Exchange) -> None:
        """A call that joins one whose caller walked away from a question would wait for ever."""
        if exchange.waiter is None or exchange.rounds is not None:
            return
        if (joined := exchange.waiter.operation_id) is None:
            asyncio.get_running_loop().call_later(JOIN_POLL_SECONDS, self.take_over, exchange)
        elif left := [rounds for rounds in self._open.values() if rounds.operation_id == joined]:
            left[0].pass_to(exchange)

    def __bool__(self) -> bool:
        return bool(self._open)

    def _sign(self, nonce: str, exchange: Exchange) -> str:
        target = {name: exchange.params.get(name) for name in ("name", "uri", "arguments")}
        subject = rawjson.dumps([nonce, exchange.caller.principal, exchange.method, target])
        signature = hmac.digest(self._secret, rawjson.canonical(subject), "sha256")
        return f"{_PREFIX}{nonce}.{signature.hex()}"


class Rounds:
    """The open questions of one exchange."""

    def __init__(self, exchange: Exchange, states: RoundStates) -> None:
        self._exchange = exchange
        self._states = states
        self._numbers = itertools.count(1)
        self._questions: dict[str, tuple[dict[str, object], asyncio.Future[bytes]]] = {}
        self._away: tuple[str, asyncio.TimerHandle] | None = None
        self._final_reply: tuple[bytes, bool] | None = None
        self._closed = False

    @property
    def operation_id(self) -> str | None:
        waiter = self._exchange.waiter
        return None if waiter is None else waiter.operation_id

    async def ask(self, method: str, params: bytes) -> bytes:
        if self._closed or self._final_reply:
            raise caller_gone()
        if method not in CAPABILITY_FOR or self._exchange.method not in METHODS_WITH_ROUNDS:
            raise RpcError(METHOD_NOT_FOUND, f"This client cannot be sent {method} now.")
        loop = asyncio.get_running_loop()
        key, answer = f"question-{next(self._numbers)}", loop.create_future()
        self._questions[key] = ({"method": method, "params": Raw(params or b"{}")}, answer)
        loop.call_soon(self._send_round)  # questions asked together travel together
        try:
            result: bytes = await answer
            return result
        finally:
            del self._questions[key]

    def _send_round(self) -> None:
        exchange = self._exchange
        asked = {key: asks for key, (asks, answer) in self._questions.items() if not answer.done()}
        if not asked or exchange.outlet is None:
            return
        state = self._states.issue(self, exchange)
        timer = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, exchange.stop, "timeout")
        self._away = (state, timer)
        result = {"resultType": "input_required", "inputRequests": asked, "requestState": state}
        exchange.write(rawjson.dumps(result), False, exchange)

    def resume(self, request: Exchange) -> Exchange:
        """Go on under the request with which the caller came back. Open questions are put again."""
        self._came_back()
        exchange = self._exchange
        exchange.session, exchange.id = request.session, request.id
        exchange.meta, exchange.outlet = request.meta, request.outlet
        exchange.session.track(exchange)
        if self._final_reply:
            exchange.end(*self._final_reply)
            return exchange
        try:
            answers = object_of(request.params.get("inputResponses"), "inputResponses")
        except RpcError:
            answers = {}
        for key, (_, answer) in self._questions.items():
            if key in answers and not answer.done():
                answer.set_result(bytes(answers[key]))
        self._send_round()
        return exchange

    def pass_to(self, successor: Exchange) -> None:
        """The caller made the call afresh and joined it, so the questions are put to that call."""
        self._came_back()
        abandoned, self._exchange = self._exchange, successor
        abandoned.rounds, successor.rounds = None, self
        abandoned.stop("disconnect")
        self._send_round()

    def keep_for_return(self, body: bytes, is_error: bool) -> bool:
        """The work has ended. True if the caller is away, and gets this reply when it is back."""
        if self._away is None:
            self.close()
            return False
        self._final_reply = (body, is_error)
        return True

    def close(self) -> None:
        self._closed = True
        self._came_back()
        for _, answer in self._questions.values():
            if not answer.done():
                answer.set_exception(caller_gone())

    def _came_back(self) -> None:
        if self._away is not None:
            (state, timer), self._away = self._away, None
            self._states.withdraw(state)
            timer.cancel()
