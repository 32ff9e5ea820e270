"""The scripted model, as the official OpenAI client sees it."""

import asyncio
import json

import openai
import pytest

from counterfoil.testing.scripted_model import ModelFailure, Pause, ScriptedModel, ToolUse

HELLO = {"role": "user", "content": "Hello"}
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
ASKED = {"role": "assistant", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "seen"}

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def ask(model, messages=(HELLO,), *, stream=False):
    with openai.OpenAI(base_url=model.url, api_key="key", max_retries=0) as client:
        if not stream:
            return client.chat.completions.create(model="m", messages=messages).choices[0]
        with client.chat.completions.stream(model="m", messages=messages) as chunks:
            return chunks.get_final_completion().choices[0]


@both_ways
def test_one_answer_holds_text_and_parallel_calls(stream):
    step = ["Filing both, café first.", ToolUse("file", {"title": "café " * 9}), ToolUse("look")]
    with ScriptedModel(step, "Done.") as model:
        first, second = ask(model, stream=stream), ask(model, stream=stream)
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in first.message.tool_calls]
    assert calls == [("file", {"title": "café " * 9}), ("look", {})]
    assert (first.message.content, first.finish_reason) == (step[0], "tool_calls")
    assert (second.message.content, second.finish_reason) == ("Done.", "stop")


def test_a_step_can_depend_on_the_request():
    with ScriptedModel(otherwise=lambda request: request.tool_results[-1].upper()) as model:
        assert ask(model, [HELLO, ASKED, RESULT]).message.content == "SEEN"
    assert model.requests[0].headers["authorization"] == "Bearer key"


@both_ways
def test_a_failure_is_an_error_status(stream):
    model = ScriptedModel(ModelFailure(429, "Slow down."))
    with model, pytest.raises(openai.RateLimitError, match="Slow down"):
        ask(model, stream=stream)


def test_a_failure_after_text_breaks_the_stream():
    model = ScriptedModel(["Half an", ModelFailure()])
    with model, pytest.raises(Exception, match=r"incomplete|Connection error"):
        ask(model, stream=True)


@pytest.mark.parametrize(
    "history",
    [[], [HELLO, ASKED], [ASKED, HELLO, RESULT], [HELLO, RESULT], [ASKED, RESULT, RESULT]],
    ids=["empty", "no result", "result too late", "no call", "two results"],
)
def test_a_broken_history_is_refused_and_uses_no_step(history):
    with ScriptedModel("Fine.") as model:
        with pytest.raises(openai.BadRequestError):
            ask(model, history)
        assert len(model.refusals) == 1
        assert ask(model).message.content == "Fine."


def test_the_end_of_the_script_is_refused():
    with ScriptedModel() as model, pytest.raises(openai.BadRequestError, match="no step"):
        ask(model)


async def test_a_pause_holds_one_answer_and_not_the_next():
    pause = Pause()
    with ScriptedModel(["Before, ", pause, "after."], "Other.") as model:
        held = asyncio.create_task(asyncio.to_thread(ask, model, stream=True))
        await pause.reached()
        assert (await asyncio.to_thread(ask, model)).message.content == "Other."
        assert not held.done()
        pause.release()
        assert (await held).message.content == "Before, after."
