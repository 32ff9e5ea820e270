"""What the decorator makes of a function, and how one run of it ends."""

import asyncio
import dataclasses
import datetime
import functools
import json
import threading
from typing import Annotated, Literal

import pytest
from pydantic import Field

from counterfoil.errors import CounterfoilError
from counterfoil.sources.function_context import Cancellation, Failed, Lost, NotRun, ToolContext
from counterfoil.sources.function_run import FunctionRun
from counterfoil.sources.function_tool import as_tool, tool

DEADLINE_S = 30


def start(function, arguments=None):
    ended = asyncio.get_running_loop().create_future()
    context = ToolContext(operation_id="operation", key="key")
    run = FunctionRun(
        as_tool(function), json.dumps(arguments or {}).encode(), context, ended.set_result
    )
    run.start()
    return run, ended, context.cancellation


async def ending_of(function, arguments=None):
    return await start(function, arguments)[1]


def test_the_schema_comes_from_hints_and_docstring():
    @tool
    def page(
        who: str,
        context: ToolContext,
        level: Literal["low", "high"] = "low",
        times: int = Field(1, ge=1),
    ) -> None:
        """Page a person.

        Args:
            who: Their handle.
        """

    assert (page.name, page.description) == ("page", "Page a person.")
    assert page.input_schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["who"],
        "properties": {
            "who": {"type": "string", "description": "Their handle."},
            "level": {"type": "string", "enum": ["low", "high"], "default": "low"},
            "times": {"type": "integer", "minimum": 1, "default": 1},
        },
    }


async def test_arguments_arrive_as_the_types_that_were_hinted():
    @dataclasses.dataclass
    class Room:
        floor: int

    seen = []

    def book(room: Room, /, day: datetime.date, schema: str, *, _id: int = Field(7), into=seen):
        into.append((room, day, schema, _id))

    await ending_of(book, {"room": {"floor": 2}, "day": "2030-01-02", "schema": "s"})
    assert seen == [(Room(2), datetime.date(2030, 1, 2), "s", 7)]


async def test_what_a_partial_fixed_cannot_be_set_by_the_caller():
    def send(text: str, account: str):
        return account

    fixed = tool(functools.partial(send, account="ours"), name="send")
    assert (await ending_of(fixed, {"text": "hi"})).text == "ours"
    assert (await ending_of(fixed, {"text": "hi", "account": "theirs"})).kind == "not_run"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "count"),
        ({"count": "hunter2"}, "count"),
        ({"count": 0}, "greater"),
        ({"count": 1, "x": 1}, "x"),
    ],
)
async def test_arguments_that_do_not_fit_are_refused_unrun(arguments, problem):
    ran = []

    def order(count: Annotated[int, Field(gt=0)]):
        ran.append(count)

    ending = await ending_of(order, arguments)
    assert (ending.kind, ran) == ("not_run", [])
    assert problem in ending.text
    assert "hunter2" not in ending.text


def takes_anything(**anything): ...
def takes_a_lock(lock: threading.Thread): ...
def names_nothing(value: "Undefined"): ...  # noqa: F821
def method(self): ...
def fine(title: str): ...
def generates():
    yield


@pytest.mark.parametrize(
    ("function", "options", "advice"),
    [
        (takes_anything, {}, "Name each parameter"),
        (takes_a_lock, {}, "JSON cannot carry"),
        (names_nothing, {}, "Undefined"),
        (method, {}, "from an instance"),
        (generates, {}, "generator"),
        (lambda: None, {}, "Pass name="),
        ("a_name", {}, "name="),
        (fine, {"efect": "read"}, "did you mean 'effect'"),
        (fine, {"lookup": fine, "fence": fine}, "a lookup or a fence"),
        (fine, {"lookup": "find"}, "must be a function"),
        (fine, {"identity": ["titel"]}, "no parameter 'titel'"),
        (fine, {"settle_after": "5s"}, "lookup"),
        (fine, {"failures": ["ValueError"]}, "exception classes"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_advice(function, options, advice):
    with pytest.raises(CounterfoilError, match=advice):
        tool(function, **options)


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize(
    ("error", "options", "kind"),
    [
        (TimeoutError(), {}, "lost"),
        (ConnectionResetError(), {}, "lost"),
        (KeyError("id"), {}, "lost"),
        (SystemExit(1), {}, "lost"),
        (Lost("no answer"), {"failures": (Exception,)}, "lost"),
        (NotRun("closed today"), {}, "not_run"),
        (Failed("no such queue"), {}, "failed"),
        (KeyError("id"), {"failures": (LookupError,)}, "failed"),
        (KeyError("id"), {"failures": KeyError}, "failed"),
        (KeyError("id"), {"effect": "read"}, "failed"),
    ],
)
async def test_what_an_exception_claims(error, options, kind, sync):
    def fail():
        raise error

    async def fail_async():
        raise error

    ending = await ending_of(tool(fail if sync else fail_async, **options))
    assert (ending.kind, ending.error) == (kind, error)


async def test_an_undeclared_exceptions_text_is_not_quoted(caplog):
    def leak():
        raise OSError("https://example.test/?token=hunter2")

    ending = await ending_of(leak)
    assert "OSError" in ending.text
    assert "test_function_tool.py" in caplog.text
    assert "hunter2" not in ending.text + caplog.text


async def test_a_value_without_a_json_form_is_still_a_success():
    circle = []
    circle.append(circle)
    values = [circle, object(), b"\xff", float("nan"), "\ud800", {(1, 2): 3}]
    while values:
        ending = await ending_of(tool(lambda: values.pop(), name="give"))
        assert json.loads(ending.as_mcp_result())["isError"] is False


async def test_an_async_function_behind_a_sync_wrapper_is_awaited():
    async def work():
        return "done"

    assert (await ending_of(tool(lambda: work(), name="wrapped"))).text == "done"


async def test_a_run_cancelled_before_it_began_did_not_run():
    ran = []
    run, ended, _ = start(tool(lambda: ran.append(1), name="note"))
    run.cancel("stop")
    assert ((await ended).kind, ran) == ("not_run", [])


async def test_an_async_function_is_cancelled():
    began = asyncio.Event()

    async def wait():
        began.set()
        await asyncio.Event().wait()

    run, ended, signal = start(wait)
    await began.wait()
    run.cancel("stop")
    assert ((await ended).kind, signal.reason) == ("cancelled", "stop")


@pytest.mark.parametrize(("gives_up", "kind"), [(True, "cancelled"), (False, "result")])
async def test_a_thread_hears_the_signal_and_its_late_result_is_kept(gives_up, kind):
    began = threading.Event()

    def wait(context: ToolContext):
        began.set()
        assert context.cancellation.wait(DEADLINE_S)
        if gives_up:
            context.cancellation.raise_if_cancelled()

    run, ended, _ = start(wait)
    await asyncio.to_thread(began.wait)
    run.cancel("stop")
    assert (await ended).kind == kind


async def test_the_signal_fires_after_success_too():
    _, ended, signal = start(fine, {"title": "x"})
    await signal.wait_async()
    assert ((await ended).kind, signal.reason) == ("result", "finished")


def test_the_signal_fires_when_the_loop_shuts_down():
    began = threading.Event()

    def wait(context: ToolContext):
        began.set()
        context.cancellation.wait(DEADLINE_S)

    async def leave_it_running():
        _, ended, signal = start(wait)
        await asyncio.to_thread(began.wait)
        return ended, signal

    ended, signal = asyncio.run(leave_it_running())
    assert (signal.reason, ended.result().kind) == ("shutdown", "lost")


def test_a_callback_that_blocks_or_raises_harms_no_other():
    signal, unblock, heard = Cancellation(), threading.Event(), threading.Semaphore(0)
    signal.add_callback(unblock.wait)
    signal.add_callback(lambda: 1 / 0)
    signal.add_callback(heard.release)
    assert signal.cancel("stop")
    assert not signal.cancel("again")
    signal.add_callback(heard.release)
    assert heard.acquire(timeout=DEADLINE_S)
    assert heard.acquire(timeout=DEADLINE_S)
    unblock.set()
