"""A task is one operation from its start to its collection, between any two eras."""

import json

import pytest

from tests.support.gateway import LEGACY, MODERN, operation_of, text_of
from tests.support.receiver import running_receiver
from tests.support.traces import attributes_of, exported, exporting_to, spans_of
from tests.support.upstream import eventually

EXTENSION = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
DONE = {"content": [{"type": "text", "text": "finished"}]}
ID = {"taskId": "t"}
# So slow that only the caller's own collection can tell the ledger in time.
SLOW = {"status": "working", "pollInterval": 60_000, "pollIntervalMs": 60_000}
QUICK = {"status": "working", "pollInterval": 1, "pollIntervalMs": 1}


class Worker:
    """A server of one era, whose tool `write` starts the task `t`."""

    def __init__(self, bench, era, state, *, before=()):
        self.modern = era == MODERN
        task = ID | state
        started = {"resultType": "task", **task} if self.modern else {"task": task}
        self._start = ["effect", *before, ["result", started]]
        self.server = bench.server(
            eras=["modern" if self.modern else "legacy"],
            capabilities={"tools": {}, **(EXTENSION if self.modern else {"tasks": {}})},
            tools=[{"name": "write", "execution": {"taskSupport": "required"}}],
        )
        self.says(**state)

    def says(self, fetched=(["wait", "end"], ["result", DONE]), **state):
        scripts = {"tasks/get": [["result", ID | state]], "tasks/result": list(fetched)}
        self.server.configure(scripts={"write": self._start, **scripts})

    def completes(self):
        self.says(status="completed", **({"result": DONE} if self.modern else {}))
        self.server.open("end")

    async def is_polled(self):
        await eventually(lambda: self.server.received("tasks/get"))


async def serve(bench, version):
    return await bench.serve(version=version, capabilities=EXTENSION)


def as_task(version):
    return {} if version == MODERN else {"task": {}}


async def collect(gateway, task=ID):
    if gateway.version == MODERN:
        return (await gateway.request("tasks/get", task))["result"]
    return await gateway.request("tasks/result", task)


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_collected_result_is_recorded_first_and_names_its_operation(bench, version):
    worker = Worker(bench, version, SLOW)
    gateway = await serve(bench, version)
    started = operation_of(await gateway.call("write", **as_task(version)))
    await worker.is_polled()
    worker.completes()

    collected = await collect(gateway)

    assert text_of(collected) == "finished"
    assert operation_of(collected) == started | {"outcome": "executed"}
    assert [entry.kind for entry in (await bench.histories())[0].evidence].count("replied") == 1
    assert operation_of(await gateway.call("write", **as_task(version)))["id"] != started["id"]
    assert len(worker.server.effects) == 2


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_result_that_was_never_collected_goes_to_the_repeat(bench, version):
    worker = Worker(bench, version, QUICK)
    gateway = await serve(bench, version)
    await gateway.call("write", **as_task(version))
    worker.completes()
    await bench.recorded("replied")
    await gateway.kill()
    forgotten = [["error", -32602, "No such task"]]
    worker.says(fetched=forgotten, status="working")
    gateway = await serve(bench, version)
    if version == LEGACY:
        assert "error" in await collect(gateway)

    answer = await gateway.call("write", **as_task(version))

    if version == LEGACY:
        task = {"taskId": answer["result"]["task"]["taskId"]}
        assert (await gateway.request("tasks/get", task))["result"]["status"] == "completed"
        answer = await collect(gateway, task)
    assert len(worker.server.effects) == 1
    assert text_of(answer).startswith("Already executed")
    assert "finished" in text_of(answer)


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_task_that_fails_after_its_cancellation_is_unconfirmed(bench, version):
    worker = Worker(bench, version, QUICK)
    gateway = await serve(bench, version)
    await gateway.call("write", **as_task(version))
    await gateway.request("tasks/cancel", ID)
    worker.says(fetched=["error"], status="failed", error={"code": 1, "message": "Interrupted"})
    await bench.recorded("errored")

    answer = await gateway.call("write", **as_task(version))

    if version == LEGACY:
        answer = await collect(gateway, {"taskId": answer["result"]["task"]["taskId"]})
    assert len(worker.server.effects) == 1
    assert operation_of(answer)["outcome"] == "unconfirmed"


async def test_a_call_that_joins_without_asking_for_a_task_gets_the_result(bench):
    worker = Worker(bench, LEGACY, QUICK, before=[["wait", "start"]])
    gateway = await serve(bench, LEGACY)
    first, second = gateway.send_call("write", task={}), gateway.send_call("write")
    await bench.recorded("joined")
    worker.server.open("start")
    assert (await gateway.reply(first))["result"]["task"]["taskId"] == "t"
    worker.completes()
    assert "finished" in text_of(await gateway.reply(second))
    assert len(worker.server.effects) == 1


ACROSS = pytest.mark.parametrize(("caller", "era"), [(LEGACY, MODERN), (MODERN, LEGACY)])


@ACROSS
async def test_a_task_of_the_other_era_is_awaited(bench, caller, era):
    worker = Worker(bench, era, QUICK)
    gateway = await bench.serve(version=caller)
    call = gateway.send_call("write")
    await bench.recorded("task_started")
    worker.completes()

    answer = await gateway.reply(call)

    assert (text_of(answer), operation_of(answer)["outcome"]) == ("finished", "executed")
    (sent,) = worker.server.received("tools/call")
    assert ("modelcontextprotocol/tasks" if era == MODERN else '"task"') in json.dumps(sent)


async def test_the_span_of_an_awaited_task_lasts_until_its_end(bench, monkeypatch):
    worker = Worker(bench, MODERN, QUICK)
    async with running_receiver() as receiver:
        for name, value in exporting_to(receiver).items():
            monkeypatch.setenv(name, value)
        gateway = await bench.serve()
        gateway.send_call("write")
        await bench.recorded("task_started")
        worker.says(status="completed", result=DONE | {"isError": True})
        await exported(receiver, "tool_error")

    spans = spans_of(receiver)
    (attempt,) = [span for span in spans if span.kind == span.SPAN_KIND_CLIENT]
    assert attributes_of(attempt)["error.type"] == "tool_error"


@ACROSS
async def test_an_awaited_task_is_polled_after_a_crash_and_not_started_again(bench, caller, era):
    worker = Worker(bench, era, QUICK)
    gateway = await bench.serve(version=caller)
    gateway.send_call("write")
    await bench.recorded("task_started")
    await gateway.kill()
    worker.completes()

    answer = await (await bench.serve(version=caller)).call("write")

    assert len(worker.server.effects) == 1
    assert operation_of(answer)["outcome"] == "executed"
    assert "finished" in text_of(answer)


@ACROSS
async def test_stop_cancels_an_awaited_task_and_its_late_end_counts(bench, caller, era):
    worker = Worker(bench, era, QUICK)
    gateway = await bench.serve(version=caller)
    call = gateway.send_call("write")
    await bench.recorded("task_started")
    gateway.cancel(call)
    await eventually(lambda: worker.server.received("tasks/cancel"))
    worker.completes()
    await bench.recorded("replied")
    assert (await bench.histories())[0].operation.outcome == "executed"


async def test_a_lookup_may_itself_run_as_a_task(bench):
    found = {"status": "completed", "result": DONE | {"structuredContent": {"found": True}}}
    worker = Worker(bench, MODERN, found)
    worker.server.configure(tools=[{"name": "write"}, {"name": "create"}])
    lookup = {"tool": "write", "found": "structuredContent.found"}
    tools = {"create": {"key_argument": "key", "lookup": lookup}}
    gateway = await bench.serve(servers={"desk": {"tools": tools}})
    answer = await gateway.call("create", {"script": ["effect", "exit"]})
    assert operation_of(answer)["outcome"] == "executed"


QUESTION = {"name": {"method": "elicitation/create", "params": {"message": "Who?"}}}
ASKING = QUICK | {"status": "input_required", "inputRequests": QUESTION}


async def test_a_modern_tasks_question_is_put_to_a_legacy_caller_once(bench):
    worker = Worker(bench, MODERN, ASKING)
    gateway = await bench.serve(capabilities={"elicitation": {}})
    call = gateway.send_call("write")
    gateway.answer(await gateway.incoming("elicitation/create"), {"action": "accept"})
    await eventually(lambda: len(worker.server.received("tasks/get")) > 2)
    worker.completes()

    assert text_of(await gateway.reply(call)) == "finished"
    (update,) = worker.server.received("tasks/update")
    assert update["params"]["inputResponses"] == {"name": {"action": "accept"}}


async def test_a_question_that_the_caller_cannot_answer_ends_the_wait(bench):
    worker = Worker(bench, MODERN, ASKING)
    answer = await (await bench.serve()).call("write")
    assert operation_of(answer)["outcome"] == "unconfirmed"
    assert "does not support elicitation" in text_of(answer)
    await eventually(lambda: worker.server.received("tasks/cancel"))
