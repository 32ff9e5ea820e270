"""Carries one call's progress and questions to the program's hooks."""

import logging
from collections.abc import Callable
from typing import Any

from counterfoil import rawjson
from counterfoil.sdk.hooks import Approval, Elicitation, Hooks, Progress
from counterfoil.sources.asking import CAN_ELICIT, ELICIT
from counterfoil.sources.interface import Choice, SourceError
from counterfoil.sources.threads import call_sync_or_async

logger = logging.getLogger(__name__)


def capabilities_of(hooks: Hooks) -> bytes:
    """What to tell servers that this caller can do."""
    return CAN_ELICIT if hooks.elicit is not None else b"{}"


class HookChannel:
    """A hook that raises has not said yes. It is logged, and harms nothing else."""

    def __init__(
        self,
        tool: str,
        arguments: bytes,
        hooks: Hooks,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self._tool = tool
        self._arguments = arguments
        self._hooks = hooks
        self._progress = progress or hooks.progress

    @property
    def wants_progress(self) -> bool:
        return self._progress is not None

    def notify(self, method: str, params: bytes) -> None:
        if method != "notifications/progress" or self._progress is None:
            return
        try:
            fields = rawjson.loads(params)
            done, total, message = fields["progress"], fields.get("total"), fields.get("message")
            self._progress(Progress(tool=self._tool, done=done, total=total, message=message))
        except Exception as error:
            logger.warning("Reporting progress raised %s.", type(error).__name__)

    async def request(self, method: str, params: bytes) -> bytes:
        if method != ELICIT or self._hooks.elicit is None:
            raise SourceError(
                f"The tool asked for {method}, which this program does not answer. "
                "Hooks(elicit=...) answers elicitation."
            )
        fields = rawjson.loads(params)
        elicitation = Elicitation(
            tool=self._tool,
            message=fields.get("message", ""),
            schema=fields.get("requestedSchema"),
            url=fields.get("url"),
        )
        try:
            values = await call_sync_or_async(self._hooks.elicit, elicitation)
            return rawjson.dumps(elicited(elicitation, values))
        except Exception as error:
            logger.warning("The elicit hook raised %s.", type(error).__name__)
            return b'{"action":"cancel"}'

    async def ask(self, question: str, *, offer_always: bool) -> Choice | None:
        # Only a hold can be lifted for always. A rule that approves calls must not lift holds.
        hook = self._hooks.release if offer_always else self._hooks.approve
        if hook is None:
            return None
        arguments = rawjson.loads(self._arguments)
        approval = Approval(tool=self._tool, arguments=arguments, message=question)
        try:
            return "once" if await call_sync_or_async(hook, approval) is True else "no"
        except Exception as error:
            logger.warning("An approve or release hook raised %s.", type(error).__name__)
            return "no"


def elicited(elicitation: Elicitation, values: Any) -> dict[str, Any]:
    if values is None:
        return {"action": "decline"}
    if elicitation.url is not None:
        return {"action": "accept"}
    return {"action": "accept", "content": dict(values)}
