"""Prompts, resources and completion.

With one server every request passes straight through. With several, lists are joined, a prompt is
called `server__prompt`, and a resource keeps its URI, since tool results refer to it by that.
"""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from counterfoil import rawjson
from counterfoil.gateway.codes import SERVER_FAILED
from counterfoil.gateway.directory import Directory, Upstream
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.params import Members, object_of, text_of, value_of
from counterfoil.gateway.relay import relay, result
from counterfoil.protocols.mcp import names
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Reply
from counterfoil.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError

logger = logging.getLogger(__name__)


class ListKind(NamedTuple):
    capability: str
    member: str
    """The member of the result that holds the items."""
    named_by: str


PROMPTS, RESOURCES, TEMPLATES = "prompts/list", "resources/list", "resources/templates/list"
LISTINGS = {
    PROMPTS: ListKind("prompts", "prompts", "name"),
    RESOURCES: ListKind("resources", "resources", "uri"),
    TEMPLATES: ListKind("resources", "resourceTemplates", "uriTemplate"),
    "tasks/list": ListKind("tasks", "tasks", "taskId"),
}
SEPARATOR = "__"
MAX_PAGES = 1000
"""Of one server's list. It ends a cursor that leads in a circle."""
MAX_INDEXES = 256
"""Lists of URIs that are kept for routing. One that was dropped is fetched again."""


class PromptsAndResources:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._owners: dict[tuple[str, str], dict[str, str]] = {}

    async def list(self, exchange: Exchange) -> Reply:
        if sole := self._directory.sole_for(exchange.caller):
            return await relay(exchange, sole)
        refuse_cursor(exchange)
        items = []
        for upstream, name, item in await self.gather(exchange.method, exchange.caller):
            if exchange.method == PROMPTS:
                item["name"] = Raw(rawjson.dumps(upstream.name + SEPARATOR + name))
            elif self._owners[exchange.caller.principal, exchange.method][name] != upstream.name:
                logger.warning("%s: a resource is hidden by an earlier server's URI", upstream.name)
                continue
            items.append(item)
        return result({LISTINGS[exchange.method].member: items})

    async def gather(self, method: str, caller: Caller) -> "Items":
        """Every page of every server that answers in time."""
        able = await self._offering(LISTINGS[method].capability, caller)
        lists = await self._directory.in_time(
            {upstream.name: _pages(upstream, method, caller) for upstream in able}
        )
        items = [item for listed in lists for item in listed]
        if method in (RESOURCES, TEMPLATES):
            if len(self._owners) >= MAX_INDEXES:
                self._owners.clear()
            owners = {name: upstream.name for upstream, name, _ in reversed(items)}
            self._owners[caller.principal, method] = owners
        return items

    async def _offering(self, capability: str, caller: Caller) -> Sequence[Upstream]:
        """Tasks come with any tool, and `Tasks` shows only the caller's own."""
        return [
            upstream
            for upstream, said in await self._directory.describe(caller)
            if capability in said.capabilities
            and (capability == "tasks" or upstream.rights(caller).is_whole)
        ]

    async def get_prompt(self, exchange: Exchange) -> Reply:
        upstream, params = self._route_prompt(exchange.params)
        return await relay(exchange, upstream, params)

    def _route_prompt(self, reference: Members) -> tuple[Upstream, Members]:
        if self._directory.sole:
            return self._directory.sole, reference
        offered = text_of(reference, "name")
        for upstream in sorted(self._directory.upstreams, key=lambda each: -len(each.name)):
            name = offered.removeprefix(upstream.name + SEPARATOR)
            if name != offered:
                return upstream, {**reference, "name": Raw(rawjson.dumps(name))}
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {offered}")

    async def complete(self, exchange: Exchange) -> Reply:
        if self._directory.sole:
            return await relay(exchange, self._directory.sole)
        reference = object_of(exchange.params.get("ref"), "ref")
        if value_of(reference, "type") == "ref/prompt":
            upstream, reference = self._route_prompt(reference)
        else:
            upstream = await self.owner_of(
                text_of(reference, "uri"), exchange.caller, exchange.method
            )
        params = {**exchange.params, "ref": Raw(rawjson.dumps(reference))}
        reply = await relay(exchange, upstream, params)
        if reply.kind == "rpc_error" and RpcError.from_body(reply.body).code == METHOD_NOT_FOUND:
            return result({"completion": {"values": []}})  # only another server has completion
        return reply

    async def read(self, exchange: Exchange) -> Reply:
        """A URI that no server lists, such as a link in a tool result, is tried on each in turn."""
        if self._directory.sole:
            return await relay(exchange, self._directory.sole)
        uri = text_of(exchange.params, "uri")
        if owner := await self._find_owner(uri, exchange.caller):
            return await relay(exchange, owner)
        for upstream in await self._offering("resources", exchange.caller):
            reply = await relay(exchange, upstream)
            if reply.kind != "rpc_error":
                return reply
        raise await self._not_found(uri, exchange.caller, exchange.method)

    async def owner_of(self, uri: str, caller: Caller, method: str) -> Upstream:
        if owner := self._directory.sole or await self._find_owner(uri, caller):
            return owner
        raise await self._not_found(uri, caller, method)

    async def _not_found(self, uri: str, caller: Caller, method: str) -> RpcError:
        """Servers that are not the caller's are not asked, so it cannot learn what they have."""
        text = "No server has this resource."
        if closed := [
            each for each in self._directory.upstreams if not each.rights(caller).is_whole
        ]:
            await closed[0].engine.note_denied(caller, method)
            text = "No server that the access policy lets you read has this resource."
        return RpcError(names.RESOURCE_NOT_FOUND, text, {"uri": uri})

    async def _find_owner(self, uri: str, caller: Caller) -> Upstream | None:
        for method in (RESOURCES, TEMPLATES):
            if owner := self._known_owner(uri, caller):
                return owner
            await self.gather(method, caller)
        return self._known_owner(uri, caller)

    def _known_owner(self, uri: str, caller: Caller) -> Upstream | None:
        listed = self._owners.get((caller.principal, RESOURCES))
        if listed is None:
            return None
        templates = self._owners.get((caller.principal, TEMPLATES), {})
        if name := listed.get(uri) or templates.get(uri):
            return self._directory.named(name)
        fitting = [template for template in templates if fits(uri, template)]
        best = max(fitting, key=lambda template: len("".join(_literals(template))), default=None)
        return None if best is None else self._directory.named(templates[best])


Items = list[tuple[Upstream, str, Members]]


async def _pages(upstream: Upstream, method: str, caller: Caller) -> Items:
    listing = LISTINGS[method]
    items: Items = []
    params, cursors, seen = None, set(), set[bytes]()
    for _ in range(MAX_PAGES):
        reply = await upstream.source.request(method, params, caller)
        if reply.kind == "rpc_error":
            error = RpcError.from_body(reply.body)
            if error.code == METHOD_NOT_FOUND:
                return items
            raise error
        page = object_of(reply.body, "A page")
        elements = [bytes(each) for each in rawjson.elements(page.get(listing.member, b"[]"))]
        new = [element for element in elements if element not in seen]
        seen.update(new)
        for element in new:
            item = object_of(element, "An item")
            items.append((upstream, text_of(item, listing.named_by), item))
        if not (cursor := value_of(page, "nextCursor")):
            return items
        params = rawjson.dumps({"cursor": cursor})
        if params in cursors or (elements and not new):
            logger.warning("%s: repeats a page of %s, so it stops there", upstream.name, method)
            return items
        cursors.add(params)
    raise RpcError(SERVER_FAILED, f"{method} has over {MAX_PAGES} pages.")


def refuse_cursor(exchange: Exchange) -> None:
    """A list that the gateway puts together is one page, so no cursor is one of ours."""
    if value_of(exchange.params, "cursor"):
        raise RpcError(INVALID_PARAMS, "The cursor is not valid. Ask again without one.")


def _literals(template: str) -> list[str]:
    return re.split(r"\{[^{}]*\}", template)


def fits(uri: str, template: str) -> bool:
    """Whether some values of its variables could turn an RFC 6570 template into `uri`."""
    first, *others = _literals(template)
    if not others or not uri.startswith(first):
        return uri == template
    rest = uri.removeprefix(first)
    for literal in filter(None, others[:-1]):
        _, found, rest = rest.partition(literal)
        if not found:
            return False
    return rest.endswith(others[-1])
