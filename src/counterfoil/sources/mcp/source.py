"""An MCP server as a `Source`, and the relay for everything else that its callers ask of it."""

import contextlib
import time
from collections.abc import Callable, Mapping

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.credentials.interface import HeaderProvider
from counterfoil.operations.destinations import Whereabouts
from counterfoil.protocols.mcp.requests import with_tasks_extension
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import (
    Attempt,
    Caller,
    Channel,
    ListedTool,
    Listener,
    Reply,
    ServerSigns,
    SourceError,
    StartedTask,
    ToolRequest,
)
from counterfoil.sources.mcp import chain, tasks
from counterfoil.sources.mcp.awaited import LegacyTask, ModernTask
from counterfoil.sources.mcp.dialer import Dialer
from counterfoil.sources.mcp.endpoints import Endpoint, StdioEndpoint
from counterfoil.sources.mcp.exchange import AwaitedReply, ServerExchange
from counterfoil.sources.mcp.link import RunningServer
from counterfoil.sources.mcp.pool import Pool
from counterfoil.sources.mcp.status import Description, Health
from counterfoil.sources.mcp.whereabouts import whereabouts_of
from counterfoil.wire.messages import encode_notification

REPEATABLE = frozenset(
    {
        "prompts/list",
        "prompts/get",
        "resources/list",
        "resources/templates/list",
        "resources/read",
        "tasks/get",
        "tasks/list",
        "tools/list",
    }
)
"""Requests that change nothing, so one that was lost is sent a second time."""

_POLLER = Caller(capabilities=with_tasks_extension(b"{}"))


class McpSource:
    """Nothing is started or connected until it is needed."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        *,
        credentials: HeaderProvider | None = None,
        account: str = "",
        project: str = "",
        share: int | None = None,
    ) -> None:
        """`share` is how many connections one principal may hold, in place of the default."""
        self.name = name
        self.endpoint = endpoint
        self.identity = endpoint.identity
        self.account = account
        self._project = project
        self.status = Health("idle")
        self.on_status: Callable[[Health], None] | None = None
        self._dialer = Dialer(name, endpoint, credentials)
        self._background = Background()
        self._pool = Pool(self._dialer, self._report, share)

    def __repr__(self) -> str:
        return f"McpSource({self.name!r}, {self.endpoint!r})"

    def start_early(self) -> None:
        """Start a stdio server now, for the first caller. A failure is left for it to meet."""
        if self.status.state == "idle" and not self._pool.links:
            with contextlib.suppress(SourceError):
                self._dialer.start_early()

    def running_server(self) -> RunningServer | None:
        """For `take_over`. None unless there is one local server, with nothing under way."""
        links = self._pool.links
        return links[0].running_server() if len(links) == 1 else None

    def take_over(self, server: RunningServer) -> None:
        self._pool.get(server.caller).take_over(server)

    def whereabouts(self, tool: str) -> Whereabouts:
        return whereabouts_of(self.endpoint, self._project)

    def is_ready(self, caller: Caller) -> bool:
        link = self._pool.find(caller)
        return link is not None and link.is_ready()

    async def connect(self, caller: Caller) -> None:
        await self.describe(caller)

    def signs(self, caller: Caller) -> ServerSigns:
        link, endpoint = self._pool.find(caller), self.endpoint
        name = str(link.description.info.get("name", "")) if link and link.description else ""
        if isinstance(endpoint, StdioEndpoint):
            return ServerSigns(name, (endpoint.command, *endpoint.args))
        return ServerSigns(name, url=endpoint.url)

    def snapshot(self, caller: Caller) -> Mapping[str, ListedTool] | None:
        link = self._pool.find(caller)
        return None if link is None else link.snapshot()

    async def discover(self, caller: Caller) -> Mapping[str, ListedTool]:
        return await self._pool.get(caller).discover()

    def prepare(self, request: ToolRequest, listener: Listener) -> Attempt:
        params: dict[str, object] = {**request.extra, "name": request.name}
        if request.arguments is not None:
            params["arguments"] = Raw(request.arguments)
        caller = request.caller
        link = self._pool.find(caller)
        if link is None or (connection := link.connection) is None:
            return ServerExchange(
                None, next(self._dialer.ids), "tools/call", params, caller, listener
            )
        link.used_at = time.monotonic()
        if connection.is_gateway and (key := chain.key_for(request)):
            params = chain.with_key(params, key)
        call = connection.prepare("tools/call", params, caller, listener)
        call.operation_id = request.operation_id
        if link.needs_task(request.name):
            if not connection.modern and "task" not in params:
                return LegacyTask(call, connection, self._background)
            if connection.modern and not is_modern(caller.protocol_version):
                return ModernTask(call, connection, self._background)
        return call

    async def poll_task(self, task: StartedTask, caller: Caller) -> Reply | float:
        connection, _ = await self._pool.get(caller).connect()
        described = await tasks.describe(connection, task, _POLLER)
        return await tasks.end_of(described, connection, task.id, _POLLER)

    def take_restart_notice(self, caller: Caller) -> bool:
        link = self._pool.find(caller)
        if link is None or not link.restarted:
            return False
        link.restarted = False
        return True

    async def close(self) -> None:
        self._report(Health("closed"))
        await self._pool.close()
        await self._dialer.close()
        await self._background.wait()

    async def describe(self, caller: Caller) -> Description:
        """What the server says of itself to this caller. Connects if need be."""
        return (await self._pool.get(caller).connect())[1]

    async def request(
        self, method: str, params: bytes | None, caller: Caller, channel: Channel | None = None
    ) -> Reply:
        """Relay any request but a tool call. Cancelling this cancels it upstream."""
        if method == "tools/call":
            raise SourceError("a tool is called only through the engine, which records it")
        try:
            members = rawjson.members(params) if params and params != b"null" else {}
        except ValueError:
            raise SourceError(f"the params of {method} are not a JSON object") from None
        link, waiter = self._pool.get(caller), AwaitedReply(channel)
        connection, _ = await link.connect()
        try:
            return await connection.ask(method, members, caller, waiter)
        except SourceError:
            repeatable = method in REPEATABLE and "requestState" not in members
            if not (waiter.may_retry or repeatable):
                raise
        connection, _ = await link.connect()
        return await connection.ask(method, members, caller, AwaitedReply(channel))

    def notify(self, method: str, params: bytes | None, caller: Caller) -> None:
        """Pass on a caller's notification, if it is connected to a server that takes them."""
        link = self._pool.find(caller)
        if link and link.connection and not link.connection.modern:
            link.connection.post(encode_notification(method, params))

    def watch(self, caller: Caller, channel: Channel) -> Callable[[], None]:
        """Send `channel` what belongs to no call, until the returned function is called."""
        return self._pool.watch(caller, channel)

    async def subscribe(self, uri: str, caller: Caller) -> None:
        """Have the caller's watchers told when a resource changes. May raise `RpcError`."""
        link = self._pool.get(caller)
        await link.interests.subscribe(uri, *await link.connect())

    async def unsubscribe(self, uri: str, caller: Caller) -> None:
        """Undo one `subscribe`. May raise `RpcError`."""
        link = self._pool.get(caller)
        await link.interests.unsubscribe(uri, *await link.connect())

    async def set_log_level(self, level: str, caller: Caller) -> None:
        """Set the level for all of a legacy caller's requests. May raise `RpcError`."""
        link = self._pool.get(caller)
        await link.interests.set_log_level(level, *await link.connect())

    def hand_over(self, earlier: Caller, caller: Caller) -> None:
        """The same client has greeted us anew, in another era. Its server is not started again."""
        with contextlib.suppress(SourceError):  # Its next request meets the same failure.
            self._pool.hand_over(earlier, caller)

    async def release(self, caller: Caller) -> None:
        """The caller's session has ended. Its connection closes once no call is running on it."""
        self._pool.release(caller)

    def _report(self, status: Health) -> None:
        # One link's failure is not the server's, but all links share the same credentials.
        is_of_all = status.state in ("closed", "needs_auth")
        if not is_of_all and any(link.is_ready() for link in self._pool.links):
            status = Health("connected")
        if status != self.status and self.status.state != "closed":
            self.status = status
            if self.on_status is not None:
                self.on_status(status)
