"""A server that is itself a counterfoil gateway: what we tell it, and what we take from it."""

from collections.abc import Mapping

from counterfoil import rawjson
from counterfoil.protocols.mcp import names, requests
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Listener, Reply, SourceError, ToolRequest

GATEWAY_NAME = "counterfoil"
"""What a gateway gives as its name in the handshake."""

_LONGEST_QUOTE = 2000


def key_for(request: ToolRequest) -> str | None:
    """Without a key, the gateway takes two calls with equal arguments for one.

    That is right only if they have no keys here either, and come from one user.
    """
    if request.key_digest == "" and not request.caller.is_local_user:
        return request.operation_id
    return request.key_digest or None


def with_key(params: Mapping[str, object], key: str) -> dict[str, object]:
    meta = {**requests.meta_of(params), names.KEY_META: key}
    return {**params, "_meta": Raw(rawjson.dumps(meta))}


def report(reply: Reply, listener: Listener, server: str, *, trusted: bool) -> None:
    """Report a call's reply, under the outcome that a gateway gave it.

    It is `trusted` from a gateway's own write. The status tool, a read, names another call's
    outcome, and another server's tool may do work of its own and then quote one. There, only an
    error's doubt counts.
    """
    is_final = reply.kind == "tool_error" or (trusted and reply.kind == "result")
    match rawjson.loads(rawjson.members(reply.body).get("_meta", b"null")) if is_final else None:
        case {names.OPERATION_META: {"outcome": "unconfirmed" | "pending"}}:
            what = f"server '{server}' does not know whether the call took effect"
            listener.lost(SourceError(what, hint=f"It said: {_first_text(reply)}"))
            return
        case {names.OPERATION_META: {"outcome": "not_executed"}} if trusted:
            cause = SourceError(f"server '{server}' did not run the call")
            listener.refused(cause, retry=False, reply=reply)
            return
        case {names.OPERATION_META: {"outcome": "executed" | "failed" as outcome}} if trusted:
            reply.kind = "result" if outcome == "executed" else "tool_error"
    listener.replied(reply)


def _first_text(reply: Reply) -> str:
    match rawjson.loads(reply.body):
        case {"content": [{"text": str(text)}, *_]}:
            return text[:_LONGEST_QUOTE]
    return "nothing more"
