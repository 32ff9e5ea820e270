"""Microsoft Agent Framework. Function middleware gives a keyed call a key, and resends."""

import asyncio
import uuid

from agent_framework import Agent, MCPStreamableHTTPTool, function_middleware
from agent_framework.openai import OpenAIChatCompletionClient
from host import DESK_URL, KEYED_TOOL, MODEL_URL, prompt, resending, serve, with_key

MODEL = OpenAIChatCompletionClient(model="scripted", base_url=MODEL_URL, api_key="none")


@function_middleware
async def keyed(context, call_next):
    if context.function.name != KEYED_TOOL:
        await call_next()
        return
    arguments = with_key(dict(context.arguments), str(uuid.uuid4()))

    # A cut connection ends the session behind `call_next`, so each attempt makes its own.
    async def attempt():
        async with MCPStreamableHTTPTool("desk", DESK_URL) as desk:
            return await desk.call_tool(KEYED_TOOL, **arguments)

    context.result = await resending(attempt)


async def run(tool, arguments):
    async with MCPStreamableHTTPTool("desk", DESK_URL) as desk:
        agent = Agent(client=MODEL, tools=desk, middleware=[keyed])
        return (await agent.run(prompt(tool, arguments))).text


asyncio.run(serve(run))
