"""The OpenAI Agents SDK. A keyed call gets a key, and is sent again on a new connection."""

import asyncio
import uuid

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from host import DESK_URL, KEYED_TOOL, MODEL_URL, prompt, resending, serve, with_key
from openai import AsyncOpenAI

set_tracing_disabled(True)
MODEL = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=MODEL_URL, api_key="none"))
OPTIONS = {"params": {"url": DESK_URL}, "client_session_timeout_seconds": 60}


class Desk(MCPServerStreamableHttp):
    """`max_retry_attempts` is not enough: a cut connection ends the run that owns the session."""

    async def call_tool(self, tool_name, arguments, meta=None):
        if tool_name != KEYED_TOOL:
            return await super().call_tool(tool_name, arguments, meta)
        keyed = with_key(arguments, str(uuid.uuid4()))

        async def attempt():
            async with MCPServerStreamableHttp(**OPTIONS) as desk:
                return await desk.call_tool(tool_name, keyed, meta)

        return await resending(attempt)


async def run(tool, arguments):
    async with Desk(**OPTIONS) as desk:
        agent = Agent(name="clerk", model=MODEL, mcp_servers=[desk])
        return (await Runner.run(agent, prompt(tool, arguments))).final_output


asyncio.run(serve(run))
