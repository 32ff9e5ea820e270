"""What `counterfoil.open` gives: the tools of every server and function, behind one engine."""

import builtins
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from counterfoil import rawjson
from counterfoil.app.assembly import Assembly
from counterfoil.engine import LOCAL, Offer
from counterfoil.sdk.added import AddedServers
from counterfoil.sdk.asking import capabilities_of
from counterfoil.sdk.calling import Calling, Setting
from counterfoil.sdk.home_loop import HomeLoop
from counterfoil.sdk.hooks import Hooks, Progress
from counterfoil.sdk.listing import Tool
from counterfoil.sdk.operations import Operations
from counterfoil.sdk.results import ToolResult
from counterfoil.sources.function_context import FUNCTIONS_SERVER, UsageError
from counterfoil.sources.interface import Caller

if TYPE_CHECKING:
    from mcp import Client, ClientSession


class Tools:
    """Made by `counterfoil.open`. Any number of tasks may share it."""

    def __init__(
        self,
        assembly: Assembly,
        added: AddedServers,
        home: HomeLoop,
        hooks: Hooks,
        user: str | None = None,
    ) -> None:
        self.operations = Operations(assembly.engine, home, user)
        self._assembly = assembly
        self._added = added
        self._home = home
        caller = Caller(principal=user or LOCAL.principal, capabilities=capabilities_of(hooks))
        self._setting = Setting(assembly.toolbox, added, home, hooks, caller, self.operations)

    @property
    def unavailable(self) -> Mapping[str, str]:
        """By server, why its entry cannot be used or it gave the latest `list` no tools."""
        failures = dict(self._assembly.toolbox.failures)
        return {**self._assembly.config.broken, **{n: str(why) for n, why in failures.items()}}

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> ToolResult:
        """Run a tool at most once for this `key`, and return its reply or raise a `CallError`.

        Cancelling the task that awaits this is Stop. A reply that crosses the cancellation is
        recorded, and is the answer to the next identical call.
        """
        calling = Calling(self._setting, name, arguments, key, progress)
        return await self._home.run(calling.result(), calling.stop)

    async def list(self) -> builtins.list[Tool]:
        """Start the servers if need be. One that fails is left out, and named in `unavailable`."""
        offers = await self._home.run(self._assembly.toolbox.list_tools(self._setting.caller))
        return [self._describe(offer) for offer in offers]

    async def add_server(
        self, name: str, entry: Mapping[str, Any], *, policy: Mapping[str, Any] | None = None
    ) -> None:
        """`entry` is as in `mcpServers`, with no variables. `policy` is as under `servers`."""
        await self._home.call(partial(self._added.add_server, name, entry, policy))

    async def add_session(
        self,
        name: str,
        session: "Client | ClientSession",
        *,
        policy: Mapping[str, Any] | None = None,
    ) -> None:
        """Call tools through your own `mcp` client. It is never reconnected or closed.

        After you reconnect, add the new one under the same name: it inherits keys and holds.
        The client's own callbacks answer the server's questions.

        The client hides some evidence, so these are `unconfirmed` until a lookup settles them:

        - A stopped call, since the client drops a late reply. `on_stop: "detach"` avoids that.
        - The errors -32000, -32001, -32600, -32601, -32603 and -32700, which it also uses for its
          own failures.
        - The first call after it has closed.
        - An HTTP 404 with a JSON-RPC error, even if the session had expired.

        Give it `keep_open_on_network_error=True`, or a network error cancels your `async with`.
        """
        await self._home.call(partial(self._added.add_session, name, session, policy))

    async def add_functions(
        self, *functions: Callable[..., Any], server: str = FUNCTIONS_SERVER
    ) -> None:
        """`server` names them in the ledger, and is the scope of their keys."""
        await self._home.call(partial(self._added.add_functions, server, functions))

    def for_user(self, user: str) -> "Tools":
        """The same tools for one user, with keys, repeats and operations of their own."""
        if not isinstance(user, str) or not user:
            raise UsageError("A user is named by a text that is not empty.")
        return Tools(self._assembly, self._added, self._home, self._setting.hooks, user)

    def _describe(self, offer: Offer) -> Tool:
        definition, server, tool = rawjson.loads(offer.definition), offer.server, offer.tool
        return Tool(
            name=offer.name,
            description=definition.get("description") or "",
            input_schema={"type": "object", "properties": {}}
            | (definition.get("inputSchema") or {}),
            server=server.name if server else None,
            effect=server.treatment_of(tool.name, tool).effect if server and tool else "read",
            _prepare=partial(Calling, self._setting, offer.name),
        )
