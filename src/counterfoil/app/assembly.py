"""Builds a running engine from a config. Every door starts here."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from counterfoil.config.loading import Config
from counterfoil.config.model import ServerConfig
from counterfoil.config.origins import origin_of
from counterfoil.config.policies import combine
from counterfoil.credentials.interface import HeaderProvider
from counterfoil.credentials.providers import header_provider
from counterfoil.engine import Engine, Naming, Observer, Server, Settings, Toolbox
from counterfoil.ledger.interface import Ledger
from counterfoil.ledger.opening import open_ledger
from counterfoil.operations.policy import ServerPolicy
from counterfoil.sources.base import Closer
from counterfoil.sources.interface import Source
from counterfoil.sources.mcp.endpoints import HttpEndpoint
from counterfoil.sources.mcp.redaction import is_secret_name
from counterfoil.sources.mcp.source import McpSource
from counterfoil.telemetry.setup import start_engine

if TYPE_CHECKING:
    from counterfoil.connectors.service import ConnectorService

log = logging.getLogger(__name__)


def build_source(
    server: ServerConfig, config: Config, *, headers: HeaderProvider | None = None
) -> McpSource:
    """Nothing is started yet. `headers` replaces the credentials that the config names."""
    endpoint, credentials = server.endpoint, server.credentials
    share = config.options.limits.connections_per_principal
    if not isinstance(endpoint, HttpEndpoint):
        secrets = _own_secrets(config)
        withheld = {name for name, value in os.environ.items() if value in secrets}
        endpoint = replace(endpoint, withheld=endpoint.withheld | withheld)
        return McpSource(server.name, endpoint, share=share, project=server.project)
    provider = headers or header_provider(
        server.name,
        endpoint.url,
        static_headers=endpoint.headers,
        command=credentials.headers_command,
        ttl_s=credentials.headers_ttl,
        directory=credentials.directory,
        oauth=credentials.oauth,
        config_files=config.paths,
    )
    account = credentials.oauth.account if credentials.oauth else ""
    return McpSource(
        server.name,
        endpoint,
        credentials=provider,
        account=account,
        share=share,
        project=server.project,
    )


def _own_secrets(config: Config) -> set[str | None]:
    """What the config holds for counterfoil's own use: callers', OAuth clients', the webhook's."""
    secrets: set[str | None] = {*config.options.http.tokens.values()}
    logins = (server.credentials.oauth for server in config.servers.values())
    secrets.update(login.client_secret for login in logins if login)
    if webhook := config.options.webhook:
        secrets.add(webhook.url)
        for name, value in webhook.headers.items():
            if is_secret_name(name):
                secrets.update((value, value.rpartition(" ")[2]))
    return secrets


def build_server(
    server: ServerConfig, config: Config, *, headers: HeaderProvider | None = None
) -> Server:
    """A server with a source of its own, which the caller closes."""
    return _server_in(config, build_source(server, config, headers=headers), server.policy)


def _server_in(config: Config, source: Source, policy: ServerPolicy) -> Server:
    return Server(source, policy, origin=origin_of(config), beside=config.with_policy)


class _Configured(Struct):
    """A configured server's source, and every `Server` that has used it, the present one last."""

    config: ServerConfig
    source: McpSource
    servers: list[Server]


class Assembly:
    """An engine, its ledger and the configured servers. `assemble` makes and ends one."""

    def __init__(self, config: Config, ledger: Ledger, engine: Engine) -> None:
        self.config = config
        self.ledger = ledger
        self.engine = engine
        self.toolbox = Toolbox(engine, [])
        self.on_change: Callable[[], None] | None = None
        """Called when a server is added, or a connected service comes or goes."""
        self._running: dict[str, _Configured] = {}
        self._added: dict[str, Server] = {}
        self._connectors: ConnectorService | None = None
        self._closer = Closer()

    @property
    def servers(self) -> list[Server]:
        """Those of the config in its order, then those added, then connected services."""
        connected = self._connectors.servers if self._connectors else ()
        return [*self._own_servers(), *connected]

    def add(self, server: Server) -> None:
        """Offer another server, replacing one added under its name."""
        replaced = self._added.get(server.name)
        self._added[server.name] = server
        self._offer()
        if replaced is not None and replaced.source is not server.source:
            self._closer.add(replaced.source, self.engine.idle(replaced))

    async def reload(self, config: Config) -> None:
        """Change over at once. A replaced or removed server is closed after its calls."""
        options = replace(
            self.config.options,
            http=config.options.http,
            access=config.options.access,
            status_tool=config.options.status_tool,
            max_tool_name_length=config.options.max_tool_name_length,
        )
        if config.options != options:
            log.warning("The policy's top-level keys changed. They take effect at the next start.")
        self.config = replace(config, options=options)
        self._apply()

    async def _start(self) -> None:
        self._apply()
        if settings := self.config.options.connectors:
            from counterfoil.connectors.service import ConnectorService

            self._connectors = ConnectorService(
                settings,
                self.engine,
                on_change=lambda _: self._offer(),
                taken=lambda: [server.source.name for server in self._own_servers()],
                make_server=self._connector_server,
            )
            await self._connectors.follow()

    async def _close(self) -> None:
        try:
            await self.engine.close()
        finally:
            if self._connectors:
                self._closer.add(self._connectors)
            for server in self._own_servers():
                self._closer.add(server.source)
            await self._closer.close()

    def _apply(self) -> None:
        for name, cause in self.config.broken.items():
            log.error("Leaving out the server '%s': %s", name, cause)
        for note in self.config.notes:
            log.warning("%s", note)
        self.engine.restrict(self.config.options.access)
        before = self._running
        self._running = {
            name: self._keep(before, wanted) or self._build(wanted)
            for name, wanted in self.config.servers.items()
        }
        self.toolbox.set_servers(self.servers, self._naming())
        for running in before.values():
            self._closer.add(running.source, self._idle(running.servers))

    def _naming(self) -> Naming:
        config, options = self.config, self.config.options
        several = len(config.servers) + len(config.broken) > 1
        return replace(
            self.toolbox.naming,
            max_length=options.max_tool_name_length,
            status_tool=options.status_tool,
            # A server that is mended, or a service that is connected, must not rename the others.
            always_prefix=several or options.connectors is not None,
        )

    def _keep(self, before: dict[str, _Configured], wanted: ServerConfig) -> _Configured | None:
        """Take over a source that is reached in the same way, and with it the server's state."""
        running = before.get(wanted.name)
        if running is None or replace(running.config, policy=wanted.policy) != wanted:
            return None
        if running.config.policy != wanted.policy:
            running.config = wanted
            running.servers.append(_server_in(self.config, running.source, wanted.policy))
        return before.pop(wanted.name)

    def _build(self, wanted: ServerConfig) -> _Configured:
        source = build_source(wanted, self.config)
        return _Configured(wanted, source, [_server_in(self.config, source, wanted.policy)])

    def _connector_server(self, source: Source) -> Server:
        policy = combine(self.config.layers.get(source.name, ()), ServerPolicy())
        return _server_in(self.config, source, policy)

    def _own_servers(self) -> list[Server]:
        return [*(running.servers[-1] for running in self._running.values()), *self._added.values()]

    def _offer(self) -> None:
        self.toolbox.set_servers(self.servers)
        if self.on_change is not None:
            self.on_change()

    async def _idle(self, servers: list[Server]) -> None:
        for server in servers:
            await self.engine.idle(server)


@asynccontextmanager
async def assemble(
    config: Config,
    ledger: str | os.PathLike[str] | None,
    *,
    observer: Observer | None = None,
) -> AsyncIterator[Assembly]:
    """Open the ledger and start the engine. Servers start when they are first needed.

    Leaving records what is unfinished, then ends every server. To wait for calls, drain first.
    """
    opened = await open_ledger(ledger)
    webhook = None
    if config.options.webhook is not None:
        from counterfoil.telemetry.webhook import Webhook

        webhook = Webhook(config.options.webhook, opened)
    engine = await start_engine(opened, settings_of(config), [observer, webhook])
    assembly = Assembly(config, opened, engine)
    try:
        async with webhook or nullcontext():
            await assembly._start()
            yield assembly
    finally:
        await assembly._close()


def settings_of(config: Config) -> Settings:
    options, limits = config.options, config.options.limits
    settings = Settings(
        max_in_flight=limits.max_in_flight,
        calls_per_principal=limits.calls_per_principal,
        calls_per_minute=limits.calls_per_minute,
    )
    times = {"retention": options.retention, "payload_retention": options.payload_retention}
    return replace(settings, **{name: time for name, time in times.items() if time is not None})
