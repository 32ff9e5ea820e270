"""A language model that follows a script, served as OpenAI's chat completions on loopback.

It serves from threads of its own, so blocking tests, async tests and child processes can all use
it. Like the real API, it refuses a history in which tool calls and their results do not pair up.
"""

from __future__ import annotations

import asyncio
import json
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, TypeAlias

# Long enough for a loaded machine, and short enough that a broken test fails with a reason.
_PATIENCE_SECONDS = 60.0
# Small, so that even short text and arguments arrive in several chunks.
_CHUNK_CHARACTERS = 8
# How soon the serving thread notices `close`.
_POLL_SECONDS = 0.02

_Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class ToolUse:
    """The model calls a tool. Text as `arguments` is sent as it is, valid JSON or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class ModelFailure:
    """The endpoint answers with an error status, or breaks off a stream that has begun."""

    status: int = 500
    message: str = "The scripted model failed."


class Pause:
    """The model stops here until `release` is called."""

    def __init__(self) -> None:
        self._reached = threading.Event()
        self._released = threading.Event()

    def wait_reached(self, timeout_seconds: float = _PATIENCE_SECONDS) -> None:
        """Block until the model has come to this pause."""
        if not self._reached.wait(timeout_seconds):
            raise TimeoutError("The model never came to this pause.")

    async def reached(self, timeout_seconds: float = _PATIENCE_SECONDS) -> None:
        """`wait_reached` for async tests."""
        await asyncio.to_thread(self.wait_reached, timeout_seconds)

    def release(self) -> None:
        self._released.set()

    def _hold(self, closing: threading.Event) -> None:
        self._reached.set()
        while not (self._released.wait(_POLL_SECONDS) or closing.is_set()):
            pass


@dataclass(frozen=True)
class ModelRequest:
    """One request that the model was sent. Header names are in lower case."""

    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: _Json

    @property
    def messages(self) -> list[_Json]:
        return list(self.body.get("messages", ()))

    @property
    def tool_names(self) -> list[str]:
        """The tools that the model was offered."""
        return [tool["function"]["name"] for tool in self.body.get("tools") or ()]

    @property
    def tool_results(self) -> list[str]:
        """The text of every tool result in the history, oldest first."""
        return [_text_of(m.get("content")) for m in self.messages if m.get("role") == "tool"]


_Part: TypeAlias = str | ToolUse | ModelFailure | Pause
_Step: TypeAlias = _Part | Sequence[_Part] | Callable[[ModelRequest], "_Step"]


class ScriptedModel:
    """Answers each request with the next step of its script.

    A step is text, a `ToolUse`, a `ModelFailure`, a `Pause`, or a list of these that make one
    answer: two `ToolUse`s are parallel calls. A step may also be a function from the
    `ModelRequest` to a step; it runs on the request's own thread, so it may block. When the script
    has run out, `otherwise` answers, or the request is refused with status 400.

        with ScriptedModel(ToolUse("create_ticket", {"title": "Jam"}), "Filed.") as model:
            client = openai.OpenAI(base_url=model.url, api_key="any")
    """

    def __init__(self, *steps: _Step, otherwise: _Step | None = None) -> None:
        self.requests: list[ModelRequest] = []
        """Every request, in order of arrival."""
        self.refusals: list[str] = []
        """Why requests were refused: a broken history, or the end of the script."""
        self._steps = deque(steps)
        self._otherwise = otherwise
        self._closing = threading.Event()
        self._server = _ModelServer(self)
        threading.Thread(
            target=self._server.serve_forever, args=(_POLL_SECONDS,), daemon=True
        ).start()

    @property
    def url(self) -> str:
        """The base URL to give an OpenAI client. Any model name and API key will do."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    def add(self, *steps: _Step) -> None:
        """Extend the script."""
        self._steps.extend(steps)

    def close(self) -> None:
        """Stop serving, and let go of every request that is paused."""
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _answer(self, request: ModelRequest) -> Iterator[str | ToolUse | ModelFailure]:
        self.requests.append(request)
        step = self._next_step(request)
        while callable(step):
            step = step(request)
        for part in [step] if isinstance(step, _Part) else step:
            if isinstance(part, Pause):
                part._hold(self._closing)
            else:
                yield part

    def _next_step(self, request: ModelRequest) -> _Step:
        if fault := _fault_in(request.messages):
            return self._refuse(fault)
        with suppress(IndexError):
            return self._steps.popleft()
        if self._otherwise is None:
            return self._refuse(f"The script has no step for request {len(self.requests)}.")
        return self._otherwise

    def _refuse(self, why: str) -> ModelFailure:
        self.refusals.append(why)
        return ModelFailure(400, why)


def _fault_in(messages: list[_Json]) -> str | None:
    """Say what is wrong unless each tool call is directly followed by exactly one result."""
    if not messages:
        return "'messages' must not be empty."
    unanswered: list[str] = []
    for message in messages:
        if message.get("role") == "tool":
            call_id = message.get("tool_call_id")
            if call_id not in unanswered:
                return f"The result for {call_id!r} answers no open tool call."
            unanswered.remove(call_id)
        elif unanswered:
            break
        else:
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
    return f"These tool calls have no result: {', '.join(unanswered)}." if unanswered else None


def _text_of(content: str | list[_Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _pieces(text: str) -> list[str]:
    return [text[at : at + _CHUNK_CHARACTERS] for at in range(0, len(text), _CHUNK_CHARACTERS)]


def _tool_call(use: ToolUse) -> _Json:
    given = use.arguments
    arguments = given if isinstance(given, str) else json.dumps(dict(given))
    return {
        "id": use.id or f"call_{uuid.uuid4().hex[:24]}",
        "type": "function",
        "function": {"name": use.name, "arguments": arguments},
    }


def _deltas(part: str | ToolUse, index: int) -> list[_Json]:
    if isinstance(part, str):
        return [{"content": piece} for piece in _pieces(part)]
    call = _tool_call(part)
    opening = {**call, "function": {"name": part.name, "arguments": ""}}
    rest = [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"])]
    return [{"tool_calls": [{"index": index, **piece}]} for piece in (opening, *rest)]


class _ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _ModelServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # An aborted turn hangs up in the middle of an answer.
            super().handle()

    def end_headers(self) -> None:
        self.send_header("Connection", "close")  # An idle connection would outlive the model.
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep requests out of the test's output."""

    def do_POST(self) -> None:
        content = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(content) < length:  # The client was killed while it sent the request.
            return
        if not self.path.partition("?")[0].endswith("/chat/completions"):
            self._fail(ModelFailure(404, f"Only chat completions are served, not {self.path}."))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = ModelRequest(self.path, headers, json.loads(content))
        envelope = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.body.get("model"),
        }
        respond = self._stream if request.body.get("stream") else self._complete
        respond(request, envelope)

    def _complete(self, request: ModelRequest, envelope: _Json) -> None:
        text, calls = "", []
        for part in self.server.model._answer(request):
            if isinstance(part, ModelFailure):
                self._fail(part)
                return
            if isinstance(part, str):
                text += part
            else:
                calls.append(_tool_call(part))
        message: _Json = {"role": "assistant", "content": text}
        if calls:
            message |= {"content": text or None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(len(calls))}
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(request)}
        self._send_json(200, envelope | body)

    def _stream(self, request: ModelRequest, envelope: _Json) -> None:
        envelope = envelope | {"object": "chat.completion.chunk"}
        begun, calls = False, 0
        for part in self.server.model._answer(request):
            if isinstance(part, ModelFailure):
                if begun:
                    self.close_connection = True
                else:
                    self._fail(part)
                return
            if not begun:
                begun = True
                self._begin_stream(envelope)
            for delta in _deltas(part, calls):
                self._send_delta(envelope, delta)
            calls += isinstance(part, ToolUse)
        if not begun:
            self._begin_stream(envelope)
        self._send_delta(envelope, {}, _finish_reason(calls))
        if (request.body.get("stream_options") or {}).get("include_usage"):
            self._send_event(json.dumps(envelope | {"choices": [], "usage": _usage(request)}))
        self._send_event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def _begin_stream(self, envelope: _Json) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self._send_delta(envelope, {"role": "assistant", "content": ""})

    def _send_delta(self, envelope: _Json, delta: _Json, finish_reason: str | None = None) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        self._send_event(json.dumps(envelope | {"choices": [choice]}))

    def _send_event(self, data: str) -> None:
        event = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))

    def _fail(self, failure: ModelFailure) -> None:
        kind = "server_error" if failure.status >= 500 else "invalid_request_error"
        error = {"message": failure.message, "type": kind, "param": None, "code": None}
        self._send_json(failure.status, {"error": error})

    def _send_json(self, status: int, body: _Json) -> None:
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After-Ms", "1")  # A client that retries need not slow the test.
        self.end_headers()
        self.wfile.write(content)


def _finish_reason(calls: int) -> str:
    return "tool_calls" if calls else "stop"


def _usage(request: ModelRequest) -> _Json:
    """One token for each message, so that a test can predict the figures."""
    sent = len(request.messages)
    return {"prompt_tokens": sent, "completion_tokens": 1, "total_tokens": sent + 1}
