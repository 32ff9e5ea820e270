"""A source of tools together with the operator's policy for it."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from counterfoil.engine.guides import Guide, recipe_for
from counterfoil.operations.destinations import Destination, destination_of
from counterfoil.operations.identity import scope_of
from counterfoil.operations.policy import Policy, ServerPolicy, Treatment, classify
from counterfoil.operations.policy_reader import PolicyError, read_advertised_policy
from counterfoil.sources.interface import Caller, ListedTool, Source

if TYPE_CHECKING:
    from counterfoil.recipes.recipe import Recipe

log = logging.getLogger(__name__)

# Callers choose tool names and a team has many principals, so the caches need a bound.
_MAX_CACHED = 4096
_NO_POLICY = ServerPolicy()


class Server:
    """`origin` is kept in the ledger, so that a later command can find this server again.

    With `shared=False` no other process can be waiting on its calls, so Stop need not check.
    `beside` names the servers of its policy, some of which other processes may serve.
    """

    def __init__(
        self,
        source: Source,
        policy: ServerPolicy = _NO_POLICY,
        *,
        origin: str | None = None,
        shared: bool = True,
        beside: frozenset[str] = frozenset(),
    ) -> None:
        self.name = source.name
        self.source = source
        self.policy = policy
        self.origin = origin
        self.shared = shared
        self.beside = beside
        self._treatments: dict[str, tuple[ListedTool | None, Treatment]] = {}
        self._guides: dict[str, tuple[Mapping[str, ListedTool] | None, Guide]] = {}
        self._destinations: dict[tuple[str, str], Destination] = {}
        self._scopes: dict[tuple[str, str], str] = {}
        self.oversized_at: dict[str, float] = {}
        """When a recipe's read last gave more than can be used, by a digest of the read."""

    def scope(self, principal: str) -> str:
        account = self.source.account
        scope = self._scopes.get((principal, account))
        if scope is None:
            if len(self._scopes) >= _MAX_CACHED:
                self._scopes.clear()
            server = self.policy.scope or f"{self.name}\0{self.source.identity}"
            scope = self._scopes[principal, account] = scope_of(principal, server, account)
        return scope

    @property
    def account(self) -> str:
        return self.source.account

    def destination(self, tool: str) -> Destination:
        source = self.source
        key = tool, source.account
        if key not in self._destinations:
            if len(self._destinations) >= _MAX_CACHED:
                self._destinations.clear()
            self._destinations[key] = destination_of(
                self.name, source.identity, key[1], self.policy.scope, source.whereabouts(tool)
            )
        return self._destinations[key]

    def policy_for(self, tool: str, caller: Caller) -> Policy:
        return self.treatment(tool, caller).policy

    def treatment(self, name: str, caller: Caller) -> Treatment:
        return self.guide(name, caller).treatment

    def recipe(self, caller: Caller) -> "Recipe | None":
        return recipe_for(self.policy, self.source.signs(caller))

    def guide(self, name: str, caller: Caller) -> Guide:
        tools = self.source.snapshot(caller)
        cached = self._guides.get(name)
        if cached is None or cached[0] is not tools:
            if len(self._guides) >= _MAX_CACHED:
                self._guides.clear()
            treatment = self.treatment_of(name, tools.get(name) if tools else None)
            guide = Guide(name, treatment, tools or {}, self.policy, self.source.signs(caller))
            cached = self._guides[name] = tools, guide
        return cached[1]

    def treatment_of(self, name: str, tool: ListedTool | None) -> Treatment:
        """By the policy alone, so that listing the tools reads no recipe."""
        cached = self._treatments.get(name)
        if cached is None or cached[0] is not tool:
            if len(self._treatments) >= _MAX_CACHED:
                self._treatments.clear()
            cached = self._treatments[name] = tool, self._judge(name, tool)
        return cached[1]

    def _judge(self, name: str, tool: ListedTool | None) -> Treatment:
        trusted = self.policy.trust_server_idempotency_hints
        operators = policy = self.policy.for_tool(name)
        if trusted and tool is not None and tool.advertised_policy is not None:
            try:
                policy = self.policy.for_tool(name, read_advertised_policy(tool.advertised_policy))
            except PolicyError as error:
                log.warning(
                    "%s: ignoring the policy that %s advertises: %s", self.name, name, error
                )
        described = tool or ListedTool(name, b"{}")
        read_only, idempotent = described.read_only_hint, described.idempotent_hint
        effect = classify(policy, trusted=trusted, read_only=read_only, idempotent=idempotent)
        return Treatment(
            policy,
            effect,
            on_servers_word=operators.effect is None and effect != "write",
            read_only_hint=read_only and policy.effect is None and not policy.effect_when,
            has_output_schema=described.has_output_schema,
        )
