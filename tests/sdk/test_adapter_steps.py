"""Each real framework makes one step twice, as it does when a saved run is resumed."""

import time

import pytest

import counterfoil
from counterfoil.ledger.pruning import STEP_NOTES, note_pruning
from counterfoil.testing import ScriptedModel, ToolUse
from tests.support.sdk import NO_TELEMETRY

REFUND = ToolUse("refund", {"order": 17}, id="call_0")
FIRST = {"refund": 1, "order": 17}


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)


class Till:
    def __init__(self):
        self.refunds, self.times_out = [], False

    def refund(self, order: int) -> dict:
        self.refunds.append(order)
        if self.times_out:
            raise TimeoutError
        return {"refund": len(self.refunds), "order": order}


@pytest.fixture
def till():
    return Till()


@pytest.fixture
async def tools(till, ledger):
    async with counterfoil.open(ledger=ledger, functions=[till.refund]) as tools:
        yield tools


async def refund_tool(tools):
    return [tool for tool in await tools.list() if tool.name == "refund"]


async def twice_in_openai_agents(listing, url):
    """The run pauses for approval and is saved. Two workers then resume it."""
    import agents
    from openai import AsyncOpenAI

    from counterfoil.sdk.adapters.openai_agents import as_tools

    (tool,) = as_tools(listing)
    tool.needs_approval, config, found = True, agents.RunConfig(tracing_disabled=True), []
    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        model = agents.OpenAIChatCompletionsModel("m", client)
        agent = agents.Agent("clerk", model=model, tools=[tool])
        saved = (await agents.Runner.run(agent, "Go.", run_config=config)).to_state().to_string()
        for _ in range(2):
            state = await agents.RunState.from_string(agent, saved)
            state.approve(state.get_interruptions()[0])
            result = await agents.Runner.run(agent, state, run_config=config)
            result.to_state().to_string()
            (item,) = [item for item in result.new_items if item.type == "tool_call_output_item"]
            found.append(item.custom_data["structured_content"])
    return found


async def twice_in_pydantic_ai(listing, url):
    """The history is saved as it stood after the model's answer, and run on from there."""
    from pydantic_ai import Agent, ModelMessagesTypeAdapter
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from counterfoil.sdk.adapters.pydantic_ai import as_tools

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, tools=as_tools(listing))
    first = await agent.run("Go.")
    saved = ModelMessagesTypeAdapter.dump_json(first.all_messages()[:2])
    second = await agent.run(message_history=ModelMessagesTypeAdapter.validate_json(saved))
    return [result.all_messages()[2].parts[0].content for result in (first, second)]


async def twice_in_agent_framework(listing, url):
    """Middleware makes the call again."""
    from agent_framework import Agent, function_middleware
    from agent_framework.openai import OpenAIChatCompletionClient

    from counterfoil.sdk.adapters.agent_framework import as_tools

    found = []

    @function_middleware
    async def again(context, call_next):
        for _ in range(2):
            await call_next()
            found.append(context.result[0].additional_properties["structured_content"])

    client = OpenAIChatCompletionClient("m", base_url=url, api_key="none")
    await Agent(client, tools=as_tools(listing), middleware=[again]).run("Go.")
    return found


def interrupted_graph(listing):
    from langchain_core.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import interrupt

    from counterfoil.sdk.adapters.langchain import as_tools

    @tool
    def confirm() -> str:
        """Ask a person."""
        return interrupt("Sure?")

    graph = StateGraph(MessagesState).add_node("tools", ToolNode([*as_tools(listing), confirm]))
    return graph.add_edge(START, "tools").compile(checkpointer=InMemorySaver())


def pause_and_resume(graph, thread, order):
    from langchain_core.messages import AIMessage
    from langgraph.types import Command

    calls = [
        {"name": "refund", "args": {"order": order}, "id": "call_0"},
        {"name": "confirm", "args": {}, "id": "call_1"},
    ]
    config = {"configurable": {"thread_id": thread}}
    assert graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, config)["__interrupt__"]
    return graph.invoke(Command(resume="Yes"), config)["messages"][-2].artifact


def test_a_resumed_langgraph_node_gets_its_first_answer_and_other_calls_run(till, ledger):
    with counterfoil.open_blocking(ledger=ledger, functions=[till.refund]) as tools:
        graph = interrupted_graph(tools.list())
        assert pause_and_resume(graph, "one", 17) == FIRST
        assert pause_and_resume(graph, "two", 18) == {"refund": 2, "order": 18}
        assert pause_and_resume(graph, "one", 17) == {"refund": 3, "order": 17}
    assert till.refunds == [17, 18, 17]


async def twice_in_langchain(listing, url):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_openai import ChatOpenAI

    from counterfoil.sdk.adapters.langchain import as_tools

    found = []

    @wrap_tool_call
    async def again(request, call):
        found.extend([(await call(request)).artifact, (last := await call(request)).artifact])
        return last

    model = ChatOpenAI(model="m", base_url=url, api_key="none")
    await create_agent(model, as_tools(listing), middleware=[again]).ainvoke({"messages": "Go."})
    return found


@pytest.mark.parametrize(
    "twice",
    [twice_in_openai_agents, twice_in_pydantic_ai, twice_in_agent_framework, twice_in_langchain],
)
async def test_a_step_runs_once_and_its_id_in_another_run_is_another_call(tools, till, twice):
    listing = await refund_tool(tools)
    with ScriptedModel(otherwise=lambda asked: "Done." if asked.tool_results else REFUND) as model:
        assert await twice(listing, model.url) == [FIRST, FIRST]
        assert await twice(listing, model.url) == [{"refund": 2, "order": 17}] * 2
    assert till.refunds == [17, 17]
    assert '"refund":2' in model.requests[-1].tool_results[0].replace(" ", "")


async def test_a_step_is_no_key_and_a_doubtful_one_runs_again_only_when_a_person_says(tools, till):
    (tool,) = await refund_tool(tools)
    till.times_out = True
    said = [(await tool.call_for_model({"order": 17}, step=step)).text for step in "aab"]
    assert [text.startswith("Unconfirmed") for text in said] == [True] * 3
    assert ("was held" in said[2], till.refunds) == (True, [17])
    till.times_out = False
    (operation,) = await tools.operations.list()
    await tools.operations.resolve(operation.id, "not_executed", why="The bank has no record.")
    for _ in range(2):
        assert (await tool.call_for_model({"order": 17}, step="a")).data["refund"] == 2


async def test_a_step_is_one_users_and_is_forgotten_with_its_operation(tools, till):
    for user in ("ann", "bob", "ann"):
        (tool,) = await refund_tool(tools.for_user(user))
        await tool.call_for_model({"order": 17}, step="a")
    assert till.refunds == [17, 17]
    ledger = tools._assembly.engine.ledger
    for age_s, kept in [(3600, 2), (-1, 0)]:
        await note_pruning(ledger, time.time() - age_s)
        assert sum(name.startswith(STEP_NOTES) for name in await ledger.notes()) == kept
