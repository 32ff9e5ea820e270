"""Each real framework, with its retries on, against a model that calls again after a lost reply."""

import asyncio
import contextlib
import importlib
import json
import subprocess
import sys

import pytest
from mcp import Client, types
from mcp.server.mcpserver import MCPServer

import counterfoil
from counterfoil.testing.scripted_model import ModelFailure, ScriptedModel, ToolUse
from tests.support.sdk import NO_TELEMETRY, eventually


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)


async def run_openai_agents(tools, url):
    """Its runner retries model calls. It retries only those tools that its own MCP client calls."""
    import agents
    from openai import AsyncOpenAI

    retry = agents.ModelRetrySettings(
        max_retries=3,
        backoff={"initial_delay": 0},
        policy=agents.retry_policies.http_status([500]),
    )
    async with AsyncOpenAI(base_url=url, api_key="none", max_retries=3) as client:
        agent = agents.Agent(
            "clerk",
            model=agents.OpenAIChatCompletionsModel("m", client),
            model_settings=agents.ModelSettings(retry=retry),
            tools=tools,
        )
        config = agents.RunConfig(tracing_disabled=True)
        result = await agents.Runner.run(agent, "Go.", run_config=config)
    return result.final_output


async def run_pydantic_ai(tools, url):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import RetryOnModelErrors
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none"))
    retry = RetryOnModelErrors(max_attempts=4, initial_delay=0.01)
    return (await Agent(model, tools=tools, retries=3, capabilities=[retry]).run("Go.")).output


async def run_agent_framework(tools, url):
    """It leaves retries to middleware, which can wrap one tool call or a whole run."""
    from agent_framework import Agent, agent_middleware, function_middleware
    from agent_framework.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(
        "m",
        base_url=url,
        api_key="none",
        function_invocation_configuration={"max_consecutive_errors_per_request": 3},
    )
    middleware = [agent_middleware(retrying()), function_middleware(retrying())]
    return (await Agent(client, tools=tools, middleware=middleware).run("Go.")).text


def retrying():
    async def retry(context, call_next):
        for _ in range(3):
            with contextlib.suppress(Exception):
                return await call_next()
        return await call_next()

    return retry


def langchain_agent(tools, url):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=url, api_key="none", max_retries=3)
    middleware = [ModelRetryMiddleware(initial_delay=0), ToolRetryMiddleware(max_retries=3)]
    return create_agent(model, tools, middleware=middleware)


async def run_langchain(tools, url):
    return (await langchain_agent(tools, url).ainvoke({"messages": "Go."}))["messages"][-1].content


RUNNERS = {
    "openai_agents": run_openai_agents,
    "pydantic_ai": run_pydantic_ai,
    "agent_framework": run_agent_framework,
    "langchain": run_langchain,
}


@pytest.fixture(params=RUNNERS)
def run_agent(request):
    adapter = importlib.import_module(f"counterfoil.sdk.adapters.{request.param}")

    async def run(tools, model, **options):
        adapted = adapter.as_tools(await tools.list(), **options)
        return await RUNNERS[request.param](adapted, model.url)

    return run


async def test_a_lost_reply_is_one_ticket_and_the_model_reads_unconfirmed(
    run_agent, shared_desk, proxy, ledger, title
):
    proxy.cut("create_plain_ticket")
    create = ToolUse("create_plain_ticket", {"title": title})
    with ScriptedModel(create, ModelFailure(500, "try again"), create, "Unsure.") as model:
        async with counterfoil.open({"mcpServers": {"desk": proxy.entry}}, ledger) as tools:
            assert await run_agent(tools, model) == "Unsure."
            [operation] = await tools.operations.list(tool="create_plain_ticket")

    assert len(shared_desk.tickets(title)) == len(shared_desk.arrivals(title)) == 1
    first, second = model.requests[-1].tool_results
    assert operation.outcome == "unconfirmed"
    for told in (first, second):
        assert "unconfirmed" in told.lower()
        assert operation.id in told


async def test_a_run_that_is_retried_from_its_start_makes_no_second_ticket(
    shared_desk, proxy, ledger, title
):
    from counterfoil.sdk.adapters.agent_framework import as_tools

    proxy.cut("create_plain_ticket")
    create = ToolUse("create_plain_ticket", {"title": title})
    with ScriptedModel(create, ModelFailure(400, "no"), create, "Unsure.") as model:
        async with counterfoil.open({"mcpServers": {"desk": proxy.entry}}, ledger) as tools:
            assert await run_agent_framework(as_tools(await tools.list()), model.url) == "Unsure."

    assert len(shared_desk.tickets(title)) == len(shared_desk.arrivals(title)) == 1
    [told] = model.requests[-1].tool_results
    assert told.startswith("Unconfirmed")
    assert "was held" in told


async def test_with_a_lookup_the_model_reads_that_the_ticket_exists(
    run_agent, shared_desk, proxy, ledger, title
):
    policy = shared_desk.policy
    policy["tools"]["create_ticket"]["effect"] = "write"
    config = {"mcpServers": {"desk": proxy.entry}, "counterfoil": {"servers": {"desk": policy}}}
    proxy.cut("create_ticket")
    create = ToolUse("create_ticket", {"title": title})
    with ScriptedModel(create, create, "Filed.") as model:
        async with counterfoil.open(config, ledger) as tools:
            assert await run_agent(tools, model) == "Filed."

    assert len(shared_desk.tickets(title)) == len(shared_desk.arrivals(title)) == 1
    for told in model.requests[-1].tool_results:
        assert told.lower().startswith("executed")
        assert title in told


async def test_schema_and_arguments_pass_through_unchanged(run_agent, ledger):
    def configure(config: dict, name: str, callbacks: list[int], note: str | None = "unset"):
        """Change a setting."""
        return [config, name, callbacks, note]

    arguments = {"config": {"a": None}, "name": "n", "callbacks": [2**63], "note": None}
    with ScriptedModel(ToolUse("configure", arguments), "Done.") as model:
        async with counterfoil.open(ledger=ledger, functions=[configure]) as tools:
            await run_agent(tools, model)

    offered = model.requests[0].body["tools"][0]["function"]
    assert offered["description"] == "Change a setting."
    assert offered["parameters"]["required"] == ["config", "name", "callbacks"]
    assert json.loads(model.requests[1].tool_results[0]) == list(arguments.values())


PICTURE = "iVBORw0KGgoAAAAN"


@contextlib.asynccontextmanager
async def camera(ledger):
    """Of its three images, one can be shown."""
    server = MCPServer("camera")

    @server.tool(structured_output=False)
    def shoot():
        blocks = [("image/png", PICTURE), ("image/png", "cut"), ("image/svg+xml", PICTURE)]
        return [types.ImageContent(mime_type=kind, data=data) for kind, data in blocks]

    async with Client(server) as client, counterfoil.open(ledger=ledger) as tools:
        await tools.add_session("camera", client)
        yield tools


@pytest.mark.parametrize("images", [True, False])
@pytest.mark.parametrize("run_agent", ["pydantic_ai", "langchain"], indirect=True)
async def test_an_image_reaches_the_model_unless_that_is_turned_off(run_agent, ledger, images):
    with ScriptedModel(ToolUse("shoot"), "Seen.") as model:
        async with camera(ledger) as tools:
            await run_agent(tools, model, images=images)
    assert "[image: image/png]" in model.requests[-1].tool_results[0]
    assert json.dumps(model.requests[-1].body).count(PICTURE) == images


async def test_an_image_reaches_the_frameworks_that_keep_it_from_chat_completions(ledger):
    import agents

    from counterfoil.sdk.adapters import agent_framework, openai_agents

    url = f"data:image/png;base64,{PICTURE}"
    async with camera(ledger) as tools:
        listing = await tools.list()
        _, image = await openai_agents.as_tools(listing)[0].on_invoke_tool(None, "{}")
        assert image == agents.ToolOutputImage(image_url=url)
        _, image = await agent_framework.as_tools(listing)[0].invoke(arguments={})
        assert image.uri == url


async def test_a_write_does_not_run_on_arguments_that_were_cut_off(run_agent, ledger):
    server, runs = MCPServer("desk"), []

    @server.tool()
    def close_tickets(owner: str = "everybody") -> None:
        runs.append(owner)

    with ScriptedModel(ToolUse("close_tickets", '{"owner": "a'), otherwise="Sorry.") as model:
        async with Client(server) as client, counterfoil.open(ledger=ledger) as tools:
            await tools.add_session("desk", client)
            await run_agent(tools, model)
    assert runs == []


async def test_half_a_character_in_a_result_does_not_end_the_run(run_agent, ledger):
    def read_note():
        return "cut \ud83d"

    with ScriptedModel(ToolUse("read_note"), "Read.") as model:
        async with counterfoil.open(ledger=ledger, functions=[read_note]) as tools:
            assert await run_agent(tools, model) == "Read."
    assert model.requests[-1].tool_results[0].startswith("cut ")


async def test_cancelling_the_agents_run_stops_its_tool(run_agent, ledger):
    signals = []

    async def work(context: counterfoil.ToolContext):
        signals.append(context.cancellation)
        await asyncio.Event().wait()

    with ScriptedModel(ToolUse("work", {})) as model:
        async with counterfoil.open(ledger=ledger, functions=[work]) as tools:
            run = asyncio.create_task(run_agent(tools, model))
            await eventually(lambda: signals)
            run.cancel()
            await eventually(lambda: signals[0].cancelled)
            await asyncio.wait([run])
            assert (await tools.operations.list())[0].outcome == "unconfirmed"


def test_blocking_tools_serve_a_sync_agent_and_one_on_another_loop(ledger):
    from counterfoil.sdk.adapters import langchain, pydantic_ai

    sent = []

    def send():
        sent.append(1)
        raise TimeoutError

    with (
        ScriptedModel(ToolUse("send", {}), "One.", ToolUse("send", {}), "Two.") as model,
        counterfoil.open_blocking(ledger=ledger, functions=[send]) as tools,
    ):
        langchain_agent(langchain.as_tools(tools.list()), model.url).invoke({"messages": "Go."})
        asyncio.run(run_pydantic_ai(pydantic_ai.as_tools(tools.list()), model.url))
    assert sent == [1]
    assert "unconfirmed" in model.requests[-1].tool_results[0].lower()


async def test_an_adapter_given_no_listing_says_what_to_write(ledger):
    from counterfoil.sdk.adapters.langchain import as_tools

    async with counterfoil.open(ledger=ledger) as tools:
        for mistake in (tools, tools.list(), [print]):
            with pytest.raises(counterfoil.UsageError, match=r"await tools\.list\(\)"):
                as_tools(mistake)


def test_a_missing_framework_names_the_extra_to_install():
    program = f"""
import importlib, sys
sys.modules.update(agents=None, pydantic_ai=None, agent_framework=None, langchain_core=None)
for adapter in {list(RUNNERS)}:
    try:
        importlib.import_module("counterfoil.sdk.adapters." + adapter)
    except ImportError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    for adapter, line in zip(RUNNERS, said, strict=True):
        assert f"pip install 'counterfoil[{adapter.replace('_', '-')}]'" in line
