"""What a caller can be asked, and the gateway's own question to the person."""

from collections.abc import Awaitable, Callable

from counterfoil import rawjson
from counterfoil.gateway.sampling import SAMPLE
from counterfoil.sources.interface import Caller, Choice
from counterfoil.wire.messages import METHOD_NOT_FOUND, RpcError

ELICIT = "elicitation/create"
CAPABILITY_FOR = {ELICIT: "elicitation", SAMPLE: "sampling", "roots/list": "roots"}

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


def require_capability(caller: Caller, method: str) -> None:
    capability = CAPABILITY_FOR.get(method)
    if capability and capability not in rawjson.loads(caller.capabilities):
        raise RpcError(METHOD_NOT_FOUND, f"The client does not support {capability}.")


async def ask_person(
    caller: Caller, put: Put, question: str, *, offer_always: bool
) -> Choice | None:
    """Only a choice that was made counts: some clients accept every form as it stands."""
    modes = rawjson.loads(caller.capabilities).get("elicitation")
    if not isinstance(modes, dict) or ("url" in modes and "form" not in modes):
        return None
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
