"""Host tools, runtimes and waits for the tests of the Python session API."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from counterfoil import Model, SessionOptions, ToolContext

TOKEN = "connection-token"
PATIENCE = 60


@contextmanager
def listening_runtime(*arguments):
    """A runtime on TCP. Yields its process and its port."""
    command = [sys.executable, "-m", "counterfoil.cli.runtime", *map(str, arguments)]
    environment = os.environ | {"COPILOT_CONNECTION_TOKEN": TOKEN}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
        try:
            yield process, int(process.stdout.readline().split()[-1])
        finally:
            process.kill()


def options(model, *tools, **more):
    return SessionOptions(model=Model("scripted", base_url=model.url), tools=tools, **more)


async def until(condition):
    """Poll a plain or async condition, and return its value."""
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.005)


async def next_event(events, kind):
    async with asyncio.timeout(PATIENCE):
        async for event in events:
            if event.type == kind:
                return event
    raise AssertionError(f"The session ended without {kind}.")


async def operation_with(runtime, operation_id, outcome):
    async def reached():
        return (await runtime.operations.get(operation_id)).outcome == outcome

    await until(reached)


async def evidence_of(runtime, operation_id, kind):
    async def recorded():
        history = await runtime.operations.history(operation_id)
        return kind in [entry["kind"] for entry in history["evidence"]]

    await until(recorded)


class Workshop:
    """Host tools whose effect is an entry in `orders`. Each then waits, in its own way."""

    def __init__(self):
        self.orders = []
        self.contexts = {}
        self.cancelled = []
        self.go_on = threading.Event()

    async def order(self, part: str, context: ToolContext) -> str:
        """Waits for `go_on`, unless its task is cancelled."""
        self._place(part, context)
        try:
            await until(self.go_on.is_set)
        except asyncio.CancelledError:
            self.cancelled.append(part)
            raise
        return f"Ordered {part}."

    def order_blocking(self, part: str, context: ToolContext) -> None:
        """Waits for its signal."""
        self._place(part, context)
        if context.cancellation.wait(PATIENCE):
            self.cancelled.append(part)
        context.cancellation.raise_if_cancelled()

    def order_stubbornly(self, part: str, context: ToolContext) -> str:
        """Waits for `go_on`, whatever else happens."""
        self._place(part, context)
        self.go_on.wait(PATIENCE)
        return f"Ordered {part} after all."

    async def placed(self, part):
        return await until(lambda: self.contexts.get(part))

    def _place(self, part, context):
        self.orders.append(part)
        self.contexts[part] = context
