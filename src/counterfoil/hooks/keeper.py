"""A keeper: the process that owns the operations of one command line while the client runs it.

To the engine it is a caller and a source like any other. "Sending" is letting the hook return, and
the reply is the hook after the command. If that never comes, the keeper learns why from the
client's transcript and processes. If the keeper dies, its operations are recovered as after any
crash.
"""

import asyncio
import hmac
import json
import os
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from counterfoil.app.shell import shell_server
from counterfoil.engine import Engine, Settings
from counterfoil.errors import CounterfoilError
from counterfoil.hooks.calls import CommandCall, arguments_of
from counterfoil.hooks.endings import Ending, Transcript, ending_in
from counterfoil.hooks.events import Event, address_file, client_named, write_state
from counterfoil.hooks.parsing import Command
from counterfoil.hooks.processes import ClientProcesses
from counterfoil.ledger.opening import open_ledger
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.lookups import RECIPE_SETTLE_AFTER_S
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import InconclusiveError, SourceError

_POLL_S = 0.1
# A repeat waits this long for a command that is still running.
_JOIN_S = 5.0
# From the end of a command to the hook after it, on a busy machine.
_REPORT_WITHIN_S = 10.0
_EXIT_CODE_WITHIN_S = 2.0
# The client may be asking the user whether to run it.
_START_WITHIN_S = 3600.0
# For a late report, and for the lookup that is final.
_LINGER_S = RECIPE_SETTLE_AFTER_S + 1


class Keeper:
    def __init__(self, engine: Engine, event: Event, processes: ClientProcesses) -> None:
        self._engine, self._event, self._processes = engine, event, processes
        self._transcript = Transcript(event)
        self._calls: list[CommandCall] = []
        self._token = secrets.token_hex(16)
        self._turn = asyncio.Lock()
        self._has_started = self._end_was_reported = False

    async def admit(self, commands: list[Command]) -> str:
        """Record each command, or give the reason why none may run."""
        server = shell_server(self._engine)
        self._engine.attach(server)
        seen: list[dict[str, Any]] = []
        for command in commands:
            if (arguments := await arguments_of(command, self._engine.ledger)) in seen:
                continue  # It would join its twin in the same line, and wait for ever.
            seen.append(arguments)
            call = CommandCall(self._engine, server, command, arguments)
            if not await _is_sent(call):
                reason = await call.reason_to_stop()
                for earlier in self._calls:
                    earlier.withdraw("another command of its line was stopped")
                await self._close_answers(None)
                return f"counterfoil stopped '{command.name}', and none of this line ran. {reason}"
            self._calls.append(call)
        return ""

    async def keep(self) -> None:
        """Let the line run, and stay until there is nothing more to learn."""
        path = Path(address_file(self._event))
        async with await asyncio.start_server(self._take_report, "127.0.0.1", 0) as server:
            address = f"{server.sockets[0].getsockname()[1]} {self._token}"
            write_state(str(path), address)
            _tell_hook(text="")
            try:
                await self._watch()
                await self._linger()
            finally:
                with suppress(OSError):
                    if path.read_text("ascii") == address:  # A repeat may have taken the name.
                        path.unlink()

    async def _watch(self) -> None:
        """Until the line's operations are no longer pending."""
        processes, active_at = self._processes, time.monotonic()
        while not all(call.answered.done() for call in self._calls):
            await asyncio.sleep(_POLL_S)
            async with self._turn:
                is_repeated = any(each.waiting > 1 for each in await self._operations())
                client_lives, logged = processes.client_lives, self._logged_ending()
                if processes.is_running() and client_lives:
                    active_at = time.monotonic()
                    continue
                started = processes.has_started or self._has_started
                patience_s = _REPORT_WITHIN_S if started or logged else _START_WITHIN_S
                is_over = time.monotonic() - active_at > patience_s or not client_lives
                if is_over or is_repeated or (logged and logged.kind != "exited"):
                    await self._conclude(logged, started=started)
        async with self._turn:  # A person may have stopped it.
            await self._close_answers(None)

    async def _conclude(self, logged: Ending | None, *, started: bool) -> None:
        """No hook has reported the end, so the model has not heard of it."""
        for call in self._calls:
            if logged is not None:
                call.end(logged)
            elif started:
                call.lose(SourceError("it started, and the client never reported its end"))
            else:
                call.lose(InconclusiveError("the client did not say whether it started"))
        await self._close_answers(None)

    async def _linger(self) -> None:
        active_at = time.monotonic()
        while self._processes.client_lives and any(map(self._is_open, await self._operations())):
            if self._processes.is_running():
                active_at = time.monotonic()
            elif time.monotonic() - active_at > _LINGER_S:
                for operation in await self._operations():
                    if operation.has_lookup and not operation.settled:
                        await self._engine.look_up(operation.id)
                break
            await asyncio.sleep(5 * _POLL_S)
        async with self._turn:
            pass

    def _is_open(self, operation: Operation) -> bool:
        """A late report or a lookup may still add to it."""
        if operation.superseded or operation.outcome is Outcome.NOT_EXECUTED:
            return False
        return not self._end_was_reported or (operation.has_lookup and not operation.settled)

    def _logged_ending(self) -> Ending | None:
        """A line that was seen to run was not declined, whatever its record is taken to say."""
        logged = self._transcript.ending()
        is_belied = logged and logged.kind == "declined" and self._processes.has_started
        return None if is_belied else logged

    async def _take_report(self, reader: asyncio.StreamReader, to: asyncio.StreamWriter) -> None:
        try:
            if hmac.compare_digest(await reader.readline(), f"{self._token}\n".encode()):
                members = json.loads(await reader.read())
                async with self._turn:
                    text = await self._record(Event(self._event.client, self._event.hooks, members))
                    await self._operations()  # All is stored before the model can call again.
                    to.write(json.dumps({"text": text}).encode() + b"\n")
                    await to.drain()
        finally:
            to.close()

    async def _record(self, event: Event) -> str:
        ending, self._has_started = ending_in(event), True
        if ending.kind == "running":
            return ""
        self._end_was_reported = True
        if self._transcript.gives_exit_codes:
            deadline = time.monotonic() + _EXIT_CODE_WITHIN_S
            while not self._transcript.ending() and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_S / 5)
            ending = (self._transcript.ending() or ending)._replace(output=ending.output)
        for call in self._calls:
            call.end(ending)
        return await self._close_answers(ending)

    async def _close_answers(self, ending: Ending | None) -> str:
        texts = [await call.close_answer(ending) for call in self._calls]
        return "\n".join(f"counterfoil: {text}" for text in texts if text)

    async def _operations(self) -> list[Operation]:
        return [operation for call in self._calls if (operation := await call.operation())]


async def _is_sent(call: CommandCall) -> bool:
    """False if the engine answers instead, or has it wait for an earlier command."""
    events: list[asyncio.Future[Any]] = [call.sent, call.answered]
    while not any(each.done() for each in events):
        await asyncio.wait(events, timeout=_JOIN_S, return_when=asyncio.FIRST_COMPLETED)
        operation = await call.operation()
        if operation and operation.id != call.id and operation.outcome is Outcome.PENDING:
            break
    return call.sent.done()


def _tell_hook(**answer: str) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), json.dumps(answer).encode() + b"\n")


async def _serve(order: dict[str, Any]) -> None:
    event = Event(*client_named(order["client"], {}), order["event"])
    commands = [Command(*each) for each in order["commands"]]
    processes = ClientProcesses(order["hook"], event.line, [each.name.split() for each in commands])
    ledger = await open_ledger(order["ledger"])
    engine = await Engine.start(ledger, settings=Settings(upkeep=False))
    try:
        keeper = Keeper(engine, event, processes)
        if not (reason := await keeper.admit(commands)):
            await keeper.keep()
    finally:
        await engine.close()
    if reason:
        _tell_hook(text=reason)


if __name__ == "__main__":
    try:
        asyncio.run(_serve(json.load(sys.stdin)))
    except (CounterfoilError, OSError) as error:
        _tell_hook(failure=str(error))
    except Exception as error:
        _tell_hook(failure=f"an unexpected {type(error).__name__} in its keeper")
