"""Reads a catalog of OAuth-protected MCP servers. It is accepted whole or not at all."""

import asyncio
import json
import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import msgspec

from counterfoil import rawjson
from counterfoil.connectors.errors import ConnectorError
from counterfoil.connectors.settings import is_url
from counterfoil.credentials.settings import (
    DEFAULT_ACCOUNT,
    OAuthSettings,
    is_on_this_machine,
    read_oauth,
    read_secure_url,
    read_text,
)
from counterfoil.operations.policy_reader import PolicyError, read_object

FORMAT_VERSION = 1
# An entry is a few hundred bytes, and a person picks from the list.
MAX_CATALOG_BYTES = 2 * 1024 * 1024
MAX_CONNECTORS = 1000

_FETCH_TIMEOUT_S = 10.0
_MAX_REDIRECTS = 5
# A name becomes the prefix of tool names, which model providers restrict.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    url: str
    display_name: str | None = None
    description: str | None = None
    oauth: OAuthSettings = OAuthSettings()

    def server_name(self, taken: Collection[str]) -> str:
        """The user's own server keeps its name."""
        name = self.name
        while name in taken:
            name = f"connector-{name}"
        return name


async def load_catalog(place: str) -> dict[str, Entry]:
    """The entries of a file or URL by name, in the catalog's order."""
    try:
        if not is_url(place):
            return parse_catalog(await asyncio.to_thread(_read_file, place))
        entries = parse_catalog(await _download(read_secure_url(place)))
        _refuse_local_servers(entries, place)
        return entries
    except PolicyError as error:
        raise ConnectorError(f"The connector catalog {_label(place)}: {error}") from None


def parse_catalog(data: bytes) -> dict[str, Entry]:
    if len(data) > MAX_CATALOG_BYTES:
        raise PolicyError(f"it is over the limit of {MAX_CATALOG_BYTES // 2**20} MiB")
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise PolicyError(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except (ValueError, RecursionError):
        raise PolicyError("it is not JSON") from None
    if isinstance(document, dict) and document.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise PolicyError(f"this counterfoil reads only version {FORMAT_VERSION}", "version")
    fields = read_object(document, {"$schema": str, "version": int, "connectors": _read_entries})
    if "connectors" not in fields:
        raise PolicyError('it needs a list named "connectors"')
    entries: dict[str, Entry] = fields["connectors"]
    return entries


def _read_entries(items: object) -> dict[str, Entry]:
    if not isinstance(items, list):
        raise PolicyError("expected a list")
    if len(items) > MAX_CONNECTORS:
        raise PolicyError(f"there are more than the limit of {MAX_CONNECTORS}")
    entries: dict[str, Entry] = {}
    urls = set()
    for index, item in enumerate(items):
        try:
            entry = _read_entry(item)
        except PolicyError as error:
            raise PolicyError(error.problem, str(index), *error.place) from None
        # Tokens are kept by URL, so two entries with one URL would share a login.
        if entry.name in entries or entry.url in urls:
            raise PolicyError("an earlier connector has the same name or url", str(index))
        entries[entry.name] = entry
        urls.add(entry.url)
    return entries


def _read_entry(item: object) -> Entry:
    readers = {
        "name": _read_name,
        "url": read_secure_url,
        "display_name": _read_label,
        "description": _read_label,
        "oauth": read_oauth,
    }
    fields = read_object(item, readers)
    if missing := {"name", "url"} - fields.keys():
        raise PolicyError(f"it needs a {min(missing)}")
    entry = Entry(**fields)
    if entry.oauth.account != DEFAULT_ACCOUNT:
        raise PolicyError("the account is not chosen by a catalog; remove it", "oauth", "account")
    return entry


def _read_name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise PolicyError("expected up to 48 letters, digits, hyphens and underscores")
    return value


def _read_label(value: object) -> str | None:
    if value is None or value == "":
        return None
    return rawjson.whole_characters(read_text(value))


def _refuse_local_servers(entries: dict[str, Entry], catalog_url: str) -> None:
    if is_on_this_machine(catalog_url):
        return
    for entry in entries.values():
        if any(url and is_on_this_machine(url) for url in (entry.url, entry.oauth.issuer)):
            raise PolicyError("a remote catalog may not name a server on this machine", entry.name)


def _read_file(path: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(MAX_CATALOG_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"cannot read it: {error.strerror}") from None


async def _download(url: str) -> bytes:
    from counterfoil.wire.http import HttpError, single_request

    is_local = is_on_this_machine(url)
    try:
        async with asyncio.timeout(_FETCH_TIMEOUT_S):
            for _ in range(_MAX_REDIRECTS + 1):
                async with single_request("GET", url, {}) as response:
                    if response.status == 200:
                        return await response.start(MAX_CATALOG_BYTES + 1)
                if response.status // 100 != 3 or "Location" not in response.headers:
                    raise PolicyError(f"the server answered HTTP {response.status}")
                url = read_secure_url(urljoin(url, response.headers["Location"]))
                if is_on_this_machine(url) != is_local:
                    raise PolicyError("it redirects between this machine and another")
    except TimeoutError:
        raise PolicyError(f"no answer came within {_FETCH_TIMEOUT_S:g} s") from None
    except HttpError as error:
        raise PolicyError(f"cannot fetch it: {error}") from None
    raise PolicyError(f"it redirects more than {_MAX_REDIRECTS} times")


def _label(place: str) -> str:
    """A URL is named by its host, since its path or query may hold a token."""
    if not is_url(place):
        return place
    try:
        return f"at {urlsplit(place).hostname}"
    except ValueError:
        return "URL"
