"""Which recipe is for a server, and what it and the policy come to for one tool."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.operations.evidence import Reading
from counterfoil.operations.lookups import RECIPE_SETTLE_AFTER_S
from counterfoil.operations.policy import Policy, RecipeFile, ServerPolicy, Treatment
from counterfoil.recipes import any_server
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import ReadError
from counterfoil.sources.interface import ListedTool, Reply, ServerSigns

if TYPE_CHECKING:
    from counterfoil.recipes.recipe import Fit, Recipe
    from counterfoil.recipes.rules import Look, Rule
    from counterfoil.recipes.search import Search

log = logging.getLogger(__name__)


def recipe_for(policy: ServerPolicy, signs: ServerSigns | None) -> "Recipe | None":
    if policy.recipe is False or (policy.recipe is True and signs is None):
        return None
    from counterfoil.recipes import shelf

    if isinstance(policy.recipe, RecipeFile):
        return shelf.from_file(policy.recipe.path, policy.recipe.text)
    name = policy.recipe if isinstance(policy.recipe, str) else None
    if name is None and signs is not None:
        name = shelf.matching(signs.command, signs.url, signs.name)
    return None if name is None else shelf.shipped(name)


def server_reply(reply: Reply) -> ServerReply:
    try:
        said = ServerReply(rawjson.loads(reply.body), rpc_error=reply.kind == "rpc_error")
    except ValueError:
        said = ServerReply({})
    said.error = reply.is_error  # The result of a failed task need not have `isError`.
    return said


class Guide:
    """The policy wins wherever it speaks. A recipe never changes a tool's class."""

    def __init__(
        self,
        name: str,
        treatment: Treatment,
        tools: Mapping[str, ListedTool],
        policy: ServerPolicy,
        signs: ServerSigns | None,
    ) -> None:
        self._name, self._tools, self._server_policy = name, tools, policy
        self._declares_failures = signs is None
        self.recipe = recipe = recipe_for(policy, signs)
        own = treatment.policy
        has_class = own.effect is not None or bool(own.effect_when)
        self.only_reads = not has_class and recipe is not None and name in recipe.harmless
        is_named = recipe is not None and recipe.names(name)
        self.seems_to_wait = not (has_class or is_named) and any_server.only_waits(name)
        if self.only_reads:
            treatment = replace(treatment, read_only_hint=True)
        elif self.seems_to_wait and not policy.sets(name, "on_repeat"):
            treatment = replace(treatment, policy=replace(own, on_repeat="warn"))
        elif is_named and treatment.effect != "read":
            if own.settle_after is None and own.lookup is None:
                own = replace(own, settle_after=RECIPE_SETTLE_AFTER_S)
            treatment = replace(treatment, policy=own, has_recipe=True)
        self.treatment = treatment

    @cached_property
    def fit(self) -> "Fit | None":
        if self.recipe is None or not self.treatment.has_recipe:
            return None
        wanted = {look.tool for rule in self.recipe.rules(self._name) for look in rule.all_looks()}
        usable = [name for name in wanted if _may_be_called(self._server_policy.for_tool(name))]
        tools = [self._tools[name] for name in (self._name, *usable) if name in self._tools]
        schemas = {tool.name: rawjson.loads(tool.definition).get("inputSchema") for tool in tools}
        return self.recipe.fit(self._name, schemas)

    def look_in(self, rule: "Rule") -> "Look | None":
        """How a call is looked for, by the strongest way that the policy allows."""
        policy = self.treatment.policy
        if policy.lookup is not None:
            return None
        return (policy.fence and rule.fence) or (policy.stamp and rule.stamp) or rule.lookup

    def search(self, arguments: bytes | None, key: str, way: str | None = None) -> "Search | None":
        """The search for a new call, or for one that was sent to be looked for in this `way`."""
        from counterfoil.recipes.search import Search

        values = _values(arguments)
        rule = self.fit.rule_for(values) if self.fit is not None else None
        if rule is None:
            return None
        of_that_way = (look for look in rule.looks() if look.way == way)
        look = self.look_in(rule) if way is None else next(of_that_way, None)
        try:
            return None if look is None else Search(rule, look, values, key)
        except ReadError as error:
            log.info("A call of %s cannot be looked up: %s", self._name, error)
            return None

    def read(self, reply: Reply, arguments: bytes | None) -> Reading | None:
        """None takes the reply at its word: it is a plain success, or a plain refusal."""
        if self.treatment.read_only_hint or (reply.kind != "result" and not reply.is_error):
            return None
        values, said = _values(arguments), server_reply(reply)
        rule = self.fit.rule_for(values) if self.fit is not None else None
        reading = None if rule is None else rule.read_reply(values, said)
        if reading is None and not self.seems_to_wait:
            if reply.is_error and self._declares_failures:
                return None
            if reply.is_error or any_server.may_report_failure(reply.body):
                with suppress(RecursionError):
                    reading = any_server.read_reply(values, said)
        return None if reading == ("failed" if reply.is_error else "succeeded") else reading


def _may_be_called(policy: Policy) -> bool:
    """A recipe's word that a tool only reads does not overrule the operator's."""
    return not policy.approve and policy.effect not in ("write", "keyed")


def _values(arguments: bytes | None) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(values := rawjson.loads(arguments or b"{}"), dict):
            return values
    return {}
