"""A modern server's `input_required`: answered for a legacy caller, vetted for a modern one."""

import asyncio
import secrets

from counterfoil import rawjson
from counterfoil.gateway.codes import SERVER_FAILED
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.params import Members, object_of, text_of, value_of
from counterfoil.gateway.sampling import SAMPLE
from counterfoil.rawjson import Raw
from counterfoil.sources.asking import ELICIT
from counterfoil.wire.messages import Json, RpcError

MAX_ROUNDS = 100
"""For one request of a legacy caller, which cannot see the rounds and so cannot end them."""
PAUSE_SECONDS = 0.25
"""Before the next round when a server asked nothing, and only wants to be called again."""


def questions_in(result: Members) -> dict[str, Members]:
    requests = object_of(result.get("inputRequests"), "The server's inputRequests")
    return {key: object_of(asks, "The server's input request") for key, asks in requests.items()}


async def next_round(exchange: Exchange, params: Members, result: Json, number: int) -> Members:
    """Put the server's questions to a legacy caller. Returns `params` with the answers."""
    if number > MAX_ROUNDS:
        raise RpcError(SERVER_FAILED, f"The server asked for input over {MAX_ROUNDS} times.")
    members = rawjson.members(result)
    answers = {key: await _answer(exchange, asks) for key, asks in questions_in(members).items()}
    params = {k: v for k, v in params.items() if k not in ("inputResponses", "requestState")}
    if answers:
        params["inputResponses"] = Raw(rawjson.dumps(answers))
    else:
        await asyncio.sleep(PAUSE_SECONDS)
    if "requestState" in members:
        params["requestState"] = members["requestState"]
    return params


async def _answer(exchange: Exchange, asks: Members) -> Raw:
    method, params = text_of(asks, "method"), object_of(asks.get("params"), "params")
    if method == ELICIT and value_of(params, "mode") == "url":
        params.setdefault("elicitationId", Raw(rawjson.dumps(secrets.token_hex(16))))
    return Raw(await exchange.request(method, rawjson.dumps(params)))


async def vetted(exchange: Exchange, result: bytes, admitted: Members | None = None) -> bytes:
    """The result for a modern caller, once each sampling request in it has passed the gate.

    `admitted` remembers those that have, for a task that shows the same ones at every poll.
    """
    members = rawjson.members(result)
    questions = questions_in(members)
    sampling = [key for key, asks in questions.items() if value_of(asks, "method") == SAMPLE]
    if not sampling:
        return result
    admitted = {} if admitted is None else admitted
    for key in sampling:
        if key not in admitted:
            params = bytes(questions[key].get("params", b"{}"))
            admitted[key] = Raw(await exchange.session.admit_sampling(exchange, params))
        questions[key]["params"] = admitted[key]
    return rawjson.dumps({**members, "inputRequests": questions})
