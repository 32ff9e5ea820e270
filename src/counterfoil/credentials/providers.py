"""Chooses where a configured HTTP server's short-lived headers come from."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from counterfoil.credentials.cache import HeaderCache
from counterfoil.credentials.command import HeaderCommand
from counterfoil.credentials.interface import HeaderProvider
from counterfoil.credentials.login import Login, connect_advice
from counterfoil.credentials.settings import OAuthSettings


def header_provider(
    server: str,
    url: str,
    *,
    static_headers: Mapping[str, str],
    command: str | Sequence[str] | None = None,
    ttl_s: float | None = None,
    directory: str | Path | None = None,
    oauth: OAuthSettings | None = None,
    config_files: Sequence[Path] = (),
) -> HeaderProvider | None:
    """The header command if there is one, else OAuth unless `Authorization` is already set.

    Nothing is run, opened or imported until the server is first used.
    """
    if command:
        return HeaderCache(server, HeaderCommand(command, server, url, directory), ttl_s=ttl_s)
    if not may_use_oauth(static_headers, oauth):
        return None
    oauth = oauth or OAuthSettings()
    advice = connect_advice(server, oauth.account, config_files)
    return Login(server, url, oauth, advice=advice).headers()


def may_use_oauth(static_headers: Mapping[str, str], oauth: OAuthSettings | None) -> bool:
    return oauth is not None or all(name.lower() != "authorization" for name in static_headers)
