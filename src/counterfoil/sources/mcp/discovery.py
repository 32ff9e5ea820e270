"""Lists a server's tools: every page, or not at all."""

from collections.abc import Mapping
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.operations.policy import ADVERTISED_POLICY
from counterfoil.protocols.mcp.headers import Mirrors, mirrors_of
from counterfoil.sources.interface import Caller, ListedTool
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.replies import result_of
from counterfoil.wire.messages import MAX_SERVER_MESSAGE_BYTES

MAX_PAGES = 10_000
"""Only a server whose cursors never end gets this far."""


class ToolList(msgspec.Struct):
    tools: dict[str, ListedTool] = {}
    mirrors: dict[str, Mirrors] = {}
    need_tasks: set[str] = set()
    """The tools that may refuse a caller who cannot take a task."""
    seen: set[bytes] = set()
    fresh_seconds: float | None = None
    """How long a modern server lets it be kept."""


async def list_tools(connection: Connection, caller: Caller, *, advertised: bool) -> ToolList:
    """Some servers have tools without having `advertised` them, so each is asked."""
    listing = ToolList()
    params: dict[str, object] = {}
    cursors: set[str] = set()
    size = 0
    while len(cursors) < MAX_PAGES and size <= MAX_SERVER_MESSAGE_BYTES:
        reply = await connection.fetch("tools/list", params, caller)
        if reply.kind == "rpc_error" and not advertised and not cursors:
            return listing
        size += len(reply.body)
        try:
            page = rawjson.members(result_of(reply, connection.log.name, "tools/list"))
            is_new = _add_page(listing, page, connection)
            cursor = rawjson.loads(page.get("nextCursor", b"null"))
        except (ValueError, KeyError):
            raise connection.error("answered tools/list without a list of tools") from None
        if cursor is None or cursor == "":
            return listing
        if str(cursor) in cursors or not is_new:
            connection.log.warn("repeats a page of its tools, so the listing stops there")
            return listing
        cursors.add(str(cursor))
        params = {"cursor": cursor}
    raise connection.error("lists its tools in pages that do not end")


def _add_page(listing: ToolList, page: Mapping[str, rawjson.Raw], connection: Connection) -> bool:
    """False if the page has tools, and all of them were on earlier pages."""
    definitions = [bytes(element) for element in rawjson.elements(page["tools"])]
    new = [definition for definition in definitions if definition not in listing.seen]
    listing.seen.update(new)
    for definition in new:
        fields = rawjson.loads(definition)
        name = _member(fields, "name")
        if not isinstance(name, str) or name in listing.tools:
            connection.log.warn(f"skipped a tool whose name is missing or repeated: {name!r:.80}")
            continue
        try:
            if connection.mirrors_arguments and (mirrors := mirrors_of(definition)):
                listing.mirrors[name] = mirrors
        except ValueError as error:
            connection.log.warn(f"skipped the tool {name!r:.80}: {error}")
            continue
        if _member(fields.get("execution"), "taskSupport") == "required":
            listing.need_tasks.add(name)
        listing.tools[name] = read_tool(definition, fields)
    ttl_ms = rawjson.loads(page.get("ttlMs", b"null"))
    if isinstance(ttl_ms, int) and listing.fresh_seconds is None:
        listing.fresh_seconds = min(ttl_ms, 10**12) / 1000
    return bool(new) or not definitions


def read_tool(definition: bytes, parsed: Any = None) -> ListedTool:
    fields = parsed or rawjson.loads(definition)
    return ListedTool(
        fields["name"],
        definition,
        read_only_hint=_member(fields.get("annotations"), "readOnlyHint") is True,
        idempotent_hint=_member(fields.get("annotations"), "idempotentHint") is True,
        has_output_schema=fields.get("outputSchema") is not None,
        advertised_policy=_member(fields.get("_meta"), ADVERTISED_POLICY),
    )


def _member(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
