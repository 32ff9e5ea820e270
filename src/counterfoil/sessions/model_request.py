"""Puts a session's conversation to its model."""

from collections.abc import Mapping
from typing import Any

import msgspec

from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.sessions import SendParams
from counterfoil.sessions.model import Completion
from counterfoil.sessions.providers import endpoint_of, merge_headers
from counterfoil.sessions.settings import system_prompt
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.toolset import SessionTool


async def ask_model(
    session: SessionState, params: SendParams, offered: Mapping[str, SessionTool], message_id: str
) -> Completion:
    provider, model = session.model()
    system = system_prompt(session.settings.system_message)
    preamble = [{"role": "system", "content": system}] if system else []
    optional: dict[str, Any] = {
        "tools": [tool.as_function() for tool in offered.values()],
        "reasoning_effort": session.settings.reasoning_effort,
        "max_completion_tokens": int(provider.max_output_tokens or 0),
    }
    if shape := params.response_format:
        schema = msgspec.to_builtins(shape.json_schema)
        optional["response_format"] = {"type": shape.type, "json_schema": schema}
    body = {"model": model, "messages": [*preamble, *session.conversation.messages]}
    body |= {name: value for name, value in optional.items() if value}
    endpoint = endpoint_of(provider, model)
    endpoint.headers = merge_headers(endpoint.headers, params.request_headers)

    def on_text(text: str) -> None:
        session.emit(events.MessageDelta(message_id, text))

    streaming = session.settings.streaming
    return await session.shared.models.complete(endpoint, body, on_text if streaming else None)
