import asyncio
import base64

import pytest

from counterfoil.ledger.interface import LedgerError
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.testing.scripted_model import Pause, ToolUse
from tests.support.session_rig import tool

WRITE = ToolUse("write", {"title": "x"})


def said(request, role="user"):
    return [message["content"] for message in request.messages if message["role"] == role]


async def test_messages_queue_and_the_session_is_idle_once(host, model):
    pause = Pause()
    model.add([pause, "One."], "Two.")
    await host.create()
    await host.send("first")
    second = asyncio.create_task(host.ask("second"))
    await pause.reached()
    pause.release()
    assert (await second)["response"]["data"]["content"] == "Two."
    assert [said(request) for request in model.requests] == [["first"], ["first", "second"]]
    assert host.order.count("session.idle") == 1


async def test_an_immediate_message_joins_the_turn_after_the_tool_results(host, model):
    model.add(WRITE)
    await host.create(tool())
    await host.send("first")
    request = await host.requested()
    await host.send("later")
    await host.send("now", mode="immediate")
    await host.answer(request, result="ok")
    await host.wait("session.idle")
    assert [said(each) for each in model.requests[1:]] == [
        ["first", "now"],
        ["first", "now", "later"],
    ]


async def test_abort_ends_a_stream_and_drops_waiting_messages(host, model):
    pause = Pause()
    model.add(["Half ", pause, "more"])
    await host.create(streaming=True)
    waits = [asyncio.create_task(host.ask(prompt)) for prompt in ("first", "second")]
    await host.wait("assistant.message_delta")
    await host.call("session.abort")
    assert [ending["aborted"] for ending in await asyncio.gather(*waits)] == [True, True]
    await host.ask("third")
    assert said(model.requests[-1]) == ["first", "third"]


@pytest.mark.parametrize("turns_of_the_loop", [0, 1, 2, 3, 5, 8, 13])
async def test_an_abort_at_any_moment_leaves_a_true_history(host, model, turns_of_the_loop):
    model.add([WRITE, ToolUse("write", {"title": "y"})])
    await host.create(tool())
    await host.send()
    await host.wait("assistant.message")
    for _ in range(turns_of_the_loop):
        await asyncio.sleep(0.0005)
    await host.call("session.abort")
    sent = {request["toolCallId"] for request in host.seen["external_tool.requested"]}
    results = await host.history("tool.execution_complete")
    assert len(results) == 2
    for result in results:
        expected = "unconfirmed" if result["toolCallId"] in sent else "not_executed"
        assert result["error"]["code"] == expected
    await host.ask()
    assert len(host.seen["external_tool.requested"]) == len(sent)


async def test_no_call_is_made_unless_its_message_is_stored(host, model, service, monkeypatch):
    store = service.shared.ledger.sessions
    append = store.append

    async def failing(session_id, owner, events, at):
        if any(b"toolRequests" in event for event in events):
            raise LedgerError("The disk is full.")
        return await append(session_id, owner, events, at)

    model.add(WRITE)
    await host.create(tool(), counterfoil={"hostTimeoutMs": 50})
    monkeypatch.setattr(store, "append", failing)
    with pytest.raises(RequestError, match="The disk is full"):
        await host.ask("first")
    assert host.seen["external_tool.requested"] == []
    assert (await host.ask("second"))["response"]["data"]["content"] == "Done."


async def test_the_loop_is_bounded(host, model):
    model.add(*[ToolUse("missing")] * 3)
    await host.create(tool(), counterfoil={"maxRounds": 3})
    with pytest.raises(RequestError, match="after 3 rounds"):
        await host.ask()
    assert (len(model.requests), host.order[-2:]) == (3, ["session.error", "session.idle"])


async def test_calls_that_make_no_sense_get_a_result_and_are_not_made(host, model):
    deep = '{"a":' * 200 + "1" + "}" * 200
    bad = [ToolUse("write", text, id="same") for text in ('{"a":', "[1]", '{"a":NaN}', deep)]
    model.add([*bad, ToolUse("wrte")])
    await host.create(tool())
    await host.ask()
    assert (host.codes(), host.seen["external_tool.requested"]) == (["not_executed"] * 5, [])
    assert "did you mean 'write'" in model.requests[-1].tool_results[-1]


async def test_arguments_keep_every_digit(service, host, model):
    exact = '{"id":12345678901234567890123,"amount":0.1234567890123456789012}'
    model.add(ToolUse("write", exact))
    await host.create(tool())
    await host.send()
    operation_id = (await host.requested())["counterfoil"]["operationId"]
    assert (await service.shared.engine.history(operation_id)).arguments == exact.encode()


async def test_a_terminal_tool_ends_the_turn(host, model):
    model.add(WRITE)
    await host.create({**tool(), "isTerminal": True})
    await host.send()
    await host.answer(await host.requested(), result="ok")
    await host.wait("session.idle")
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("settings", "offered"),
    [
        ({"excludedTools": ["write"]}, ["read", "counterfoil_status"]),
        ({"defaultAgent": {"excludedTools": ["custom:wr*"]}}, ["read", "counterfoil_status"]),
        ({"availableTools": ["custom:*"], "excludedTools": ["custom:write"]}, ["read"]),
        ({"availableTools": ["mcp:*", "builtin:write"]}, []),
        ({"availableTools": []}, []),
        (
            {"counterfoil": {"servers": {"host": {"hide": ["write"]}}}},
            ["read", "counterfoil_status"],
        ),
    ],
)
async def test_a_filtered_tool_stays_out_of_reach_after_a_resume(host, model, settings, offered):
    await host.create(**settings)
    await host.call("session.detach")
    await host.resume(tool(), tool("read"), counterfoil={"hostTimeoutMs": 50})
    model.add(WRITE)
    await host.ask()
    assert (model.requests[0].tool_names, host.codes()) == (offered, ["not_executed"])


async def test_permission_for_the_session_is_asked_once(host, model):
    model.add(WRITE, WRITE)
    await host.create(tool(ask=True), requestPermission=True)
    await host.send()
    assert await host.permit(1, "approve-for-session")
    assert not await host.permit(1, "reject")
    await host.answer(await host.requested(1), result="one")
    await host.answer(await host.requested(2), result="two")
    assert len(host.seen["permission.requested"]) == 1


@pytest.mark.parametrize("kind", ["reject", "user-not-available", "approve-whatever", None])
async def test_only_a_yes_lets_a_call_run(host, model, kind):
    model.add(WRITE)
    own = {"approveAll": True, "hostTimeoutMs": 60_000 if kind else 20}
    await host.create(tool(ask=True), requestPermission=True, counterfoil=own)
    await host.send()
    if kind:
        await host.permit(1, kind)
    await host.wait("session.idle")
    assert (host.codes(), host.seen["external_tool.requested"]) == (["denied"], [])


async def test_a_yes_after_abort_runs_nothing(host, model):
    model.add(WRITE)
    await host.create(tool(ask=True))
    await host.send()
    await host.wait("permission.requested")
    await host.call("session.abort")
    assert not await host.permit(1, "approve-once")
    assert [each["result"] for each in host.seen["permission.completed"]] == [{"kind": "cancelled"}]
    assert (host.codes(), host.seen["external_tool.requested"]) == (["not_executed"], [])


async def test_a_tool_taken_away_while_permission_is_asked_does_not_run(host, model):
    model.add(WRITE)
    await host.create(tool(ask=True))
    await host.send()
    await host.wait("permission.requested")
    await host.call("session.options.update", excludedTools=["write"])
    await host.permit(1, "approve-once")
    await host.wait("session.idle")
    assert host.codes() == ["denied"]


async def test_attachments_are_read_once(host, model, tmp_path):
    (tmp_path / "note.txt").write_text("\ufeffone\ntwo\nthree\n", encoding="utf-8")
    image = {"type": "blob", "mimeType": "image/png", "data": base64.b64encode(b"\x89").decode()}
    note = {"type": "file", "path": "note.txt", "lineRange": {"start": 1, "end": 2}}
    await host.create(workingDirectory=str(tmp_path))
    await host.ask("Look", attachments=[note, image])
    (tmp_path / "note.txt").unlink()
    await host.call("session.suspend")
    await host.ask()
    _, text, picture = said(model.requests[-1])[0]
    assert text["text"] == "Attached, note.txt:\none\ntwo\n"
    assert picture["image_url"]["url"] == "data:image/png;base64,iQ=="
    with pytest.raises(RequestError, match=r"Cannot attach note\.txt: there is no such file"):
        await host.send(attachments=[note])


SELECTION = [{"type": "selection", "text": "some lines"}]


async def test_a_message_with_an_attachment_keeps_its_place(host, model):
    await host.create()
    await asyncio.gather(host.ask("first", attachments=SELECTION), host.ask("second"))
    assert [each["content"] for each in host.seen["user.message"]] == ["first", "second"]


@pytest.mark.parametrize("stop", ["session.abort", "session.suspend"])
async def test_a_stop_ends_a_message_whose_attachment_is_still_being_read(host, model, stop):
    model.add([Pause(), WRITE])
    await host.create(tool())
    turn, _ = await asyncio.gather(host.ask(attachments=SELECTION), host.call(stop))
    assert turn["aborted"]
    assert host.seen["external_tool.requested"] == []


async def test_cancelling_the_wait_does_not_lose_a_message_that_is_not_yet_queued(host, model):
    await host.create()
    waiting = asyncio.create_task(host.ask(attachments=SELECTION))
    asyncio.get_running_loop().call_soon(waiting.cancel)
    await host.wait("session.idle")
    assert len(model.requests) == 1
