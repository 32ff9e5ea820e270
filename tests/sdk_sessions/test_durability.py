"""Draining, typed errors and the history methods, through the Python API."""

import asyncio

import pytest

import counterfoil
from counterfoil import Runtime
from counterfoil.testing import ModelFailure, Pause, ToolUse
from tests.support.sessions import options

# A child process adds nothing here to what TCP shows, and takes seconds to start.
pytestmark = pytest.mark.parametrize("transport", ["in_process", "tcp"])

ORDER = ToolUse("order", {"part": "toner"})


async def test_stop_lets_a_turn_and_its_queue_finish(runtime, model, shop):
    model.add(ORDER, "Ordered.", "Welcome.")
    session = await runtime.create_session(options(model, shop.order, principal="ann"))
    answers = asyncio.gather(*map(session.send_and_wait, ["Order it", "Thanks"]))
    context = await shop.placed("toner")
    assert (context.principal, context.session_id) == ("ann", session.id)
    stopping = asyncio.create_task(runtime.stop(timeout=60))
    await asyncio.sleep(0)
    shop.go_on.set()
    await stopping
    assert (await answers, shop.cancelled) == (["Ordered.", "Welcome."], [])


async def test_a_turn_that_outlasts_stop_is_continued_elsewhere(new_runtime, model, shop):
    shop.go_on.set()
    model.add(ORDER, [pause := Pause()], "Ordered.")
    first = await new_runtime()
    session = await first.create_session(options(model, shop.order))
    await session.send("Order it", key="k")
    await pause.reached()
    await first.stop(timeout=0.05)

    second = await new_runtime()
    given = options(model, shop.order)
    session = await second.resume_session(session.id, given, continue_pending_work=True)
    assert await session.send_and_wait("Order it", key="k") == "Ordered."
    assert shop.orders == ["toner"]


async def test_errors_have_types_and_causes(runtime, model, ledger, transport):
    with pytest.raises(counterfoil.SessionNotFoundError):
        await runtime.resume_session("never")
    model.add(ModelFailure(402, "No credit."))
    session = await runtime.create_session(options(model))
    async with Runtime.in_process(ledger=ledger) as other:
        with pytest.raises(counterfoil.SessionInUseError):
            await other.resume_session(session.id)
    for is_retry in (False, True):
        with pytest.raises(counterfoil.TurnError, match="No credit") as raised:
            await session.send_and_wait("Hello", key="k")
        assert (raised.value.type, raised.value.status_code) == ("model", 402)
        assert (raised.value.__cause__ is not None) == (transport == "in_process" and not is_retry)
    with pytest.raises(counterfoil.SessionError) as raised:
        await session.send("Other", key="k")
    assert raised.value.type == "key_conflict"


async def test_an_exception_is_held_until_the_user_says_and_the_host_gets_advice(runtime, model):
    effects, events, choices = [], [], iter(["not sure", "run it again"])

    def order(part: str) -> str:
        effects.append(part)
        raise TimeoutError

    given = options(model, order, on_event=events.append, elicit=lambda _: {"allow": next(choices)})
    session = await runtime.create_session(given)
    for count in (1, 1, 2):
        model.add(ORDER, "Unsure.")
        await session.send_and_wait("Order it")
        assert len(effects) == count
    result = next(event for event in events if event.type == "tool.execution_complete")
    assert "counterfoil.Failed" in result.data["error"]["message"]
    assert result.text == model.requests[-1].tool_results[0]
    assert "counterfoil.Failed" not in result.text


async def test_history_is_compacted_forked_and_truncated(runtime, model):
    model.add("One.", "Two.", "They counted.")
    session = await runtime.create_session(options(model))
    await session.send_and_wait("First")
    await session.send_and_wait("Second")
    assert (await session.compact()).endswith("They counted.")
    second = next(event for event in await session.history() if event.text == "Second")
    fork = await runtime.resume_session(await session.fork(before=second.id), options(model))
    await session.truncate(second.id)
    for each in (session, fork):
        model.add("Three.")
        await each.send_and_wait("Third")
        assert [m["content"] for m in model.requests[-1].messages[1:]] == ["First", "One.", "Third"]
