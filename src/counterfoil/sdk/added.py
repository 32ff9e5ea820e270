"""The servers that a program adds to those of its config. The assembly closes them."""

import contextvars
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from counterfoil.app.assembly import Assembly, build_server
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load, project_of, read_servers
from counterfoil.config.policies import PolicyLayer, combine
from counterfoil.engine import Server
from counterfoil.operations.policy import ServerPolicy
from counterfoil.sources.function_context import UsageError

if TYPE_CHECKING:
    from mcp import Client, ClientSession

    from counterfoil.sources.functions import FunctionSource

Answerer = Callable[[str, bytes], Awaitable[bytes]]
"""Given the method and params of a tool's question, returns the response."""


class AddedServers:
    """pydantic and `mcp` are imported only by the program that adds what needs them."""

    def __init__(self, assembly: Assembly, program: str) -> None:
        self._program = program
        self._assembly = assembly
        self._names: set[str] = set()
        self._functions: dict[str, FunctionSource] = {}
        self.answerers: dict[str, Answerer] = {}
        """By server, the callbacks of a session that the caller owns."""
        self.variables: dict[str, contextvars.Context] = {}
        """By the id of the operation that a waiting call would start, its context variables."""

    def add_server(
        self, name: str, entry: Mapping[str, Any], policy: Mapping[str, Any] | None
    ) -> None:
        self._check_free(name)
        lent = replace(self._assembly.config, layers={name: self._layers(name, policy)})
        config = read_servers({name: entry}, policy=lent)
        if name not in config.servers:
            why = config.broken.get(name) or config.skipped.get(name, "it is not an entry")
            raise ConfigError(f"The server '{name}' cannot be added: {why}")
        self._add(build_server(replace(config.servers[name], project=project_of(None)), config))

    def add_session(
        self, name: str, session: "Client | ClientSession", policy: Mapping[str, Any] | None
    ) -> None:
        from counterfoil.sources.client_session import ClientSessionSource

        if name not in self.answerers:
            self._check_free(name)
        source = ClientSessionSource(name, session, project_of(None))
        self._add(Server(source, combine(self._layers(name, policy), ServerPolicy())))
        self.answerers[name] = source.answer

    def add_functions(self, name: str, functions: Iterable[Callable[..., Any]]) -> None:
        from counterfoil.sources.function_tool import as_tool
        from counterfoil.sources.functions import FunctionSource, tools_by_name

        if name not in self._functions:
            self._check_free(name)
        source = self._functions.get(name) or FunctionSource(name, self.variables, self._program)
        tools = tools_by_name(map(as_tool, functions))
        for other in self._functions.values():
            if taken := tools.keys() & other.policies.keys():
                raise UsageError(f"Two tools are named '{min(taken)}'. Give one another name=.")
        declared = {**source.policies, **{each: tool.policy for each, tool in tools.items()}}
        policy = combine(self._layers(name, None), ServerPolicy(tools=declared))
        source.add(tools)
        self._functions[name] = source
        self._add(Server(source, policy))

    async def functions_idle(self) -> None:
        for source in list(self._functions.values()):
            await source.idle()

    def _check_free(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise UsageError("A server's name is a text that is not empty, such as 'desk'.")
        if name in self._names or name in self._assembly.config.servers:
            raise UsageError(f"There is already a server named '{name}'. Choose another name.")

    def _layers(self, name: str, policy: Mapping[str, Any] | None) -> list[PolicyLayer]:
        """The program's policy, then the config's: the operator has the last word."""
        given = load([{"counterfoil": {"servers": {name: policy}}}]).layers[name] if policy else ()
        return [*given, *self._assembly.config.layers.get(name, ())]

    def _add(self, server: Server) -> None:
        self._names.add(server.name)
        self._assembly.add(server)
        self._name_tools()

    def _name_tools(self) -> None:
        """Functions keep their own names, come first, and rename no server's tools."""
        toolbox = self._assembly.toolbox
        servers = sorted(self._assembly.servers, key=lambda each: each.name not in self._functions)
        others = [server.name for server in servers if server.name not in self._functions]
        alone = others if len(others) == 1 and not toolbox.naming.always_prefix else []
        unprefixed = frozenset([*self._functions, *alone])
        toolbox.set_servers(servers, replace(toolbox.naming, unprefixed=unprefixed))
