"""Compares a server's policy with the tools that it really has."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec

from counterfoil import rawjson
from counterfoil.engine import Server
from counterfoil.operations.policy import Policy
from counterfoil.operations.policy_reader import PolicyError, check_policy, suggest
from counterfoil.sources.interface import Tool

_KEY_LIKE = re.compile(
    r"idempotency(key|token|id)?|(operation|request|clientmsg|clientrequest)id"
    r"|client(request)?token|(message)?dedup(e|lication)?(key|id|token)"
)


class Finding(msgspec.Struct, frozen=True):
    level: Literal["error", "warning", "suggestion"]
    message: str
    server: str | None = None
    tool: str | None = None
    policy: Mapping[str, Any] | None = None
    """What a suggestion would add to the server's policy."""


def review(server: Server, tools: Mapping[str, Tool]) -> Iterator[Finding]:
    for glob in server.policy.tools:
        if glob != "*" and not _matches(glob, tools):
            problem = f"the policy for '{glob}' matches no tool; {_nearest(glob, tools)}"
            yield Finding("error", problem, server.name)
    for glob in (*(server.policy.allow or ()), *server.policy.deny):
        if not _matches(glob, tools):
            problem = f"the filter '{glob}' matches no tool; {_nearest(glob, tools)}"
            yield Finding("warning", problem, server.name)
    for tool in tools.values():
        treatment = server.treatment_of(tool.name, tool)
        if treatment.policy.hide:
            continue
        for problem in _problems(tool, treatment.policy, tools):
            yield Finding("error", problem, server.name, tool.name)
        if treatment.policy.effect == "read" and _annotation(tool, "readOnlyHint") is False:
            problem = "the policy makes it a read, but its server says that it writes"
            yield Finding("warning", problem, server.name, tool.name)
        if treatment.effect == "write" and treatment.policy.key_argument is None:
            yield from _suggestions(server, tool)


def _problems(tool: Tool, policy: Policy, tools: Mapping[str, Tool]) -> Iterator[str]:
    try:
        check_policy(policy)
    except PolicyError as error:
        yield str(error)
    named: list[tuple[str, str | None]] = [("key_argument", policy.key_argument)]
    named += [("identity", name) for name in policy.identity or ()]
    named += [("effect_when", rule.argument) for rule in policy.effect_when]
    for purpose, name in named:
        yield from _missing_argument(tool, name, purpose)
    if (lookup := policy.lookup) is None:
        return
    if lookup.tool not in tools:
        yield f"its lookup '{lookup.tool}' is not on this server; {_nearest(lookup.tool, tools)}"
        return
    if lookup.tool == tool.name:
        yield "it is its own lookup, so a lookup would run it again. Name a tool that only looks"
    finder, key = tools[lookup.tool], lookup.key_argument or policy.key_argument
    yield from _missing_argument(finder, key, "the lookup's key_argument")
    required = _schema(finder).get("required")
    for name in required if isinstance(required, list) else ():
        if isinstance(name, str) and name != key and name not in lookup.arguments:
            yield f"its lookup '{lookup.tool}' also needs '{name}'. Add it to lookup.arguments"


def _missing_argument(tool: Tool, name: str | None, key: str) -> Iterator[str]:
    arguments = _arguments(tool)
    if name is not None and arguments is not None and name not in arguments:
        yield f"{key} '{name}' is no argument of '{tool.name}'; {_nearest(name, arguments)}"


def _suggestions(server: Server, tool: Tool) -> Iterator[Finding]:
    if tool.advertised_policy is not None and not server.policy.trust_server_idempotency_hints:
        message = "it describes its own key and lookup. If you trust this server's word, add"
        trust = {"trust_server_idempotency_hints": True}
        yield Finding("suggestion", message, server.name, tool.name, trust)
        return
    arguments = _arguments(tool) or {}
    if tool.read_only_hint or len(arguments) < 2:  # a key on its own names something that exists
        return
    for name in arguments:
        if _KEY_LIKE.fullmatch(re.sub("[_-]", "", name.lower())):
            message = f"'{name}' looks like a key. If the server never acts twice on one, add"
            keyed = {"tools": {tool.name: {"effect": "keyed", "key_argument": name}}}
            yield Finding("suggestion", message, server.name, tool.name, keyed)
            return


def _matches(glob: str, tools: Mapping[str, Tool]) -> bool:
    return glob in tools or any(fnmatchcase(name, glob) for name in tools)


def _nearest(name: str, choices: Mapping[str, object]) -> str:
    return suggest(name, choices) if choices else "there are none"


def _arguments(tool: Tool) -> Mapping[str, object] | None:
    """None if the schema does not list them."""
    properties = _schema(tool).get("properties")
    return properties if isinstance(properties, dict) else None


def _schema(tool: Tool) -> Mapping[str, object]:
    return _member(tool, "inputSchema")


def _annotation(tool: Tool, name: str) -> object:
    return _member(tool, "annotations").get(name)


def _member(tool: Tool, name: str) -> Mapping[str, object]:
    value = rawjson.loads(tool.definition).get(name)
    return value if isinstance(value, dict) else {}
