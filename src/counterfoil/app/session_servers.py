"""Gives sessions their MCP servers and policy, and puts a session service together."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from counterfoil.app.assembly import assemble, build_source
from counterfoil.config.dialects import POLICY_KEY
from counterfoil.config.loading import Config, ConfigInput, load, read_servers
from counterfoil.config.model import ServerConfig
from counterfoil.config.origins import origin_of
from counterfoil.config.policies import combine
from counterfoil.connectors.settings import ConnectorSettings, read_connectors
from counterfoil.credentials.providers import may_use_oauth
from counterfoil.engine import Naming
from counterfoil.operations.policy import ServerPolicy
from counterfoil.sessions.service import SessionService
from counterfoil.sessions.shared import Blueprint, ServerPlan
from counterfoil.sources.host import HOST
from counterfoil.sources.mcp.endpoints import HttpEndpoint
from counterfoil.sources.mcp.redaction import scrub, scrub_arguments, scrub_value

# Where sessions run, this is the key of their default provider.
_MODEL_KEYS = frozenset({"OPENAI_API_KEY"})


class ConfiguredServers:
    """Every session gets the config's servers. The config's policy outranks a host's."""

    def __init__(self, config: Config) -> None:
        self._config = config
        options = config.options
        self.connectors = options.connectors
        self.naming = Naming(
            max_length=options.max_tool_name_length,
            status_tool=options.status_tool,
            always_prefix=True,
            unprefixed=frozenset({HOST}),
        )

    def plan(
        self, entries: Mapping[str, Any], directory: str | None, policy: Mapping[str, Any]
    ) -> ServerPlan:
        config = self._config
        hosts = load([{POLICY_KEY: {"servers": policy}}], more_to_come=True).layers
        layers = {
            name: [*hosts.get(name, ()), *config.layers.get(name, ())]
            for name in {*hosts, *config.layers}
        }

        def policy_for(name: str, own: ServerPolicy) -> ServerPolicy:
            return combine(layers.get(name, ()), own)

        given = read_servers(
            entries,
            directory=Path(directory) if directory else None,
            policy=replace(config, layers={n: layers[n] for n in layers if n in entries}),
        )
        blueprints = {
            name: self._blueprint(
                replace(server, policy=policy_for(name, server.policy)), given=False
            )
            for name, server in config.servers.items()
            if name not in entries
        }
        blueprints |= {
            name: self._blueprint(each, given=True) for name, each in given.servers.items()
        }
        broken = {name: cause for name, cause in config.broken.items() if name not in entries}
        return ServerPlan(blueprints, {**broken, **given.broken}, policy_for)

    def _blueprint(self, server: ServerConfig, *, given: bool) -> Blueprint:
        if not isinstance(server.endpoint, HttpEndpoint):
            server = replace(server, endpoint=replace(server.endpoint, withheld=_MODEL_KEYS))
        return Blueprint(
            server,
            server.policy,
            origin=None if given else origin_of(self._config),
            personal=given and _holds_credentials(server),
            may_sign_in=given and _names_no_credentials(server),
            build=lambda headers: build_source(server, self._config, headers=headers),
        )


def _names_no_credentials(server: ServerConfig) -> bool:
    endpoint, credentials = server.endpoint, server.credentials
    if not isinstance(endpoint, HttpEndpoint) or credentials.headers_command or credentials.oauth:
        return False
    return may_use_oauth(endpoint.headers, None)


def _holds_credentials(server: ServerConfig) -> bool:
    """A server's identity leaves its secrets out, so it cannot tell two users of it apart."""
    endpoint = server.endpoint
    if isinstance(endpoint, HttpEndpoint):
        return bool(endpoint.headers) or scrub(endpoint.url) != endpoint.url
    in_env = any(value and scrub_value(n, value) != value for n, value in endpoint.env.items())
    return in_env or scrub_arguments(endpoint.args) != list(endpoint.args)


@asynccontextmanager
async def open_session_service(
    *,
    config: Iterable[ConfigInput] = (),
    ledger: str | os.PathLike[str] | None = None,
    connector_catalog: str | None = None,
) -> AsyncIterator[SessionService]:
    """Open the ledger, start an engine, and serve sessions on it until the block ends."""
    loaded = load(config, more_to_come=True)
    connectors = loaded.options.connectors or ConnectorSettings.from_environment()
    if connector_catalog is not None:
        connectors = read_connectors({"catalog": connector_catalog}, Path.cwd())
    factory = ConfiguredServers(
        replace(loaded, options=replace(loaded.options, connectors=connectors))
    )
    # Each session starts servers and connectors of its own.
    bare = replace(loaded, servers={}, options=replace(loaded.options, connectors=None))
    async with assemble(bare, ledger) as assembly:
        service = SessionService(assembly.engine, factory)
        try:
            yield service
        finally:
            await service.close()
