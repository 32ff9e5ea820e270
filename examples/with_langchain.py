"""Safe tools in LangChain. The model calls again after a lost reply: one ticket."""

import asyncio

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langsmith import configure

import counterfoil
from counterfoil.sdk.adapters.langchain import as_tools
from counterfoil.testing import ScriptedModel, ToolUse

tickets: list[str] = []


def create_ticket(title: str) -> int:
    """Create a ticket."""
    tickets.append(title)
    raise TimeoutError  # the desk took it, and never answered


async def main(url: str) -> None:
    configure(enabled=False)  # no traces are uploaded
    model = ChatOpenAI(model="scripted", base_url=url, api_key="none")
    async with counterfoil.open(ledger="calls.db", functions=[create_ticket]) as tools:
        agent = create_agent(model, as_tools(await tools.list()))
        state = await agent.ainvoke({"messages": "Report the printer."})
        print(state["messages"][-1].content)
    print("tickets:", len(tickets))


# Stands in for your provider. It makes the call twice, then says what it was told.
call = ToolUse("create_ticket", {"title": "Printer on fire"})
with ScriptedModel(call, call, lambda request: request.tool_results[-1]) as scripted:
    asyncio.run(main(scripted.url))
