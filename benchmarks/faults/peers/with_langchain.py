"""LangChain with a durable checkpointer. Middleware makes the tool call's id the key, and resends.

A request equal to one that was interrupted resumes that thread, so its tool call keeps its id.
"""

import asyncio

from host import (
    ATTEMPTS,
    DESK_URL,
    KEYED_TOOL,
    MODEL_URL,
    RETRY_DELAY_S,
    STATE,
    prompt,
    serve,
    with_key,
)
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.mcp import MCPAdapter
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

MODEL = ChatOpenAI(model="scripted", base_url=MODEL_URL, api_key="none")


@wrap_tool_call
async def keyed(request, handler):
    """`ToolRetryMiddleware` retries exceptions, and a lost MCP call comes back as a message."""
    call = request.tool_call
    if call["name"] != KEYED_TOOL:
        return await handler(request)
    request = request.override(tool_call={**call, "args": with_key(call["args"], call["id"])})
    for _ in range(ATTEMPTS - 1):
        if (message := await handler(request)).status != "error":
            return message
        await asyncio.sleep(RETRY_DELAY_S)
    return await handler(request)


async def run(tool, arguments):
    asked = prompt(tool, arguments)
    async with AsyncSqliteSaver.from_conn_string(str(STATE / "threads.db")) as saver:
        tools = await MCPAdapter(DESK_URL).list_tools()
        agent = create_agent(MODEL, tools, middleware=[keyed], checkpointer=saver)
        thread = {"configurable": {"thread_id": asked}}
        interrupted = (await agent.aget_state(thread)).next
        given = None if interrupted else {"messages": [("user", asked)]}
        return (await agent.ainvoke(given, thread, durability="sync"))["messages"][-1].text


asyncio.run(serve(run))
