"""A chat service that refunds once, whichever of its workers dies.

Start any number of workers on one database:

    DATABASE_URL=postgresql://... OPENAI_API_KEY=... MODEL=... uvicorn web_refunds:app --port 8001
    curl localhost:8001/chats/1 -H 'X-User: ann' -H 'Idempotency-Key: a1' -d 'Refund order 17.'

A client that gets no answer, or status 503, sends the same request again, to any worker.
"""

import asyncio
import os
import weakref
from contextlib import asynccontextmanager

import psycopg
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import counterfoil
from counterfoil.destination import Keys

DATABASE_URL = os.environ["DATABASE_URL"]
keys = Keys("refund")
chat_locks = weakref.WeakValueDictionary()


def fence(key: str) -> bool:
    with psycopg.connect(DATABASE_URL) as db:
        return keys.fence(db, key)["found"]


@counterfoil.tool(fence=fence)
def refund(order: int, context: counterfoil.ToolContext) -> str:
    """Refund one of the user's orders."""

    def write():
        db.execute("INSERT INTO refunds VALUES (%s, %s)", (context.principal, order))
        return f"Refunded order {order}."

    with psycopg.connect(DATABASE_URL) as db:
        return keys.once(db, context.key, order, write)


async def open_chat(runtime, user, chat):
    model = counterfoil.Model(os.environ["MODEL"])
    options = counterfoil.SessionOptions(model=model, tools=[refund], principal=user)
    session_id = f"{user}/{chat}"
    try:
        return await runtime.resume_session(session_id, options, continue_pending_work=True)
    except counterfoil.SessionNotFoundError:
        return await runtime.create_session(options, session_id=session_id)


async def post_message(request):
    user = request.headers["X-User"]  # Take it from your own sign-in.
    chat, key = request.path_params["chat"], request.headers["Idempotency-Key"]
    text = (await request.body()).decode()
    try:
        async with chat_locks.setdefault((user, chat), asyncio.Lock()):
            session = await open_chat(request.state.runtime, user, chat)
            try:
                return PlainTextResponse(await session.send_and_wait(text, key=key))
            finally:
                await session.disconnect(keep_pending_work=True)
    except counterfoil.SessionInUseError:
        return PlainTextResponse("Another worker has this chat.", 503, {"Retry-After": "5"})
    except counterfoil.TurnError:
        return PlainTextResponse("The assistant failed. Send a new message.", 502)


@asynccontextmanager
async def lifespan(app):
    with psycopg.connect(DATABASE_URL) as db:
        db.execute("SELECT pg_advisory_xact_lock(1)")  # Workers may start together.
        db.execute("CREATE TABLE IF NOT EXISTS refunds (customer text, order_id integer)")
        keys.create_table(db)
    async with counterfoil.Runtime.in_process(ledger=DATABASE_URL) as runtime:
        yield {"runtime": runtime}


app = Starlette(routes=[Route("/chats/{chat}", post_message, methods=["POST"])], lifespan=lifespan)
