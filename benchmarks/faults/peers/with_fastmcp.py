"""The FastMCP proxy. Middleware gives a keyed call a key, and `RetryMiddleware` resends it."""

import uuid

from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.error_handling import RetryMiddleware
from host import ATTEMPTS, DESK_URL, KEYED_TOOL, RETRY_DELAY_S, with_key


class Keyed(Middleware):
    retry = RetryMiddleware(ATTEMPTS - 1, RETRY_DELAY_S, retry_exceptions=(Exception,))

    async def on_call_tool(self, context, call_next):
        call = context.message
        if call.name != KEYED_TOOL:
            return await call_next(context)
        call.arguments = with_key(call.arguments, str(uuid.uuid4()))
        return await self.retry.on_request(context, call_next)


create_proxy(DESK_URL, middleware=[Keyed()]).run(show_banner=False)
