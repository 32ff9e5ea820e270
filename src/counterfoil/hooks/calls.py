"""One listed command as a call to the engine."""

import asyncio
import hmac
import re
import shlex
import time
from typing import Any

from counterfoil import rawjson
from counterfoil.engine import Call, Engine, Server
from counterfoil.hooks.endings import Ending
from counterfoil.hooks.parsing import Command
from counterfoil.ledger.interface import Ledger
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Policy
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sources.interface import InconclusiveError, Listener, Reply, SourceError
from counterfoil.sources.mcp.redaction import Redactor, scrub_arguments
from counterfoil.sources.shell.pushes import describe_push
from counterfoil.sources.shell.source import PUSH, ShellSource

_STORED_CHARACTERS = 4000
# After a command has hung, a model often tries again with one of these. It is the same command.
_NO_DIFFERENCE = re.compile(
    r"(CI|NO_COLOR|HUSKY|(GH_|GIT_)?PAGER|GH_(DEBUG|PROMPT_DISABLED)"
    r"|GIT_(TERMINAL_PROMPT|TRACE|CURL_VERBOSE|SSH_COMMAND))="
)
_CURLS_PATIENCE_AND_OUTPUT = re.compile(
    r"\0((-[fisSv]*m|--max-time|--connect-timeout)\0?[\d.]+|-[fisSv]+"
    r"|--(fail|include|silent|show-error|verbose))(?=\0|$)"
)
_TIMED_OUT, _SIGNALS = 124, range(129, 160)
# In the output of a line such as `curl … | tail`, whose repeat is then stopped once. That output
# is mostly a success, so a bare "timeout" or "502" is no sign, as it would be in an error.
_DOUBT = re.compile(
    r"timed out|(gateway|i/o|handshake) time-?out|bad gateway|deadline exceeded|broken pipe"
    r"|connection reset|hung up|unexpected (eof|disconnect)|etimedout|econnreset"
    r'|http[/\d.]* 50[24]|curl: \((16|18|28|52|55|56|92)\)|"error": *"[^"]*timeout',
    re.IGNORECASE,
)
# Secrets that only their place gives away, in a command's words joined by NUL.
_USER = r"\0(?:-[fiksSLv]*[uU]|--(?:proxy-)?user)[\0=]?"
_SECRET_PLACES = (
    _USER + r"[^\0:]*:([^\0]+)",
    _USER + r"([^\0:]+):(?:[xX]|x-oauth-basic)?(?:\0|$)",  # An API key as the user.
    r"\0--otp[\0=]([^\0]+)",
    r"^(?:\S*/)?curl(?:\0.*)?\0-[fiksSLv]*b\0?([^\0]*=[^\0]+)",
    r"^(?:\S*/)?twine(?:\0.*)?\0-p\0?([^\0]+)",
    r"(?i)\0(?:-H|--header=)?cookie: *([^\0]+)",
    r"\0--from-literal[\0=][^\0=]*=([^\0]{6,})",
    # Whoever has the address of a webhook or a bot can post with it.
    r"(?i)https?://[^\0\s]*?(?:hook[^\0\s]*/|/bot\d+:)([\w-]{20,})",
)


async def arguments_of(command: Command, ledger: Ledger) -> dict[str, Any]:
    """What is stored of a command, and compared."""
    variables = [each for each in command.variables if not _NO_DIFFERENCE.match(each)]
    words = [*variables, *command.words]
    mask = _redactor(command)
    shown = scrub_arguments([mask(word) for word in words])
    given = mask(command.input)
    pairs = zip([*words, command.input], [*shown, given], strict=True)
    arguments = {
        "command": shlex.join(shown),
        "directory": command.directory,
        "words": shown,
        "input": given,
    }
    # What was masked may be all that tells two commands apart. The key is not in the ledger.
    secrets = [word for word, masked in pairs if word != masked]
    if secrets and (key := await ledger.secret(create=True)):
        arguments["masked"] = hmac.new(key, rawjson.dumps(secrets), "sha256").hexdigest()[:32]
    if command.name == "curl":
        arguments["words"] = _CURLS_PATIENCE_AND_OUTPUT.sub("", "\0".join(shown)).split("\0")
    if command.name == PUSH:
        arguments |= await describe_push(words, command.directory, command.follows_new_work)
    return {name: value for name, value in arguments.items() if value}


def _redactor(command: Command) -> Redactor:
    redactor = Redactor(arguments=[*command.variables, *command.words, command.input])
    joined = "\0".join(command.words)
    redactor.secrets += [
        each for place in _SECRET_PLACES for each in re.findall(place, joined, re.S)
    ]
    redactor.secrets.sort(key=len, reverse=True)  # One may be a part of another.
    return redactor


class CommandCall:
    """Nobody waits for its answer but the hook after the command, which may never come."""

    def __init__(
        self, engine: Engine, server: Server, command: Command, arguments: dict[str, Any]
    ) -> None:
        assert isinstance(server.source, ShellSource)
        self.command, self._engine = command, engine
        self.id = engine.new_operation_id()
        self.sent: asyncio.Future[Listener] = server.source.expect(self.id)
        self.answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._is_lost = self._has_ended = self._is_answer_open = False
        call = Call(
            command.name, rawjson.dumps(arguments), operation_id=self.id, confirms_delivery=True
        )
        self.waiter = engine.submit(server, call, self._take_answer)

    def _take_answer(self, answer: Answer) -> None:
        self._is_answer_open = True
        self.answered.set_result(answer)

    async def operation(self) -> Operation | None:
        """Its own, or the one that it has joined."""
        history = await self._engine.history(self.waiter.operation_id or self.id)
        return history.operation if history else None

    def withdraw(self, why: str) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.sent.result().refused(SourceError(why), retry=False)

    def lose(self, cause: SourceError) -> None:
        """A result that comes after all is still recorded."""
        if not (self._is_lost or self._has_ended):
            self._is_lost = True
            self.sent.result().lost(cause)

    def end(self, ending: Ending) -> None:
        if ending.kind == "declined":
            self.withdraw("the user or the client declined it")
        elif ending.kind == "cut off":
            self.lose(SourceError("it timed out or was interrupted"))
        elif ending.code == _TIMED_OUT or ending.code in _SIGNALS or ending.code < 0:
            self.lose(SourceError(f"it timed out or was killed, with exit code {ending.code}"))
        elif self.command.in_background:
            self.lose(SourceError("it was left to run in the background"))
        elif ending.kind == "ended":
            self.lose(InconclusiveError("it ended, but the client gave no exit code"))
        elif not self.command.sets_exit_code or (ending.code and not self.command.is_last):
            self.lose(InconclusiveError("it ended, but the line's exit code is another command's"))
        elif not self._has_ended:
            self._has_ended = True
            self.sent.result().replied(self._reply(ending))

    async def close_answer(self, ending: Ending | None) -> str:
        """`ending` is the result that the model is about to get, if any. Gives our words for it."""
        answer = await self.answered
        operation = await self.operation()
        was_open, self._is_answer_open = self._is_answer_open, False
        is_inconclusive = isinstance(answer.cause, InconclusiveError)
        if ending is None or (is_inconclusive and _DOUBT.search(ending.output)):
            if was_open:
                self.waiter.stop("disconnect")
            return ""
        if is_inconclusive and operation is not None and not operation.settled:
            self._engine.note_told(operation, "the model got its output", with_reply=True)
        if was_open:
            self.waiter.delivered()
        elif operation is not None and operation.answered:
            self._engine.note_told(operation, "the client reported it late", with_reply=True)
        is_quiet = is_inconclusive or not was_open or answer.verdict is Verdict.NOT_EXECUTED
        if answer.error is not None and operation is not None:  # The model has read the error.
            answer = answers.describe(operation)
        return "" if is_quiet else answer.text

    async def reason_to_stop(self) -> str:
        """Why the command must not run. Raises what kept the engine from judging it."""
        if not self.answered.done():
            operation = await self.operation()
            if not self.answered.done():
                self.waiter.stop("timeout")
                if operation is None or operation.outcome is not Outcome.PENDING:
                    raise SourceError("the ledger did not answer in time")
                return answers.describe(operation, repeat=True).text
        answer = self.answered.result()
        if answer.verdict in (Verdict.REFUSED, Verdict.NOT_EXECUTED) and answer.cause is not None:
            raise SourceError(str(answer.cause))
        self.waiter.delivered()
        if (
            answer.operation
            and answer.operation.inconclusive
            and answer.verdict is Verdict.UNCONFIRMED
        ):
            return answers.held(answer.operation, Policy(), time.time()).text  # It had joined.
        if answer.verdict is Verdict.REPLAYED and answer.reply is not None:
            return f"{answer.text}\n{answers.reply_text(answer.reply)}"
        return answer.text

    def _reply(self, ending: Ending) -> Reply:
        output = _redactor(self.command)(ending.output)[-_STORED_CHARACTERS:]
        result = {
            "content": [{"type": "text", "text": output or f"Exit code {ending.code}"}],
            "structuredContent": {"exit_code": ending.code},
            "isError": ending.code != 0,
        }
        body = rawjson.dumps(result)
        return Reply("tool_error" if ending.code else "result", body)
