"""`tools/call`. A call goes to the engine and nowhere else, with no task."""

import re
from functools import partial

from counterfoil import rawjson
from counterfoil.engine import Call, Toolbox
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.inputs import next_round, vetted
from counterfoil.gateway.params import Members, text_of, value_of
from counterfoil.gateway.relay import result
from counterfoil.gateway.rounds import RoundStates
from counterfoil.gateway.tasks import Tasks
from counterfoil.gateway.telling import Telling
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.presentation.results import mcp_reply
from counterfoil.protocols.mcp.names import KEY_META, OPERATION_META
from counterfoil.protocols.mcp.translation import result_for
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Reply
from counterfoil.wire.messages import INVALID_PARAMS, RpcError

KEY_PARAM = "idempotencyKey"
_TRACEPARENT = re.compile(rb'"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-')


class ToolCalls:
    def __init__(
        self, toolbox: Toolbox, tasks: Tasks, round_states: RoundStates, telling: Telling
    ) -> None:
        self._toolbox = toolbox
        self._tasks = tasks
        self._round_states = round_states
        self._telling = telling

    def call(self, exchange: Exchange, params: Members | None = None, number: int = 1) -> None:
        """`params` and `number` are those of a later round that we make for a legacy caller."""
        extra = (params or exchange.params).copy()
        name = text_of(extra, "name")
        del extra["name"]
        arguments: bytes | None = bytes(extra.pop("arguments", b"null"))
        if arguments == b"null":
            arguments = None
        elif arguments and arguments[:1] != b"{":
            raise RpcError(INVALID_PARAMS, "'arguments' must be a JSON object.")
        meta, key, trace_id = exchange.meta, None, None
        if KEY_META in meta or KEY_PARAM in extra:
            key = _take_key(extra, meta)
        if "traceparent" in meta and (trace := _TRACEPARENT.match(meta["traceparent"])):
            trace_id = trace[1].decode()
        request_id = str(exchange.id) if isinstance(exchange.id, float) else exchange.id
        call = Call(name, arguments, exchange.caller, key, request_id, extra, exchange, trace_id)
        call.confirms_delivery = True
        exchange.waiter = self._toolbox.submit(call, partial(self._deliver, exchange, number))
        if exchange.modern and self._round_states:
            self._round_states.take_over(exchange)

    def _deliver(self, exchange: Exchange, number: int, answer: Answer) -> None:
        is_error, body = mcp_reply(answer)
        reply, operation = answer.reply, answer.operation
        if operation is not None and not operation.settled:
            exchange.session.missed()
        if is_error:
            exchange.fail(body)
            return
        if reply is not None and operation is not None:
            if reply.kind == "input_required" and _asks(body):
                exchange.run(self._on_question(exchange, number, body))
                return
            if reply.kind == "task" and operation.task_id:
                self._tasks.note(
                    operation.principal, operation.task_id, operation.server, operation
                )
        if exchange.modern or b'"resultType"' in body:  # within the legacy era it passes unparsed
            body = result_for(exchange.caller.protocol_version, "tools/call", body)
        if answer.text:
            body = self._telling.made_visible(exchange, body, answer)
        if (
            answer.verdict is not Verdict.REPLY
            and "task" in exchange.params
            and not exchange.modern
        ):
            exchange.end(self._tasks.own.start(exchange.caller.principal, body), False)
        elif operation is None or (reply is not None and reply.kind == "task"):
            exchange.end(body, False)
        else:
            self._telling.send(exchange, body, operation)

    async def _on_question(self, exchange: Exchange, number: int, body: bytes) -> Reply | None:
        try:
            if exchange.modern:
                return Reply("input_required", await vetted(exchange, body))
            if exchange.waiter is not None:  # We put the question, and make the next call.
                exchange.waiter.delivered()
            params = await next_round(exchange, exchange.params, body, number)
        except RpcError as error:
            return _unanswered(body, error)
        self.call(exchange, params, number + 1)
        return None


def _take_key(extra: Members, meta: Members) -> str | None:
    """A server that saw the key too might refuse a repeat that a person has allowed."""
    keys = [value_of(meta, KEY_META), value_of(extra, KEY_PARAM)]
    given = [key for key in keys if key is not None]
    if not all(isinstance(key, str) and key for key in given):
        raise RpcError(INVALID_PARAMS, "An idempotency key must be a string that is not empty.")
    if len(set(given)) > 1:
        raise RpcError(INVALID_PARAMS, f"'{KEY_META}' and '{KEY_PARAM}' differ. Give one of them.")
    extra.pop(KEY_PARAM, None)
    if KEY_META in meta:
        extra["_meta"] = Raw(rawjson.dumps({k: v for k, v in meta.items() if k != KEY_META}))
    return given[0] if given else None


def _asks(body: bytes) -> bool:
    """The engine may have put its own words in place of a question that is no longer open."""
    return bool(value_of(rawjson.members(body), "resultType") == "input_required")


def _unanswered(question: bytes, cause: RpcError) -> Reply:
    operation = value_of(rawjson.members(question), "_meta")[OPERATION_META]
    text = (
        f"Not finished: the tool asked for input and did not get it. {cause} It may have done"
        f" part of its work before it asked (operation {operation['id']})."
    )
    content = [{"type": "text", "text": text}]
    return result({"content": content, "isError": True, "_meta": {OPERATION_META: operation}})
