"""`counterfoil connectors`: gives and withdraws consent for servers that need OAuth."""

import asyncio
import json
import os
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from counterfoil.cli.inert import inert
from counterfoil.cli.loop import run_loop
from counterfoil.cli.options import config_option, json_option, log_options
from counterfoil.config.loading import load
from counterfoil.connectors.catalog import load_catalog
from counterfoil.connectors.errors import ConnectorError, failing_as
from counterfoil.connectors.settings import ConnectorSettings, is_url
from counterfoil.credentials.login import Login
from counterfoil.credentials.providers import may_use_oauth
from counterfoil.credentials.settings import OAuthSettings, read_secure_url
from counterfoil.operations.policy_reader import suggest
from counterfoil.sources.mcp.endpoints import HttpEndpoint

if TYPE_CHECKING:
    from counterfoil.credentials.consent import Consent


@dataclass(frozen=True)
class _Service:
    login: Login
    source: str
    description: str | None = None


class _Services:
    """The remote servers of a config, then its catalog's. The config's keep their names."""

    def __init__(self, files: Sequence[Path], catalog: str | None, account: str | None) -> None:
        self._config = load(files)
        self._account = account
        self._settings = self._config.options.connectors or ConnectorSettings.from_environment()
        if catalog:
            self._settings = replace(self._settings or ConnectorSettings(catalog), catalog=catalog)

    def configured(self) -> Iterator[_Service]:
        for name, server in self._config.servers.items():
            endpoint, credentials = server.endpoint, server.credentials
            if (
                isinstance(endpoint, HttpEndpoint)
                and not credentials.headers_command
                and may_use_oauth(endpoint.headers, credentials.oauth)
            ):
                yield _Service(self._login(name, endpoint.url, credentials.oauth), "config")

    async def catalogued(self) -> list[_Service]:
        if self._settings is None:
            return []
        services = []
        for entry in (await load_catalog(self._settings.catalog)).values():
            name = entry.server_name(self._config.servers)
            oauth = replace(entry.oauth, account=self._settings.account)
            login = self._login(name, entry.url, oauth)
            services.append(_Service(login, "catalog", entry.description or entry.display_name))
        return services

    async def find(self, name: str) -> Login:
        if is_url(name):
            return self._login(HttpEndpoint(url=name).label, read_secure_url(name), None)
        logins = {each.login.server: each.login for each in self.configured()}
        if name in logins:
            return logins[name]
        if name in self._config.broken:
            raise ConnectorError(self._config.broken[name])
        if name in self._config.servers:
            raise ConnectorError(
                f"{name!r} does not use OAuth: it is a local program, or has an Authorization "
                "header or a header command."
            )
        logins.update((each.login.server, each.login) for each in await self.catalogued())
        if name in logins:
            return logins[name]
        hint = suggest(name, logins) if logins else "give --config or --catalog, or its URL"
        raise ConnectorError(f"There is no server or connector {name!r}; {hint}")

    def _login(self, name: str, url: str, oauth: OAuthSettings | None) -> Login:
        oauth = oauth or OAuthSettings()
        return Login(name, url, replace(oauth, account=self._account or oauth.account))


def _service_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        log_options("warning"),
        click.option("--account", help="Which of your accounts.  [default: the config's]"),
        click.option("--catalog", metavar="FILE|URL", help="A catalog, in place of the config's."),
        config_option(required=False),
    ):
        command = option(command)
    return command


@click.group()
def connectors() -> None:
    """Connect and disconnect servers that need OAuth."""


@connectors.command("list")
@_service_options
@json_option
def list_command(
    config_files: Sequence[Path], catalog: str | None, account: str | None, as_json: bool
) -> None:
    """Show remote servers and catalog connectors, and which are connected."""
    rows = run_loop(_rows(_Services(config_files, catalog, account)))
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif rows:
        _print_table(rows)
    else:
        click.echo("No remote servers or connectors. Name them with --config or --catalog.")


@connectors.command()
@click.argument("name", metavar="NAME|URL")
@_service_options
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
def connect(
    name: str,
    config_files: Sequence[Path],
    catalog: str | None,
    account: str | None,
    no_browser: bool,
) -> None:
    """Give consent in a browser, and store the tokens encrypted."""
    run_loop(_connect(_Services(config_files, catalog, account), name, no_browser))


@connectors.command()
@click.argument("name", metavar="NAME|URL")
@_service_options
def disconnect(
    name: str, config_files: Sequence[Path], catalog: str | None, account: str | None
) -> None:
    """Delete the tokens, and have them revoked."""
    run_loop(_disconnect(_Services(config_files, catalog, account), name))


async def _rows(services: _Services) -> list[dict[str, str | None]]:
    with failing_as("Cannot list connectors"):
        return [
            {
                "name": service.login.server,
                "status": await service.login.state(),
                "account": service.login.settings.account,
                "source": service.source,
                "description": service.description,
            }
            for service in (*services.configured(), *await services.catalogued())
        ]


def _print_table(rows: Sequence[dict[str, str | None]]) -> None:
    lines = [[heading.upper() for heading in rows[0]]]
    lines += ([inert(cell or "") for cell in row.values()] for row in rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


async def _connect(services: _Services, name: str, no_browser: bool) -> None:
    login = await services.find(name)
    with failing_as(f"Cannot connect {login.server!r}"):
        if await login.confirm():
            click.echo(f"{inert(login.server)} is already connected.")
            return
        consent = await login.ask_consent()
        try:
            _show(consent, no_browser)
            await consent.wait()
        finally:
            await consent.close()
    click.echo(f"Connected {inert(login.server)}.")


def _show(consent: "Consent", no_browser: bool) -> None:
    click.echo(f"To give consent, open:\n\n{consent.url}\n")
    click.echo("If that browser is on another machine, paste here the address where it ends up.")
    loop = asyncio.get_running_loop()

    def take(line: str) -> None:
        if line and not consent.accept(line):
            click.echo("That is not this authorization's address. Paste the whole of it.", err=True)

    def read_pasted() -> None:
        # Unbuffered: a thread that holds the lock of sys.stdin would break the exit.
        with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as typed:
            for line in typed:
                loop.call_soon_threadsafe(take, line.decode(errors="replace").strip())

    threading.Thread(target=read_pasted, daemon=True).start()
    if not no_browser and _has_desktop():
        threading.Thread(target=webbrowser.open, args=[consent.url], daemon=True).start()


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser that takes over the terminal."""
    variables = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, variables))


async def _disconnect(services: _Services, name: str) -> None:
    login = await services.find(name)
    shown = inert(login.server)
    with failing_as(f"Cannot disconnect {login.server!r}"):
        if not await login.exists():
            click.echo(f"{shown} is not connected.")
        elif await login.disconnect():
            click.echo(f"Disconnected {shown}. Its tokens are revoked.")
        else:
            click.echo(
                f"Disconnected {shown}. Its tokens are deleted here but could not be revoked; "
                "withdraw the consent in the service's own settings."
            )
