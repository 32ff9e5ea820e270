"""An `mcp` client session that the caller owns, as a source. It is never recreated or closed.

Calls go through `ClientSession.send_request`, below the client's own resends after a header
mismatch and for rounds of input. Its transport still follows 307 and 308 redirects and resends
after an OAuth 401, and it discards a reply that comes after a cancellation.
"""

import asyncio
import itertools
import logging
from collections.abc import Mapping
from typing import Any

from mcp import Client, ClientSession, types
from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import (
    ConnectionClosedError,
    MCPError,
    RequestTimeoutError,
    SessionNotFoundError,
)
from pydantic import BaseModel, TypeAdapter

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.operations.destinations import Whereabouts
from counterfoil.protocols.mcp.names import KEY_META
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.sources.base import BaseSource
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.interface import (
    Caller,
    ListedTool,
    Listener,
    Reply,
    ServerSigns,
    SourceError,
    ToolRequest,
)
from counterfoil.sources.mcp import chain
from counterfoil.sources.mcp.discovery import read_tool
from counterfoil.sources.mcp.redaction import Redactor
from counterfoil.sources.mcp.replies import read_result

log = logging.getLogger("counterfoil.servers")

# The client makes these up for a 502, a broken stream or a garbled body, so they prove nothing.
_MAYBE_LOCAL = frozenset({-32000, -32001, -32600, -32601, -32603, -32700})

# What the client makes of an HTTP 404 in which it sees no JSON-RPC error. An error may have had the
# call's id, which the client hides, so it does not show that the tool did not run.
_BARE_404 = "Session terminated"
_PING_TIMEOUT_S = 5.0

# Far above any real listing; they end a server's endless cursor and its silence.
_MAX_PAGES = 1000
_DISCOVERY_TIMEOUT_S = 30.0

# The result as it came, with unknown fields and without the check against its output schema.
_RAW_RESULT: TypeAdapter[Any] = TypeAdapter(dict[str, Any])
_INPUT_REQUEST: TypeAdapter[types.InputRequest] = TypeAdapter(types.InputRequest)


class ClientSessionSource(BaseSource):
    identity = "client session"

    def __init__(self, name: str, session: Client | ClientSession, project: str) -> None:
        self.name = name
        self._project = project
        self._session = _connected(session)
        self._in_doubt = False
        self._request_ids = itertools.count(1)
        info = self._session.server_info
        self._is_gateway = info is not None and info.name == chain.GATEWAY_NAME
        self._secrets = Redactor().secrets
        self._calls = Background(quiet=True)

    def whereabouts(self, tool: str) -> Whereabouts:
        """The session hides its server's settings, so only its name and its policy count."""
        return Whereabouts(project=self._project)

    def is_ready(self, caller: Caller) -> bool:
        return self._tools is not None and not self._in_doubt

    def signs(self, caller: Caller) -> ServerSigns:
        info = self._session.server_info
        return ServerSigns(info.name if info else "")

    async def connect(self, caller: Caller) -> None:
        """Check with a listing that the session still works, so a dead one is sent no call."""
        if not self.is_ready(caller):
            await self.discover(caller)

    async def discover(self, caller: Caller) -> Mapping[str, ListedTool]:
        try:
            async with asyncio.timeout(_DISCOVERY_TIMEOUT_S):
                self._tools = await self._list_tools()
        except Exception as error:
            raise SourceError(
                f"The session '{self.name}' did not list its tools ({type(error).__name__}). "
                "counterfoil never reconnects a session that you own: add a new one under its name."
            ) from error
        self._in_doubt = False
        return self._tools

    def prepare(self, request: ToolRequest, listener: Listener) -> "_SessionAttempt":
        return _SessionAttempt(self, request, listener)

    async def close(self) -> None:
        """End our own requests, and leave the session open."""
        await self._calls.close()

    async def answer(self, method: str, params: bytes) -> bytes:
        """Put a tool's question to the callbacks that the owner gave the session."""
        request = _INPUT_REQUEST.validate_python(
            {"method": method, "params": rawjson.loads(params)}
        )
        context = ClientRequestContext(session=self._session, request_id=method, meta=None)
        response = await self._session.dispatch_input_request(context, request)
        if isinstance(response, types.ErrorData):
            raise SourceError(f"The session '{self.name}' has no answer to {method}.")
        return _as_json(response)

    async def _list_tools(self) -> dict[str, ListedTool]:
        tools: dict[str, ListedTool] = {}
        params, cursors = None, set()
        for _ in range(_MAX_PAGES):
            page = await self._session.list_tools(params=params)
            tools.update((tool.name, read_tool(_as_json(tool))) for tool in page.tools)
            if not page.next_cursor:
                return tools
            if page.next_cursor in cursors:
                log.warning(
                    "%s: repeats a page of its tools, so the listing stops there", self.name
                )
                return tools
            cursors.add(page.next_cursor)
            params = types.PaginatedRequestParams(cursor=page.next_cursor)
        raise SourceError(f"The listing has more than {_MAX_PAGES} pages.")


class _SessionAttempt:
    def __init__(
        self, source: ClientSessionSource, request: ToolRequest, listener: Listener
    ) -> None:
        self.request_id = next(source._request_ids)  # the session keeps the wire's id to itself
        self.protocol_version = source._session.protocol_version
        self.task: asyncio.Task[dict[str, Any]] | None = None
        self._source = source
        self._request = request
        self._listener: Listener | None = listener
        self._sent = self._session_is_gone = False

    def send(self) -> None:
        self.task = self._source._calls.start(self._call())
        self.task.add_done_callback(self._report)

    def cancel(self, reason: str) -> None:
        if self.task is not None and not self.task.cancelling():
            self.task.cancel()

    def abandon(self) -> None:
        self._listener = None
        self.cancel("abandoned")

    async def _call(self) -> dict[str, Any]:
        params = {name: rawjson.loads(value) for name, value in self._request.extra.items()}
        params["name"] = self._request.name
        params["arguments"] = rawjson.loads(self._request.arguments or b"{}")
        if self._source._is_gateway and (key := chain.key_for(self._request)):
            params["_meta"] = {**params.get("_meta", {}), KEY_META: key}
        request = types.CallToolRequest(params=types.CallToolRequestParams.model_validate(params))
        self._sent = True
        try:
            result: dict[str, Any] = await self._source._session.send_request(
                request, _RAW_RESULT, progress_callback=self._progress
            )
        except SessionNotFoundError as error:
            self._session_is_gone = error.message == _BARE_404 and await self._ping_gets_404()
            raise
        return result

    async def _ping_gets_404(self) -> bool:
        """A ping runs no tool. If it is answered, the call's 404 was not about the session."""
        try:
            await asyncio.wait_for(self._source._session.send_ping(), _PING_TIMEOUT_S)
        except Exception as error:
            return isinstance(error, SessionNotFoundError) and error.message == _BARE_404
        return False

    async def _progress(self, progress: float, total: float | None, message: str | None) -> None:
        channel = self._listener.channel if self._listener is not None else None
        if channel is not None:
            params = {"progress": progress, "total": total, "message": message}
            channel.notify("notifications/progress", rawjson.dumps(params))

    def _report(self, task: asyncio.Task[dict[str, Any]]) -> None:
        error = None if task.cancelled() else task.exception()
        listener, self._listener = self._listener, None
        if listener is None:
            return
        if not self._sent:
            listener.refused(_because("The call never reached the session", error), retry=False)
        elif task.cancelled():
            listener.lost(SourceError("The session was told to cancel, and drops any late reply."))
        elif error is None:
            self._report_result(task.result(), listener)
        else:
            self._report_error(error, listener)

    def _report_result(self, result: dict[str, Any], listener: Listener) -> None:
        source = self._source
        try:
            reply = read_result(rawjson.dumps(result), typed=is_modern(self.protocol_version))
        except ValueError as error:
            listener.lost(SourceError(f"The server replied with {error}."))
        else:
            reply.secrets = source._secrets
            tool = (source._tools or {}).get(self._request.name)
            trusted = source._is_gateway and not (tool and tool.read_only_hint)
            chain.report(reply, listener, source.name, trusted=trusted)

    def _report_error(self, error: BaseException, listener: Listener) -> None:
        if self._session_is_gone:
            self._source._in_doubt = True
            listener.refused(_because("The server no longer has the session", error), retry=False)
        elif not _is_servers_own(error):
            self._source._in_doubt = True
            listener.lost(_because("The session gave no reply", error))
        elif isinstance(error, MCPError):
            secrets = self._source._secrets
            listener.replied(Reply("rpc_error", _as_json(error.error), secrets=secrets))


def _connected(session: Client | ClientSession) -> ClientSession:
    advice = "Add it inside its `async with`, after it is initialized."
    if isinstance(session, Client):
        try:
            return session.session
        except RuntimeError:
            raise UsageError(f"The mcp client is not connected. {advice}") from None
    if not isinstance(session, ClientSession):
        raise UsageError(f"Expected an mcp Client or ClientSession, not {type(session).__name__}.")
    if session.protocol_version is None:
        raise UsageError(f"The mcp session is not initialized. {advice}")
    return session


def _is_servers_own(error: BaseException) -> bool:
    local = isinstance(error, ConnectionClosedError | RequestTimeoutError | SessionNotFoundError)
    return isinstance(error, MCPError) and not local and error.code not in _MAYBE_LOCAL


def _because(what: str, error: BaseException | None) -> SourceError:
    """The error's own text stays out: it can quote a URL or a header."""
    code = f" {error.code}" if isinstance(error, MCPError) else ""
    cause = SourceError(f"{what} ({type(error).__name__}{code})." if error else f"{what}.")
    cause.__cause__ = error
    return cause


def _as_json(model: BaseModel) -> bytes:
    return model.model_dump_json(by_alias=True, exclude_none=True).encode()
