"""Each request to a host is one run of its tool, so requests are the effects counted here."""

import asyncio
import gc
import json
import sys

import pytest

from counterfoil.protocols.copilot.base import RequestError
from counterfoil.testing.scripted_model import ToolUse
from tests.support.session_rig import tool

WRITE = ToolUse("write", {"title": "x"})
KEYED = tool(
    effect="keyed",
    key_argument="key",
    lookup={"tool": "find", "found": "structuredContent.found", "final": "structuredContent.final"},
)


def writes(count):
    return [ToolUse("write", {"n": n}) for n in range(count)]


async def start_write(host, *tools, **settings):
    host.model.add(WRITE)
    await host.create(*(tools or [tool()]), **settings)
    await host.send()
    return await host.requested()


async def test_results_stand_in_the_order_of_the_calls(host, model):
    model.add(writes(3))
    await host.create(tool())
    await host.send()
    await host.requested(3)
    for request in reversed(host.seen["external_tool.requested"]):
        assert await host.answer(request, result=f"result {request['arguments']['n']}")
    await host.wait("session.idle")
    assert model.requests[-1].tool_results == ["result 0", "result 1", "result 2"]


async def test_two_identical_calls_in_one_answer_both_run(host, model):
    model.add([WRITE, WRITE])
    await host.create(tool())
    await host.send()
    await host.answer(await host.requested(1), result="first")
    await host.answer(await host.requested(2), result="second")
    await host.wait("session.idle")
    assert model.requests[-1].tool_results == ["first", "second"]


async def test_the_second_of_two_identical_calls_is_held_if_the_first_is_unconfirmed(host, model):
    model.add([WRITE, WRITE])
    await host.create(tool())
    await host.send()
    await host.answer(await host.requested(), error="It timed out.")
    await host.wait("session.idle")
    assert (len(host.seen["external_tool.requested"]), host.codes()) == (1, ["unconfirmed", "held"])


async def test_a_second_answer_is_evidence_only(host, model):
    request = await start_write(host)
    assert await host.answer(request, result="first")
    assert not await host.answer(request, result="second")
    await host.wait("session.idle")
    assert model.requests[-1].tool_results == ["first"]
    assert (await host.operation(request))[1].count("replied") == 2
    assert len(host.seen["external_tool.completed"]) == 1


@pytest.mark.parametrize("ending", ["session.abort", "session.suspend", "session.detach"])
async def test_an_ending_completes_the_request_once_and_claims_nothing(host, ending):
    request = await start_write(host)
    await host.call(ending)
    assert host.seen["external_tool.completed"] == [{"requestId": request["requestId"]}]
    assert (await host.operation(request))[0] == "unconfirmed"
    (result,) = await host.history("tool.execution_complete")
    assert result["error"]["code"] == "unconfirmed"


async def test_a_silent_host_meets_the_deadline(host, model):
    request = await start_write(host, counterfoil={"hostTimeoutMs": 20})
    await host.wait("session.idle")
    assert host.seen["external_tool.completed"] == [{"requestId": request["requestId"]}]
    assert "did not answer within 0.02 s" in model.requests[-1].tool_results[0]
    assert host.codes() == ["unconfirmed"]


async def test_abort_tells_the_host_without_waiting_for_the_disk(host, service, monkeypatch):
    await start_write(host)
    ledger, disk = service.shared.ledger, asyncio.Event()

    def stalled(write):
        async def call(*arguments):
            await disk.wait()
            return await write(*arguments)

        return call

    monkeypatch.setattr(ledger, "commit", stalled(ledger.commit))
    monkeypatch.setattr(ledger.sessions, "append", stalled(ledger.sessions.append))
    aborting = asyncio.create_task(host.call("session.abort"))
    await host.wait("external_tool.completed")
    disk.set()
    await aborting
    assert host.order[-4:] == [
        "tool.execution_complete",
        "assistant.turn_end",
        "abort",
        "session.idle",
    ]


@pytest.mark.usefixtures("ledger_location")
async def test_a_late_reply_revises_history_and_starts_no_turn(host, model):
    request = await start_write(host)
    await host.call("session.abort")
    assert not await host.answer(request, result="ticket 7")
    assert (await host.operation(request))[0] == "executed"
    assert host.order[-1] == "session.idle"

    model.add(WRITE)
    await host.ask("Did it work?")
    assert len(model.requests) == 3
    revised, repeated = model.requests[-1].tool_results
    assert revised == "ticket 7"
    assert repeated.startswith("Already executed")
    assert len(host.seen["external_tool.requested"]) == 1

    await host.call("session.detach")
    await host.resume(tool())
    await host.ask()
    assert model.requests[-1].tool_results == [revised, repeated]


async def test_an_answer_after_detach_is_evidence_and_leaves_the_request_open(
    host, new_host, model
):
    model.add(WRITE)
    await host.create(tool())
    other = await new_host().resume(tool())
    await host.send()
    request = await host.requested()
    await host.call("session.detach")
    assert not await host.answer(request, result="late")
    assert (await other.operation(request))[0] == "executed"
    assert await other.answer(request, result="in time")
    await other.wait("session.idle")
    assert model.requests[-1].tool_results == ["in time"]


async def test_an_ended_handler_proves_nothing(host):
    request = await start_write(host)
    await host.call("session.abort")
    ended = await host.call("counterfoil.tools.handlerEnded", requestId=request["requestId"])
    outcome, evidence = await host.operation(request)
    assert (ended["success"], outcome, evidence[-1]) == (True, "unconfirmed", "worker_ended")
    assert not await host.answer({"requestId": "made.up"}, result="x")


async def test_one_hosts_word_that_nothing_ran_says_nothing_of_another(host, new_host, model):
    model.add(WRITE)
    await host.create(tool())
    other = await new_host().resume(tool())
    await host.send()
    request = await host.requested()
    await other.connection.close()
    assert await host.answer(request, error="bad", counterfoil={"outcome": "not_executed"})
    await host.wait("session.idle")
    assert host.codes() == ["unconfirmed"]


async def test_one_hosts_giving_up_leaves_the_call_to_the_other(host, new_host, model):
    model.add(WRITE)
    await host.create(tool())
    other = await new_host().resume(tool())
    await host.send()
    request = await host.requested()
    assert not await other.answer(request, error="busy", counterfoil={"outcome": "not_executed"})
    assert (await host.operation(request))[0] == "pending"
    assert await host.answer(request, result="written")


@pytest.mark.parametrize(
    ("answer", "outcome", "told"),
    [
        ({"error": "password=hunter2"}, "unconfirmed", "does not share"),
        ({"error": ""}, "unconfirmed", "threw"),
        ({"result": {"textResultForLlm": "No.", "resultType": "failure"}}, "failed", "No."),
        ({"result": {"textResultForLlm": "", "resultType": "timeout"}}, "unconfirmed", "may not"),
        ({"error": "Bad n", "counterfoil": {"outcome": "not_executed"}}, "not_executed", "Bad n"),
        ({"result": ""}, "executed", "Done."),
        ({"result": {"textResultForLlm": "", "resultType": "failure"}}, "failed", "Failed"),
        ({"result": "cut \ud83d"}, "executed", "cut \ufffd"),
    ],
)
async def test_what_an_answer_means(host, model, answer, outcome, told):
    request = await start_write(host)
    await host.answer(request, **answer)
    await host.wait("session.idle")
    assert (await host.operation(request))[0] == outcome
    assert told in model.requests[-1].tool_results[0]
    assert "hunter2" not in str(model.requests[-1].body)


@pytest.mark.parametrize(("effect", "outcome"), [("read", "failed"), ("write", "unconfirmed")])
async def test_only_the_application_reads_what_a_handler_threw(host, model, effect, outcome):
    request = await start_write(host, tool(effect=effect))
    await host.answer(request, error="GET /orders?token=hunter2 timed out")
    await host.wait("session.idle")
    (result,) = await host.history("tool.execution_complete")
    thrown, _, advice = result["error"]["message"].partition("\n")
    assert (thrown, result["error"]["code"]) == ("GET /orders?token=*** timed out", outcome)
    assert ('resultType "failure"' in advice and '"read"' in advice) == (effect == "write")
    assert "/orders" not in str(model.requests[-1].body)
    assert len(host.seen["external_tool.requested"]) == 1


async def test_an_answer_that_cannot_be_read_ends_its_own_call(host, model):
    model.add(writes(2))
    await host.create(tool())
    await host.send()
    await host.requested(2)
    first, second = host.seen["external_tool.requested"]
    with pytest.raises(RequestError, match="Invalid params"):
        await host.answer(second, result={"textResultForLlm": "No.", "error": {"code": 1}})
    assert await host.answer(first, result="written")
    await host.wait("session.idle")
    assert sorted(host.codes()) == ["ok", "unconfirmed"]
    assert "cannot be read" in model.requests[-1].tool_results[1]


async def test_a_late_exception_is_only_the_handlers_end(host):
    request = await start_write(host)
    await host.call("session.abort")
    assert not await host.answer(request, error="aborted")
    outcome, evidence = await host.operation(request)
    assert (outcome, evidence[-1]) == ("unconfirmed", "worker_ended")


async def test_a_repeat_is_held_until_a_person_decides(host, model):
    request = await start_write(host, counterfoil={"approveAll": True})
    await host.call("session.abort")
    model.add(WRITE)
    await host.ask()
    assert host.codes() == ["unconfirmed", "held"]
    listed = await host.call("counterfoil.operations.list", outcome="unconfirmed")
    assert [each["id"] for each in listed["operations"]] == [request["counterfoil"]["operationId"]]

    await host.operation(request, "release")
    model.add(WRITE)
    await host.send()
    await host.answer(await host.requested(2), result="ran")
    await host.wait("session.idle", 3)
    resolved = await host.operation(request, "resolve", outcome="not_executed", why="I looked.")
    assert resolved[0] == "not_executed"
    await host.ask()
    assert model.requests[-1].tool_results[0].startswith("Not executed")


async def test_a_lookup_by_another_host_tool_settles_an_aborted_write(host, model):
    request = await start_write(host, KEYED, tool("find", hide=True))
    assert model.requests[0].tool_names == ["write", "counterfoil_status"]
    await host.call("session.abort")
    lookup = await host.requested(2)
    assert (lookup["toolName"], lookup["arguments"]["key"]) == ("find", request["arguments"]["key"])
    await host.answer(lookup, result=json.dumps({"found": True, "final": False}))
    while (await host.operation(request))[0] != "executed":
        await asyncio.sleep(0.01)
    await host.ask()
    assert model.requests[-1].tool_results[0].startswith("Executed")


async def test_a_detaching_tool_is_left_to_finish(host, model):
    request = await start_write(host, tool(on_stop="detach"))
    await host.call("session.abort")
    assert (host.codes(), host.seen["external_tool.completed"]) == (["running"], [])
    assert await host.answer(request, result="finished")
    await host.ask()
    assert [each.tool_results for each in model.requests] == [[], ["finished"]]


async def test_a_detached_call_that_is_lost_is_no_longer_said_to_run(host, model):
    await start_write(host, tool(on_stop="detach"))
    await host.call("session.abort")
    await host.call("session.suspend")
    await host.ask()
    assert model.requests[-1].tool_results[0].startswith("Unconfirmed")


@pytest.mark.parametrize(("principal", "second"), [(None, "runs"), ("alice", "held")])
async def test_sessions_guard_each_other_only_for_one_principal(new_host, model, principal, second):
    first = new_host("one")
    await start_write(first, counterfoil={"principal": principal})
    await first.call("session.abort")
    other = await new_host("two").create(tool(), counterfoil={"principal": principal})
    model.add(WRITE)
    await other.send()
    await other.wait("external_tool.requested" if second == "runs" else "session.idle")
    assert other.codes() == ([] if second == "runs" else ["held"])


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        ([tool(efect="read")], "did you mean 'effect'"),
        ([tool(effect="keyed")], "needs key_argument"),
        ([KEYED], "no tool 'find'"),
        ([tool(), tool()], "given twice"),
    ],
)
async def test_a_bad_tool_refuses_the_create(host, tools, problem):
    with pytest.raises(RequestError, match=problem):
        await host.create(*tools)


async def test_ten_thousand_cancelled_calls_leak_no_task_and_no_memory(new_host, model):
    async def cancel_a_thousand(name):
        model.add(writes(1000))
        host = await new_host(name).create(tool())
        await host.send()
        await host.requested(1000)
        await host.call("session.abort")
        assert host.codes() == ["unconfirmed"] * 1000
        assert len(host.seen["external_tool.completed"]) == 1000
        assert not host.connection.session(name).tools.host._open
        await host.connection.close()

    def weigh():
        model.requests.clear()
        gc.collect()
        return len(asyncio.all_tasks()), sys.getallocatedblocks()

    await cancel_a_thousand("warm-up")
    tasks, blocks = weigh()
    for number in range(10):
        await cancel_a_thousand(f"session {number}")
    assert weigh()[0] <= tasks
    assert weigh()[1] - blocks < 10_000, "that is a block of memory for each call"


async def test_a_suspended_turn_is_not_continued_and_its_answer_is_evidence(host, model):
    request = await start_write(host)
    await host.call("session.suspend")
    await host.resume(tool(), continuePendingWork=True)
    assert not await host.answer(request, result="Written.")
    assert (await host.operation(request))[0] == "executed"
    assert len(model.requests) == 1
    await host.ask()
    assert model.requests[-1].tool_results == ["Written."]
    assert len(host.seen["external_tool.requested"]) == 1
