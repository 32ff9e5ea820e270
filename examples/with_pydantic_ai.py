"""Safe tools in Pydantic AI. The model calls again after a lost reply: one ticket."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import counterfoil
from counterfoil.sdk.adapters.pydantic_ai import as_tools
from counterfoil.testing import ScriptedModel, ToolUse

tickets: list[str] = []


def create_ticket(title: str) -> int:
    """Create a ticket."""
    tickets.append(title)
    raise TimeoutError  # the desk took it, and never answered


async def main(url: str) -> None:
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="none"))
    async with counterfoil.open(ledger="calls.db", functions=[create_ticket]) as tools:
        agent = Agent(model, tools=as_tools(await tools.list()))
        print((await agent.run("Report the printer.")).output)
    print("tickets:", len(tickets))


# Stands in for your provider. It makes the call twice, then says what it was told.
call = ToolUse("create_ticket", {"title": "Printer on fire"})
with ScriptedModel(call, call, lambda request: request.tool_results[-1]) as scripted:
    asyncio.run(main(scripted.url))
