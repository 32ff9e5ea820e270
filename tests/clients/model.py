"""A model that a test plays, in the four APIs that the clients speak."""

import asyncio
import itertools
import json
from dataclasses import dataclass

from aiohttp import web

PORT = 8642
"""Each client has a network of its own, so this is always free."""
URL = f"http://127.0.0.1:{PORT}"

_numbers = itertools.count(1)


@dataclass
class ToolCall:
    name: str
    arguments: dict
    namespace: str | None = None


def _text(content):
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content if isinstance(content, str) else json.dumps(content)


class Responses:
    def tools(self, body):
        return [
            f"{tool['name']}__{inner['name']}" if inner is not tool else tool.get("name")
            for tool in body.get("tools", ())
            for inner in tool.get("tools", [tool])
        ]

    def results(self, body):
        outputs = (item for item in body["input"] if item.get("type") == "function_call_output")
        return [_text(item["output"]) for item in outputs]

    def events(self, call, id):
        text = [{"type": "output_text", "text": "done"}]
        item = {"type": "message", "role": "assistant", "id": id, "content": text}
        if call:
            item = {"type": "function_call", "call_id": id, "name": call.name}
            item |= {"arguments": json.dumps(call.arguments), "namespace": call.namespace}
        yield {"type": "response.created", "response": {"id": id}}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": id}}


class Messages:
    def tools(self, body):
        return [tool["name"] for tool in body.get("tools", ())]

    def results(self, body):
        blocks = (b for m in body["messages"] for b in m["content"] if isinstance(b, dict))
        return [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]

    def events(self, call, id):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
        if call:
            block = {"type": "tool_use", "id": id, "name": call.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": id, "type": "message", "role": "assistant", "content": [], "usage": usage}
        yield {"type": "message_start", "message": message | {"model": "scripted"}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        end = {"stop_reason": "tool_use" if call else "end_turn"}
        yield {"type": "message_delta", "delta": end, "usage": usage}
        yield {"type": "message_stop"}


class GenerateContent:
    def tools(self, body):
        groups = body.get("tools", ())
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", ())]

    def results(self, body):
        parts = (part for content in body["contents"] for part in content["parts"])
        responses = (p["functionResponse"]["response"] for p in parts if "functionResponse" in p)
        return ["\n".join(map(_text, response.values())) for response in responses]

    def events(self, call, id):
        part = {"text": "done"}
        if call:
            part = {"functionCall": {"name": call.name, "args": call.arguments}}
        content = {"role": "model", "parts": [part]}
        yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


class ChatCompletions:
    def tools(self, body):
        return [tool["function"]["name"] for tool in body.get("tools", ()) if "function" in tool]

    def results(self, body):
        return [_text(each["content"]) for each in body["messages"] if each["role"] == "tool"]

    def events(self, call, id):
        delta = {"role": "assistant", "content": "done"}
        if call:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            use = {"index": 0, "id": id, "type": "function", "function": function}
            delta = {"role": "assistant", "tool_calls": [use]}
        chunk = {"id": id, "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
        yield chunk | {"choices": [{"index": 0, "delta": delta}]}
        end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
        yield chunk | {"choices": [end], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}


_APIS = {
    "/responses": Responses(),
    "/messages": Messages(),
    ":streamGenerateContent": GenerateContent(),
    "/chat/completions": ChatCompletions(),
}


class Turn:
    """A request that waits for the model's move: a `ToolCall`, or None for the text "done"."""

    def __init__(self, api, body):
        self.body = body
        self.tools = api.tools(body)
        self.results = api.results(body)
        """Each tool result in the conversation so far, as the model reads it."""
        self.move = asyncio.get_running_loop().create_future()


class Model:
    """Requests that offer no tools are side work, such as titles, and are answered at once."""

    def __init__(self):
        self.turns = asyncio.Queue()
        application = web.Application(client_max_size=2**26)
        application.router.add_post("/{path:.*}", self._answer)
        self._runner = web.AppRunner(application, shutdown_timeout=0.01, access_log=None)

    async def serve(self, listener):
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    async def close(self):
        await self._runner.cleanup()

    async def _answer(self, request):
        api = next((api for end, api in _APIS.items() if request.path.endswith(end)), None)
        if api is None:
            raise web.HTTPNotFound
        turn, call = Turn(api, await request.json()), None
        if turn.tools:
            self.turns.put_nowait(turn)
            call = await turn.move
        text = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in api.events(call, f"call_{next(_numbers)}")
        )
        end = "data: [DONE]\n\n" if isinstance(api, ChatCompletions) else ""
        return web.Response(text=text + end, content_type="text/event-stream")
