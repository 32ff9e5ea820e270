"""A model provider that replays given answers, and those answers in each API's own form.

What it is sent and what it sends are checked against the types of the vendors' own clients.
"""

import json
from collections import deque
from collections.abc import Iterator
from functools import cache

import anthropic.types
import openai.types.chat
import openai.types.responses
from aiohttp import web
from pydantic import TypeAdapter

DROP = "drop the connection"
"""As an event of a stream."""

_REQUESTS = {
    "completions": openai.types.chat.completion_create_params.CompletionCreateParamsBase,
    "messages": anthropic.types.message_create_params.MessageCreateParamsBase,
    "responses": openai.types.responses.response_create_params.ResponseCreateParamsBase,
}


class Vendor:
    """An answer is a body, a pair of status and body, or a list of events to stream."""

    def __init__(self):
        self.answers, self.bodies, self.requests = deque(), [], []

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", self._answer)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def add(self, *answers):
        self.answers.extend(answers)

    def provider(self, api, **more):
        if api == "messages":
            return {"baseUrl": self.url, "type": "anthropic", **more}
        return {"baseUrl": f"{self.url}/v1", "wireApi": api, **more}

    async def _answer(self, request):
        self.requests.append(request)
        self.bodies.append(await request.json())
        answer = self.answers.popleft()
        if not isinstance(answer, list):
            status, body = answer if isinstance(answer, tuple) else (200, answer)
            return web.json_response(body, status=status, headers={"Retry-After-Ms": "1"})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in answer:
            if event is DROP:
                request.transport.close()
                break
            name = f"event: {event['type']}\n" if "type" in event else ""
            await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return response


@cache
def _adapter(kind):
    return TypeAdapter(kind)


def check_request(api, body):
    """Raises unless the vendor's client could have sent it. Unknown members count as faults."""
    known = {name: value for name, value in body.items() if name != "stream"}
    assert _unrolled(_adapter(_REQUESTS[api]).validate_python(known)) == known


def _unrolled(value):
    """Pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict):
        return {name: _unrolled(part) for name, part in value.items()}
    return [_unrolled(part) for part in value] if isinstance(value, list | Iterator) else value


def answer(api, streamed, text="", calls=(), *, reasoning=None, end=None):
    """`calls` are pairs of name and arguments. `reasoning` is one part in the API's own form."""
    numbered = [(f"call_{n}_{name}", name, given) for n, (name, given) in enumerate(calls)]
    build = {"completions": _completion, "messages": _message, "responses": _response}[api]
    whole, events = build(text, numbered, reasoning, end)
    return events if streamed else whole


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _completion(text, calls, reasoning, end):
    end = end or ("tool_calls" if calls else "stop")
    details = {"reasoning_details": [reasoning]} if reasoning else {}
    written = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for id, name, given in calls
    ]
    message = {"role": "assistant", "content": text, "tool_calls": written, **details}
    usage = {"usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}}
    whole = {"id": "c", "object": "chat.completion", "created": 0, "model": "m", **usage}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": end}]
    openai.types.chat.ChatCompletion.model_validate(whole)
    events = [chunk(**details), *(chunk(content=half) for half in _halves(text))]
    events += [chunk(tool_calls=[{"index": n, **call}]) for n, call in enumerate(written)]
    return whole, [*events, chunk(end), {"choices": [], **usage}]


def _message(text, calls, reasoning, end):
    end = end or ("tool_use" if calls else "end_turn")
    blocks = [reasoning] * bool(reasoning) + [{"type": "text", "text": text}] * bool(text)
    blocks += [{"type": "tool_use", "id": id, "name": n, "input": given} for id, n, given in calls]
    usage = {"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 3}
    head = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
    whole = {**head, "content": blocks, "stop_reason": end, "usage": usage}
    anthropic.types.Message.model_validate(whole)
    begun = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        texts = [name for name in ("text", "thinking", "signature") if name in block]
        empty = {**block, **dict.fromkeys(texts, ""), **({"input": {}} if "input" in block else {})}
        deltas = [{"type": f"{n}_delta", n: half} for n in texts for half in _halves(block[n])]
        if block.get("input"):
            halves = _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": {"stop_reason": end}, "usage": {"output_tokens": 3}}
    events += [last, {"type": "message_stop"}]
    for event in events:
        _adapter(anthropic.types.RawMessageStreamEvent).validate_python(event)
    return whole, events


def _response(text, calls, reasoning, end):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    said = {"id": "m", "type": "message", "role": "assistant", "status": "completed"}
    items = [reasoning] * bool(reasoning) + [{**said, "content": content}] * bool(text)
    items += [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(given)}
        for id, name, given in calls
    ]
    for item in items:
        _adapter(openai.types.responses.ResponseOutputItem).validate_python(item)
    status = "incomplete" if end else "completed"
    whole = {"object": "response", "status": status, "output": items, "error": None}
    whole["usage"] = {"input_tokens": 7, "output_tokens": 3}
    whole["incomplete_details"] = end and {"reason": end}
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    events += [{"type": "response.output_text.delta", "delta": half} for half in _halves(text)]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    return whole, [*events, {"type": f"response.{status}", "response": whole}]
