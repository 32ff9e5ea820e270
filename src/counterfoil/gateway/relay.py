"""Sends one request that is no tool call to one server, through all its rounds."""

import itertools

from counterfoil import rawjson
from counterfoil.gateway.directory import Upstream
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.inputs import next_round, vetted
from counterfoil.gateway.params import Members
from counterfoil.sources.interface import Reply


async def relay(
    exchange: Exchange,
    upstream: Upstream,
    params: Members | None = None,
    *,
    tool: str | None = None,
) -> Reply:
    """`params` replaces the caller's, where a name has to be translated.

    `tool` is the one whose task the request is about.
    """
    await upstream.admit(exchange.caller, exchange.method, tool)
    exchange.upstream = upstream
    params = exchange.params if params is None else params
    rounds = itertools.count(1)
    while True:
        body = rawjson.dumps(params) if params else None
        reply = await upstream.source.request(exchange.method, body, exchange.caller, exchange)
        if reply.kind != "input_required":
            return reply
        if exchange.modern:
            return Reply(reply.kind, await vetted(exchange, reply.body))
        params = await next_round(exchange, params, reply.body, next(rounds))


def result(value: object) -> Reply:
    """A result of the gateway's own."""
    return Reply("result", rawjson.dumps(value))
