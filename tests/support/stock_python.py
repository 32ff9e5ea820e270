"""The stock Python SDK, pointed at a real `counterfoil-runtime`."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

from copilot import CopilotClient, RuntimeConnection
from copilot.session import PermissionHandler
from copilot.tools import Tool, ToolResult

RUNTIME = str(Path(sys.executable).with_name("counterfoil-runtime"))
TOKEN = "the-connection-token"
PATIENCE_S = 60


def settings(model, **more):
    return {
        "model": "scripted",
        "provider": {"type": "openai", "base_url": model.url, "api_key": "canary-provider-key"},
        "on_permission_request": PermissionHandler.approve_all,
        **more,
    }


@contextlib.asynccontextmanager
async def started(connection):
    client = CopilotClient(connection=connection)
    await client.start()
    try:
        yield client
    except BaseException:
        await client.force_stop()
        raise
    await client.stop()


class ListeningRuntime:
    """A runtime on TCP that any number of clients connect to. Its log is in `directory`."""

    def __init__(self, directory, *arguments):
        self.directory = directory
        self.ledger = directory / "ledger.db"
        command = [RUNTIME, "--ledger", self.ledger, "--log-level", "debug", *arguments]
        with (directory / "runtime.log").open("ab") as log:
            self.process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, "COPILOT_CONNECTION_TOKEN": TOKEN},
            )
        self.port = int(self.process.stdout.readline().removeprefix(b"listening on port "))

    def client(self, token=TOKEN):
        return started(RuntimeConnection.for_uri(f"127.0.0.1:{self.port}", connection_token=token))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=PATIENCE_S)


class Seen:
    """Every event that the SDK could decode. Give it as `on_event`."""

    def __init__(self):
        self.events = []
        self._grown = asyncio.Event()

    def __call__(self, event):
        self.events.append(event)
        self._grown.set()

    def of(self, kind):
        return [e.data for e in self.events if (e.raw_type or e.type.value) == kind]

    async def wait(self, kind, count=1):
        async with asyncio.timeout(PATIENCE_S):
            while len(self.of(kind)) < count:
                self._grown.clear()
                await self._grown.wait()
        return self.of(kind)[count - 1]


class Writer:
    """A host tool that has its effect at once, and answers when it is let."""

    def __init__(self, name="write", *, held=False, **options):
        self.effects = []
        self.started, self.cancelled, self.may_answer = (asyncio.Event() for _ in range(3))
        if not held:
            self.may_answer.set()
        self.tool = Tool(name=name, description="Writes.", handler=self._handle, **options)

    async def _handle(self, invocation):
        self.effects.append(invocation.arguments)
        self.started.set()
        try:
            await self.may_answer.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return ToolResult(text_result_for_llm=f"written {len(self.effects)}")


async def soon(event):
    await asyncio.wait_for(event.wait(), PATIENCE_S)


async def call(client, method, **params):
    """The SDK has no public way to send a method that it does not know."""
    return await client._client.request(method, params)
