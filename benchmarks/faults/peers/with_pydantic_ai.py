"""Pydantic AI. `process_tool_call` makes the tool call's id the key, and resends."""

import asyncio

from host import DESK_URL, KEYED_TOOL, MODEL_URL, prompt, resending, serve, with_key
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

MODEL = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=MODEL_URL, api_key="none"))


async def keyed(context, call_tool, name, arguments):
    if name != KEYED_TOOL:
        return await call_tool(name, arguments)
    # A cut connection ends the session behind `call_tool`, so each attempt makes its own.
    arguments = with_key(arguments, context.tool_call_id)
    return await resending(lambda: MCPToolset(DESK_URL).direct_call_tool(name, arguments))


async def run(tool, arguments):
    agent = Agent(MODEL, toolsets=[MCPToolset(DESK_URL, process_tool_call=keyed)])
    return (await agent.run(prompt(tool, arguments))).output


asyncio.run(serve(run))
