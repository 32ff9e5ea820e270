"""Reads the top-level keys of the policy, which apply to the whole gateway."""

import math
import re
from collections.abc import Callable
from typing import Any

import msgspec

from counterfoil.config.access import read_access
from counterfoil.config.documents import Place
from counterfoil.config.model import JwtOptions, PolicyOptions
from counterfoil.config.variables import Variables
from counterfoil.connectors.settings import read_connectors
from counterfoil.operations.policy_reader import (
    PolicyError,
    read_name,
    read_names,
    read_object,
    read_seconds,
    unread,
)
from counterfoil.telemetry.webhook_settings import WebhookSettings

FORMAT_VERSION = 1


def read_options(section: Place, variables: Variables, earlier: PolicyOptions) -> PolicyOptions:
    """Lay one file's options over those of the files before it."""
    fields = section.read(lambda value: read_object(value, _READERS))
    for read_elsewhere in ("version", "servers", "wraps"):
        fields.pop(read_elsewhere, None)
    if "connectors" in fields:
        connectors = variables.expanded(section["connectors"])
        fields["connectors"] = connectors.read(lambda value: read_connectors(value, variables.base))
    if "access" in fields:
        fields["access"] = read_access(section["access"])
        if earlier.access not in (None, fields["access"]):
            raise section["access"].error("an earlier file has one too. Merge the two into one")
    if "webhook" in fields:
        fields["webhook"] = _read_webhook(section["webhook"], variables)
    http = fields.pop("http", {})
    if "tokens" in http:
        http["tokens"] = _read_tokens(section["http"]["tokens"], variables)
    if "jwt" in http:
        jwt = section["http"]["jwt"].members()
        http["jwt"] = JwtOptions(**{name: variables.text(place) for name, place in jwt})
    fields["http"] = msgspec.structs.replace(earlier.http, **http)
    fields["limits"] = msgspec.structs.replace(earlier.limits, **fields.get("limits", {}))
    return msgspec.structs.replace(earlier, **fields)


def whole_number(least: int, most: int = 2**31 - 1) -> Callable[[object], int]:
    def read(value: object) -> int:
        if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
            raise PolicyError(f"expected a whole number from {least} to {most}, without quotes")
        return value

    return read


def object_of(**readers: Callable[[Any], Any]) -> Callable[[object], dict[str, Any]]:
    return lambda value: read_object(value, readers)


def _read_version(value: object) -> object:
    if value != FORMAT_VERSION:
        raise PolicyError(f"this release reads version {FORMAT_VERSION}. Upgrade counterfoil")
    return value


def _read_status_tool(value: object) -> str | None:
    if value is False or value is None:
        return None
    if not isinstance(value, str) or not re.fullmatch(r"([\w.-]|\{server\})+", value, re.ASCII):
        raise PolicyError("expected a tool name of letters, digits, '_' and '-', or false for none")
    return value


def _read_jwt(value: object) -> object:
    names = ("issuer", "audience", "jwks_url", "principal_claim", "groups_claim")
    fields = read_object(value, dict.fromkeys(names, read_name))
    if missing := [name for name in names[:3] if name not in fields]:
        raise PolicyError(f"add {' and '.join(missing)}")
    return fields


def _read_tokens(section: Place, variables: Variables) -> dict[str, str]:
    tokens: dict[str, str] = {}
    for principal, place in section.members():
        token = variables.text(place).strip()
        if not token or not principal:
            raise place.error("a principal and its token must not be empty")
        if token in tokens.values():
            raise place.error("another principal has the same token. Give each its own")
        tokens[principal] = token
    return tokens


def _read_webhook(section: Place, variables: Variables) -> WebhookSettings:
    """Its errors quote no value: the URL and the headers may be secret."""
    fields = section.read(object_of(url=read_name, headers=unread, after=read_seconds))
    if "url" not in fields:
        raise section.error("add url")
    fields["url"] = variables.text(section["url"]).strip()
    if not re.fullmatch(r"(?i)https?://[^\s/]\S*", fields["url"]):
        raise section["url"].error("expected an address that starts with https:// or http://")
    if fields.get("after") == math.inf:
        raise section["after"].error("with forever it would never fire. Remove the webhook instead")
    headers = {}
    for name, place in section["headers"].members() if "headers" in fields else ():
        headers[name] = variables.text(place).strip()
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and headers[name].isprintable()):
            raise place.error("a header is a name of letters, digits and '-', and one line of text")
    return WebhookSettings(**{**fields, "headers": headers})


_READERS: dict[str, Callable[[Any], Any]] = {
    "version": _read_version,
    "wraps": read_name,
    "servers": unread,
    "connectors": unread,
    "webhook": unread,
    "access": unread,
    "status_tool": _read_status_tool,
    "max_tool_name_length": whole_number(24, 256),
    "retention": read_seconds,
    "payload_retention": read_seconds,
    "drain": read_seconds,
    "limits": object_of(
        max_message_bytes=whole_number(1024),
        max_in_flight=whole_number(1),
        connections_per_principal=whole_number(1),
        calls_per_principal=whole_number(1),
        calls_per_minute=whole_number(1),
    ),
    "http": object_of(
        allowed_hosts=read_names,
        allowed_origins=read_names,
        tokens=unread,
        jwt=_read_jwt,
        max_sessions=whole_number(1),
        max_idle_connections=whole_number(1),
        session_idle=read_seconds,
    ),
}
