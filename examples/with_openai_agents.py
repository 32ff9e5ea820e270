"""Safe tools in the OpenAI Agents SDK. The model calls again after a lost reply: one ticket."""

import asyncio

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from openai import AsyncOpenAI

import counterfoil
from counterfoil.sdk.adapters.openai_agents import as_tools
from counterfoil.testing import ScriptedModel, ToolUse

tickets: list[str] = []


def create_ticket(title: str) -> int:
    """Create a ticket."""
    tickets.append(title)
    raise TimeoutError  # the desk took it, and never answered


async def main(url: str) -> None:
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=url, api_key="none"))
    async with counterfoil.open(ledger="calls.db", functions=[create_ticket]) as tools:
        agent = Agent("clerk", model=model, tools=as_tools(await tools.list()))
        print((await Runner.run(agent, "Report the printer.")).final_output)
    print("tickets:", len(tickets))


# Stands in for your provider. It makes the call twice, then says what it was told.
call = ToolUse("create_ticket", {"title": "Printer on fire"})
with ScriptedModel(call, call, lambda request: request.tool_results[-1]) as scripted:
    asyncio.run(main(scripted.url))
