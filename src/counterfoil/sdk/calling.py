"""One call from a program, through every round of questions, to its last answer."""

import asyncio
import contextvars
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from counterfoil import rawjson
from counterfoil.engine import (
    NO_EXTRA,
    Call,
    Stoppable,
    Toolbox,
    through_rounds,
    wait_for_answer,
)
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer
from counterfoil.sdk.added import AddedServers
from counterfoil.sdk.asking import HookChannel
from counterfoil.sdk.home_loop import HomeLoop
from counterfoil.sdk.hooks import Hooks, Progress
from counterfoil.sdk.operations import Operations
from counterfoil.sdk.outcomes import result_of
from counterfoil.sdk.output import ToolOutput, output_of
from counterfoil.sdk.results import ToolResult
from counterfoil.sdk.steps import note_of, once_for_step
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.interface import Caller

# Servers report progress only when asked. The source puts a token of its own in place of this.
_WITH_PROGRESS = {"_meta": rawjson.Raw(b'{"progressToken":0}')}


@dataclass(frozen=True, slots=True)
class Setting:
    """What all the calls of one `Tools` share."""

    toolbox: Toolbox
    added: AddedServers
    home: HomeLoop
    hooks: Hooks
    caller: Caller
    operations: Operations


class Calling:
    """`result` and `output` run on the home loop, once. Cancelling either is Stop."""

    def __init__(
        self,
        setting: Setting,
        tool: str,
        arguments: Mapping[str, Any] | str | None,
        key: str | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self.home = setting.home
        self._setting = setting
        self._tool = tool
        self._arguments = arguments
        self._key = key
        self._progress = progress
        self._waiter: Stoppable | None = None

    async def result(self) -> ToolResult:
        if not isinstance(self._tool, str):
            raise UsageError("Call a tool by its name, as in call('create_ticket', {...}).")
        if self._key is not None and not (isinstance(self._key, str) and self._key):
            raise UsageError("A key is a text that is not empty, such as 'order-17'.")
        if self._tool == self._setting.toolbox.naming.status_tool:
            raise UsageError("The status tool is for models. A program uses tools.operations.")
        answer = await self._answer(_encode(self._arguments), by_program=True)
        return result_of(answer, self._setting.operations)

    async def output(self, step: str | None) -> ToolOutput:
        try:
            arguments = _encode(self._arguments)
        except UsageError as error:
            return output_of(answers.refused(error))
        if step is None:
            return output_of(await self._answer(arguments))
        note = note_of(step, self._setting.caller.principal, self._tool, arguments)
        engine = self._setting.toolbox.engine
        return output_of(await once_for_step(engine, note, partial(self._answer, arguments)))

    def stop(self) -> None:
        """The caller has left. If the answer had come, it is kept for the next identical call."""
        if self._waiter is not None:
            self._waiter.stop("stop")

    async def _answer(
        self, arguments: bytes, operation_id: str | None = None, *, by_program: bool = False
    ) -> Answer:
        setting = self._setting
        channel = HookChannel(self._tool, arguments, setting.hooks, self._progress)
        operation_id = operation_id or setting.toolbox.engine.new_operation_id()
        call = Call(
            self._tool,
            arguments,
            setting.caller,
            self._key,
            extra=_WITH_PROGRESS if channel.wants_progress else NO_EXTRA,
            channel=channel,
            operation_id=operation_id,
            by_program=by_program,
        )

        async def respond(server: str, method: str, params: bytes) -> bytes:
            return await setting.added.answerers.get(server, channel.request)(method, params)

        setting.added.variables[operation_id] = contextvars.copy_context()
        try:
            return await through_rounds(setting.toolbox.engine, call, self._submit, respond)
        except asyncio.CancelledError:
            self.stop()
            raise
        finally:
            del setting.added.variables[operation_id]

    async def _submit(self, call: Call) -> Answer:
        def submit(deliver: Callable[[Answer], None]) -> Stoppable:
            self._waiter = self._setting.toolbox.submit(call, deliver)
            return self._waiter

        return await wait_for_answer(submit)


def _encode(arguments: Mapping[str, Any] | str | None) -> bytes:
    try:
        if isinstance(arguments, str):
            text = arguments.strip().encode(errors="surrogatepass") or b"{}"
            rawjson.members(text)
            return text
        if arguments is None or isinstance(arguments, Mapping):
            encoded = rawjson.dumps(values := dict(arguments or {}))
            if b"null" in encoded:
                _check_finite(values)
            return encoded
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The arguments are not a JSON object: {error}.") from None
    raise UsageError(
        f"The arguments are a {type(arguments).__name__}. Give a dict of them by name."
    )


def _check_finite(value: object) -> None:
    """The encoder writes NaN and infinity as null, which a tool would read as "not given"."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no {value}")
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            _check_finite(part)
