"""What a caller was told, and what that claims about the effect."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from counterfoil.protocols.mcp.names import OPERATION_META

Claim = Literal["executed", "not_executed", "unconfirmed", "error", "nothing"]

_BY_OUTCOME: dict[object, Claim] = {
    "executed": "executed",
    "not_executed": "not_executed",
    "unconfirmed": "unconfirmed",
    "pending": "unconfirmed",
    "failed": "error",
}

# For gateways that have only words. Doubt is looked for first, so "it may not have been created"
# is never held against anyone as a denial.
_BY_WORDS: dict[Claim, re.Pattern[str]] = {
    "unconfirmed": re.compile(
        r"unconfirmed|outcome (is )?unknown|unknown outcome"
        r"|(may|might) (or may not |not )?(have|still)",
        re.IGNORECASE,
    ),
    "not_executed": re.compile(
        r"nothing was (created|written|sent)|not (been )?(created|executed)|did not (run|execute)"
        r"|before it was created|\bfenced\W+true",
        re.IGNORECASE,
    ),
}
_NOT_FOUND_YET = re.compile(r"\bfound\W+false", re.IGNORECASE)


@dataclass(frozen=True)
class Told:
    """An answer. An `error` claims nothing about the effect, and `nothing` means none came."""

    claim: Claim
    text: str = ""
    operation_id: str | None = None
    replayed: bool = False
    result: dict[str, Any] = field(default_factory=dict, repr=False)
    """The whole MCP result."""


def read_told(reply: dict[str, Any] | None) -> Told:
    """Read the JSON-RPC reply to a tool call, or None for a lost connection."""
    if reply is None:
        return Told("error", "The connection was lost.")
    result = reply.get("result")
    if not isinstance(result, dict):
        error = reply.get("error")
        text = str(error.get("message") if isinstance(error, dict) else error)
        return Told(_claim_in(text, "error"), text)
    blocks = [block for block in result.get("content") or [] if isinstance(block, dict)]
    text = "\n".join(str(block["text"]) for block in blocks if "text" in block)
    if operation := (result.get("_meta") or {}).get(OPERATION_META):
        claim = _BY_OUTCOME.get(operation.get("outcome"), "error")
        return Told(claim, text, operation.get("id"), bool(operation.get("replayed")), result)
    return Told(
        _claim_in(text, "error" if result.get("isError") else "executed"), text, result=result
    )


def read_status(reply: dict[str, Any] | None) -> Told:
    """Read what the status tool says about the newest operation that it names."""
    told = read_told(reply)
    content = told.result.get("structuredContent") or {}
    operations = content.get("operations", [content] if "outcome" in content else [])
    if not operations:
        return Told("nothing", told.text, result=told.result)
    claim = _BY_OUTCOME.get(operations[0].get("outcome"), "error")
    return Told(claim, told.text, operations[0].get("id"), result=told.result)


def is_true(claim: Claim, effects: int) -> bool:
    """Only a claim that the destination contradicts is untrue."""
    return claim != ("not_executed" if effects else "executed")


def _claim_in(text: str, otherwise: Claim) -> Claim:
    for claim, words in _BY_WORDS.items():
        if words.search(text):
            return claim
    return "unconfirmed" if _NOT_FOUND_YET.search(text) else otherwise
