"""Compares a server's policy with the tools that it really has."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from counterfoil import rawjson
from counterfoil.engine import LOCAL, Guide, Server
from counterfoil.operations.access import Access
from counterfoil.operations.policy import Policy, RecipeFile
from counterfoil.operations.policy_reader import PolicyError, check_policy, suggest
from counterfoil.sources.interface import ListedTool

if TYPE_CHECKING:
    from counterfoil.recipes.rules import Look

_WAYS = {
    "before_after": "by a read before and after",
    "read_back": "by reading it back",
    "stamp": "by its stamp",
    "fence": "by its fence",
}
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


def review(server: Server, tools: Mapping[str, ListedTool]) -> Iterator[Finding]:
    recipe = server.recipe(LOCAL)
    # A preset is for every version of its server, so it may name a tool that this one lacks.
    preset = recipe.preset.tools if recipe is not None and recipe.preset is not None else {}
    for glob in server.policy.tools:
        if glob != "*" and glob not in preset and not _matches(glob, tools):
            problem = f"the policy for '{glob}' matches no tool; {_nearest(glob, tools)}"
            yield Finding("error", problem, server.name)
    for glob in (*(server.policy.allow or ()), *server.policy.deny):
        if not _matches(glob, tools):
            problem = f"the filter '{glob}' matches no tool; {_nearest(glob, tools)}"
            yield Finding("warning", problem, server.name)
    if recipe is not None and isinstance(server.policy.recipe, RecipeFile):
        for name in (*recipe.reads, *recipe.waits, *recipe.tools):
            if not _matches(name, tools):
                problem = f"{recipe.file} names '{name}', which is no tool; {_nearest(name, tools)}"
                yield Finding("warning", problem, server.name)
    for tool in tools.values():
        treatment = server.treatment_of(tool.name, tool)
        if treatment.policy.hide:
            continue
        guide = server.guide(tool.name, LOCAL)
        for problem in (*_problems(tool, treatment.policy, tools), *_unmet(server, tool, guide)):
            yield Finding("error", problem, server.name, tool.name)
        if guide.fit and guide.fit.problem and isinstance(server.policy.recipe, RecipeFile):
            yield Finding(
                "error", f"its recipe does not fit: {guide.fit.problem}", server.name, tool.name
            )
        if treatment.policy.effect == "read" and _annotation(tool, "readOnlyHint") is False:
            problem = "the policy makes it a read, but its server says that it writes"
            yield Finding("warning", problem, server.name, tool.name)
        if treatment.effect == "write" and treatment.policy.key_argument is None:
            yield from _suggestions(server, tool)


def review_access(
    access: Access, server: str, tools: Mapping[str, ListedTool]
) -> Iterator[Finding]:
    """Only what names this server: under a glob of servers, another may have the tool."""
    for name, grant in (*access.principals.items(), *access.groups.items()):
        for key, globs in (("allow", grant.allow), ("approve", grant.approve)):
            for glob in globs.get(server, ()):
                if glob != "*" and not _matches(glob, tools):
                    problem = f"access: '{glob}' under {name}.{key} matches no tool"
                    yield Finding("error", f"{problem}; {_nearest(glob, tools)}", server)


def settling(guide: Guide) -> str:
    """How a call whose reply is lost would be settled, or why it cannot be."""
    treatment, fit = guide.treatment, guide.fit
    if treatment.effect == "read" or treatment.read_only_hint:
        return ""
    if (lookup := treatment.policy.lookup) is not None:
        return f"by key, with {lookup.tool}"
    if fit is None:
        unnamed = "the recipe does not name it" if guide.recipe else "no recipe or lookup"
        return f"by a person: {unnamed}"
    looks = [guide.look_in(rule) for rule in fit.rules]
    ways = dict.fromkeys(_way_of(look) for look in looks if look is not None)
    why = fit.problem or next((rule.why for rule in reversed(fit.rules) if rule.why), "")
    if not ways:
        parts = [f"by a person: {why or 'the recipe has no lookup for it'}"]
    else:
        parts = [
            *ways,
            *([f"other calls by a person{why and f': {why}'}"] if None in looks else []),
        ]
    for key in ("stamp", "fence"):
        offered = next(filter(None, (getattr(rule, key) for rule in fit.rules)), None)
        if offered is not None and not getattr(treatment.policy, key):
            parts.append(f'"{key}": true would settle it by key')
        elif offered is not None and offered.needs:
            parts.append(f"it needs: {offered.needs}")
    return "; ".join(part.rstrip(".") for part in parts)


def _way_of(look: "Look") -> str:
    return f"{_WAYS[look.way]}, with {look.tool}{' (finds only)' if look.finds_only else ''}"


def _unmet(server: Server, tool: ListedTool, guide: Guide) -> Iterator[str]:
    """Keys that need the recipe's help. Under a glob, they apply where it can give that."""
    rules = guide.fit.rules if guide.fit is not None else ()
    policy, own = guide.treatment.policy, server.policy.tools.get(tool.name, {})
    has_lookup = policy.lookup is not None or any(map(guide.look_in, rules))
    asked = "settle_after" in own or (guide.recipe is None and policy.settle_after is not None)
    if asked and not has_lookup:
        yield "settle_after: it applies to a lookup; add one, or remove it"
    for key in ("stamp", "fence"):
        if own.get(key) and not any(getattr(rule, key) for rule in rules):
            yield f"{key}: its server's recipe has no {key} for it; remove this"


def _problems(tool: ListedTool, policy: Policy, tools: Mapping[str, ListedTool]) -> Iterator[str]:
    try:
        check_policy(policy, may_have_recipe=True)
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


def _missing_argument(tool: ListedTool, name: str | None, key: str) -> Iterator[str]:
    arguments = _arguments(tool)
    if name is not None and arguments is not None and name not in arguments:
        yield f"{key} '{name}' is no argument of '{tool.name}'; {_nearest(name, arguments)}"


def _suggestions(server: Server, tool: ListedTool) -> Iterator[Finding]:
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


def _matches(glob: str, tools: Mapping[str, ListedTool]) -> bool:
    return glob in tools or any(fnmatchcase(name, glob) for name in tools)


def _nearest(name: str, choices: Mapping[str, object]) -> str:
    return suggest(name, choices) if choices else "there are none"


def _arguments(tool: ListedTool) -> Mapping[str, object] | None:
    """None if the schema does not list them."""
    properties = _schema(tool).get("properties")
    return properties if isinstance(properties, dict) else None


def _schema(tool: ListedTool) -> Mapping[str, object]:
    return _member(tool, "inputSchema")


def _annotation(tool: ListedTool, name: str) -> object:
    return _member(tool, "annotations").get(name)


def _member(tool: ListedTool, name: str) -> Mapping[str, object]:
    value = rawjson.loads(tool.definition).get(name)
    return value if isinstance(value, dict) else {}
