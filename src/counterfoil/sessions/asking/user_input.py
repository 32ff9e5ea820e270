"""The tool `ask_user`. A question has no effect, so it is not an operation in the ledger."""

from typing import Any

import msgspec

from counterfoil.protocols.copilot.events import ToolComplete, ToolFailure, ToolOutput
from counterfoil.protocols.copilot.questions import UserInput, UserInputParams
from counterfoil.sessions.asking.host_requests import HostRequests, NoAnswerError
from counterfoil.sessions.hosts import Hosts

ASK_USER: dict[str, Any] = {
    "name": "ask_user",
    "description": "Ask the user one question, and wait for the answer.",
    "inputSchema": {
        "properties": {
            "question": {"type": "string"},
            "choices": {"type": "array", "items": {"type": "string"}},
            "allow_freeform": {
                "type": "boolean",
                "description": "Whether an answer outside the choices will do. True by default.",
            },
        },
        "required": ["question"],
    },
}

_UNANSWERED = "The user did not answer."


class _Arguments(msgspec.Struct):
    question: str
    choices: list[str] | None = None
    allow_freeform: bool | None = None


async def ask_user(
    session_id: str, hosts: Hosts, requests: HostRequests, call_id: str, arguments: object
) -> ToolComplete:
    """The client that attached last is asked."""
    try:
        asked = msgspec.convert(arguments, _Arguments)
    except msgspec.ValidationError as error:
        failure = ToolFailure(f"The user was not asked: {error}", "not_executed")
        return ToolComplete(call_id, False, error=failure)
    params = UserInputParams(session_id, asked.question, asked.choices, asked.allow_freeform)
    try:
        if not (clients := hosts.that(lambda host: host.answers_questions)):
            raise NoAnswerError("the client with the handler has left")
        said = await requests.send(clients[-1], "userInput.request", params, UserInput)
    except NoAnswerError as error:
        failure = ToolFailure(f"There is no answer: {error}.", "failed")
        return ToolComplete(call_id, False, ToolOutput(_UNANSWERED), failure)
    verb = "responded" if said.was_freeform else "selected"
    return ToolComplete(call_id, True, ToolOutput(f"User {verb}: {said.answer}"))
