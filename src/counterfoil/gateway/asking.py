"""What a caller can be asked, and the gateway's own question to the person."""

from counterfoil import rawjson
from counterfoil.gateway.sampling import SAMPLE
from counterfoil.sources.asking import ELICIT, Put, ask_by_form
from counterfoil.sources.interface import Caller, Choice
from counterfoil.wire.messages import METHOD_NOT_FOUND, RpcError

CAPABILITY_FOR = {ELICIT: "elicitation", SAMPLE: "sampling", "roots/list": "roots"}


def require_capability(caller: Caller, method: str) -> None:
    capability = CAPABILITY_FOR.get(method)
    if capability and capability not in rawjson.loads(caller.capabilities):
        raise RpcError(METHOD_NOT_FOUND, f"The client does not support {capability}.")


async def ask_person(
    caller: Caller, put: Put, question: str, *, offer_always: bool
) -> Choice | None:
    modes = rawjson.loads(caller.capabilities).get("elicitation")
    if not isinstance(modes, dict) or ("url" in modes and "form" not in modes):
        return None
    return await ask_by_form(put, question, offer_always=offer_always)
