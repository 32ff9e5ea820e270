"""A host that speaks the wire's messages to a session service in this process."""

import asyncio
import json
from collections import defaultdict

from counterfoil.protocols.copilot.base import read
from counterfoil.protocols.copilot.table import EVENTS
from counterfoil.sessions.methods import ClientLine

PATIENCE_S = 120
SESSION = "the-session"
KEY = "canary-provider-key"


def tool(name="write", *, ask=False, **policy):
    return {"name": name, "skipPermission": not ask, "metadata": {"counterfoil": policy}}


class Host:
    """It answers nothing by itself, so a test decides the order of everything."""

    def __init__(self, service, model, session_id=SESSION):
        self.model, self.session_id = model, session_id
        self.order = []
        self.seen = defaultdict(list)
        self._grown = asyncio.Event()
        self.handlers = {}
        """For the runtime's requests, by hook type or method. Others get an empty result."""
        self.connection = ClientLine(service, self._on_event, request=self._on_request)

    async def _on_request(self, method, params):
        params = json.loads(params)
        kind, given = params.get("hookType", method), params.get("input", params)
        self.seen[kind].append(given)
        self._grown.set()
        answer = self.handlers.get(kind, lambda _: None)(given)
        answer = await answer if asyncio.isfuture(answer) else answer
        return json.dumps({"output": answer} if "hookType" in params else answer).encode()

    def _on_event(self, params):
        notification = json.loads(params)
        kind, data = notification["event"]["type"], notification["event"]["data"]
        read(json.dumps(data).encode(), EVENTS[kind].data)
        self.order.append(kind)
        self.seen[kind].append(data)
        self._grown.set()

    async def call(self, method, **params):
        params = json.dumps({"sessionId": self.session_id, **params}).encode()
        return json.loads(await self.connection.request(method, params))

    async def create(self, *tools, method="session.create", **settings):
        provider = {"baseUrl": self.model.url, "apiKey": KEY}
        await self.call(
            method, **{"model": "scripted", "provider": provider, "tools": tools, **settings}
        )
        return self

    async def resume(self, *tools, **settings):
        return await self.create(*tools, method="session.resume", **settings)

    async def wait(self, kind, count=1):
        async with asyncio.timeout(PATIENCE_S):
            while len(self.seen[kind]) < count:
                self._grown.clear()
                await self._grown.wait()
        return self.seen[kind][count - 1]

    async def send(self, prompt="Go", **more):
        return await self.call("session.send", prompt=prompt, **more)

    async def ask(self, prompt="Go", **more):
        return await self.call("session.sendAndWait", prompt=prompt, **more)

    async def requested(self, count=1):
        return await self.wait("external_tool.requested", count)

    async def answer(self, request, **answer):
        method = "session.tools.handlePendingToolCall"
        return (await self.call(method, requestId=request["requestId"], **answer))["success"]

    async def permit(self, count, kind):
        request = await self.wait("permission.requested", count)
        method = "session.permissions.handlePendingPermissionRequest"
        answered = await self.call(method, requestId=request["requestId"], result={"kind": kind})
        return answered["success"]

    async def operation(self, request, verb="show", **more):
        operation_id = request["counterfoil"]["operationId"]
        report = await self.call(f"counterfoil.operations.{verb}", operationId=operation_id, **more)
        return report["operation"]["outcome"], [entry["kind"] for entry in report["evidence"]]

    async def history(self, kind):
        events = (await self.call("session.getMessages"))["events"]
        return [event["data"] for event in events if event["type"] == kind]

    def codes(self):
        results = self.seen["tool.execution_complete"]
        return [result.get("error", {}).get("code", "ok") for result in results]
