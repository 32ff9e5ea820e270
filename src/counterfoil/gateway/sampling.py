"""The gate between a server and the caller's model. A prompt is never logged or quoted."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable

from counterfoil import rawjson
from counterfoil.gateway.codes import DECLINED
from counterfoil.gateway.directory import Upstream
from counterfoil.gateway.params import object_of, value_of
from counterfoil.sources.interface import Choice
from counterfoil.wire.messages import Json, RpcError

logger = logging.getLogger(__name__)

SAMPLE = "sampling/createMessage"

Approve = Callable[[str], Awaitable[Choice | None]]


class SamplingGate:
    """Applies, in this order: the server's mode, its rate, a person's approval, the token cap."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._asked_at: defaultdict[tuple[str, str], deque[float]] = defaultdict(deque)

    async def admit(
        self, upstream: Upstream | None, principal: str, params: Json, approve: Approve
    ) -> bytes:
        """The params to pass on. Raises `RpcError` if the request must not reach the model."""
        if upstream is None:
            raise RpcError(DECLINED, "A server that is not in the config may not use the model.")
        server, policy = upstream.name, upstream.policy.sampling
        if policy.mode == "deny":
            fix = f'set counterfoil.servers.{server}.sampling to "ask" or "allow"'
            raise _declined(server, f"sampling is off. To turn it on, {fix}")
        if not self._within_rate(server, principal, policy.max_per_minute):
            raise _declined(server, f"it is over its limit of {policy.max_per_minute} a minute")
        request = object_of(params, "params")
        wanted = value_of(request, "maxTokens")
        is_modest = type(wanted) is int and 0 < wanted <= policy.max_tokens
        tokens = wanted if is_modest else policy.max_tokens
        if policy.mode == "ask":
            choice = await approve(
                f"Let the server {server} use your model, for up to {tokens} tokens?"
            )
            if choice is None:
                raise _declined(server, "it needs approval, and this client cannot ask for it")
            if choice == "no":
                raise _declined(server, "the user said no")
        return rawjson.dumps({**request, "maxTokens": tokens})

    def _within_rate(self, server: str, principal: str, limit: int) -> bool:
        """Requests that the person then declines count too, so a server cannot pester them."""
        now, asked_at = self._clock(), self._asked_at[server, principal]
        while asked_at and asked_at[0] <= now - 60:
            asked_at.popleft()
        if len(asked_at) >= limit:
            return False
        asked_at.append(now)
        return True


def _declined(server: str, reason: str) -> RpcError:
    message = f"The server {server} may not use the model: {reason}."
    logger.info("%s", message)
    return RpcError(DECLINED, message)
