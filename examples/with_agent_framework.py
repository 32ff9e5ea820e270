"""Safe tools in Microsoft Agent Framework. The model calls again after a lost reply: one ticket."""

import asyncio

from agent_framework import Agent
from agent_framework.observability import disable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient

import counterfoil
from counterfoil.sdk.adapters.agent_framework import as_tools
from counterfoil.testing import ScriptedModel, ToolUse

tickets: list[str] = []


def create_ticket(title: str) -> int:
    """Create a ticket."""
    tickets.append(title)
    raise TimeoutError  # the desk took it, and never answered


async def main(url: str) -> None:
    disable_instrumentation()
    client = OpenAIChatCompletionClient("scripted", base_url=url, api_key="none")
    async with counterfoil.open(ledger="calls.db", functions=[create_ticket]) as tools:
        agent = Agent(client, tools=as_tools(await tools.list()))
        print((await agent.run("Report the printer.")).text)
    print("tickets:", len(tickets))


# Stands in for your provider. It makes the call twice, then says what it was told.
call = ToolUse("create_ticket", {"title": "Printer on fire"})
with ScriptedModel(call, call, lambda request: request.tool_results[-1]) as scripted:
    asyncio.run(main(scripted.url))
