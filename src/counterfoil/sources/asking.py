"""The engine's own question to a person, as an MCP elicitation."""

from collections.abc import Awaitable, Callable

from counterfoil import rawjson
from counterfoil.sources.interface import Choice
from counterfoil.wire.messages import RpcError

ELICIT = "elicitation/create"
CAN_ELICIT = b'{"elicitation":{"form":{},"url":{}}}'
"""The MCP capabilities of a caller that answers it."""

Put = Callable[[str, bytes], Awaitable[bytes]]
"""Puts a request to the caller and returns its result."""

_APPROVING: dict[str, Choice] = {"no": "no", "once": "once"}
# A client may preselect the first, so that one decides nothing.
_ABOUT_HOLD: dict[str, Choice] = {
    "not sure": "no",
    "it happened": "happened",
    "it did not": "did not happen",
    "run it again": "once",
    "always for this tool": "always",
}


async def ask_by_form(put: Put, question: str, *, offer_always: bool) -> Choice | None:
    """Only a choice that was made counts: some clients accept every form as it stands."""
    title, offered = ("Did it happen?", _ABOUT_HOLD) if offer_always else ("Allow it?", _APPROVING)
    field = {"type": "string", "title": title, "enum": list(offered)}
    form = {"type": "object", "properties": {"allow": field}, "required": ["allow"]}
    try:
        result = await put(ELICIT, rawjson.dumps({"message": question, "requestedSchema": form}))
    except RpcError:
        return None
    match rawjson.loads(result):
        case {"action": "accept", "content": {"allow": str(label)}}:
            # Programs that answer for a person have always said "once", about a hold too.
            return (_APPROVING | offered).get(label, "no")
    return "no"
