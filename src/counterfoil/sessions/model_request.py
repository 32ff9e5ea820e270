"""Puts a session's conversation to its model."""

import uuid
from collections.abc import Mapping

from msgspec.structs import replace

from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.sessions import SendParams
from counterfoil.sessions.model import Completion, ContextOverflowError, ModelError
from counterfoil.sessions.settings import system_prompt
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.toolset import SessionTool


async def ask_model(
    session: SessionState, params: SendParams, offered: Mapping[str, SessionTool]
) -> Completion:
    system = system_prompt(session.settings.system_message)
    preamble = [{"role": "system", "content": system}] if system else []
    messages = [*preamble, *session.conversation.messages]
    tools = [tool.as_function() for tool in offered.values()]
    deltas, failures = _Deltas(session), 0
    listener = deltas if session.settings.streaming else None
    while True:
        try:
            completion = await session.model.ask(
                messages, params, tools=tools, listener=listener, shaped=True
            )
        except ContextOverflowError:
            raise  # Only a shorter conversation can cure it.
        except ModelError as error:
            failures += 1
            if failures > await session.hooks.retries_after(str(error)):
                raise
            deltas.retrying(str(error))
        else:
            return replace(completion, message_id=deltas.message_id)


class _Deltas:
    def __init__(self, session: SessionState) -> None:
        self.message_id = str(uuid.uuid4())
        self._session = session

    def text(self, added: str) -> None:
        if added:
            self._session.emit(events.MessageDelta(self.message_id, added))

    def retrying(self, why: str) -> None:
        # A host joins deltas by their id, so the half answer must not share it with the whole one.
        self.message_id = str(uuid.uuid4())
        self._session.emit(events.TurnRetry(self._session.conversation.open_turn or "", why))
