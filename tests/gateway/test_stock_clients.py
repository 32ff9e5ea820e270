"""Stock clients see the real reference servers through the gateway as they do directly."""

import asyncio
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import fastmcp
import mcp
import pytest
from fastmcp.client.transports import StdioTransport
from mcp import types

from tests.support import programs
from tests.support.gateway import MODERN, running_gateway, serve_command, text_of, write_config

ERA_FIELDS = ("_meta", "resultType", "ttlMs", "cacheScope")


def entry(command, **more):
    return {"command": command[0], "args": [str(word) for word in command[1:]], **more}


def parameters(config, ledger):
    return mcp.StdioServerParameters(**entry(serve_command(config, ledger)))


def plain(model):
    fields = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return {name: value for name, value in fields.items() if name not in ERA_FIELDS}


class Workplace:
    """The five servers, the files they work on, and a few calls to each."""

    def __init__(self, root):
        self.root = root
        note, repository = str(root / "note.txt"), {"repo_path": str(root)}
        self.servers = {
            "files": entry([*programs.node_command("mcp-server-filesystem"), root]),
            "memory": entry(
                programs.node_command("mcp-server-memory"),
                env={"MEMORY_FILE_PATH": str(root / "memory.jsonl")},
            ),
            "everything": entry(programs.node_command("mcp-server-everything")),
            "git": entry([sys.executable, "-m", "mcp_server_git"]),
            "time": entry([sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]),
        }
        ann = {"name": "Ann", "entityType": "person", "observations": ["likes 🍵"]}
        self.calls = {
            "files": [
                ("write_file", {"path": note, "content": "naïve\n"}),
                ("read_text_file", {"path": note}),
                ("read_text_file", {"path": str(root / "absent")}),
            ],
            "memory": [("create_entities", {"entities": [ann]}), ("read_graph", {})],
            "everything": [
                ("get-tiny-image", {}),
                ("get-structured-content", {"location": "Chicago"}),
                ("get-annotated-message", {"messageType": "error"}),
                ("get-sum", {"a": "one"}),
            ],
            "git": [
                ("git_add", repository | {"files": ["note.txt"]}),
                ("git_diff_staged", repository),
            ],
            "time": [("get_current_time", {"timezone": "Nowhere/Land"})],
        }

    def reset(self):
        shutil.rmtree(self.root, ignore_errors=True)
        subprocess.run(["git", "init", "--quiet", self.root], check=True)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    return Workplace(tmp_path_factory.mktemp("stock") / "work")


@pytest.fixture(scope="module")
def direct(workplace):
    """Tools and results with no gateway, under the names that the gateway gives them."""

    async def visit():
        tools, results = {}, []
        for server, command in workplace.servers.items():
            async with mcp.Client(mcp.StdioServerParameters(**command), mode="legacy") as client:
                for tool in (await client.list_tools()).tools:
                    name = f"{server}__{tool.name}"
                    tools[name] = plain(tool) | {"name": name}
                for tool, arguments in workplace.calls[server]:
                    results.append(plain(await client.call_tool(tool, arguments)))
        return tools, results

    workplace.reset()
    return asyncio.run(visit())


@asynccontextmanager
async def connect(kind, config, ledger):
    """A function that lists the tools, and one that calls one."""
    if kind == "fastmcp":
        command = entry(serve_command(config, ledger))
        async with fastmcp.Client(StdioTransport(**command, keep_alive=False)) as client:
            yield client.list_tools_mcp, client.call_tool_mcp
    else:
        async with mcp.Client(parameters(config, ledger), mode=kind, cache=None) as client:
            assert (client.protocol_version == MODERN) == (kind == "auto")
            yield client.list_tools, client.call_tool


@pytest.mark.parametrize("kind", ["legacy", "auto", "fastmcp"])
async def test_tools_and_results_equal_those_of_a_direct_connection(
    kind, workplace, direct, tmp_path
):
    workplace.reset()
    config = write_config(tmp_path / "mcp.json", workplace.servers)
    async with connect(kind, config, tmp_path / "ledger.db") as (list_tools, call_tool):
        results = [
            await call_tool(f"{server}__{tool}", arguments)
            for server, calls in workplace.calls.items()
            for tool, arguments in calls
        ]
        tools = {tool.name: plain(tool) for tool in (await list_tools()).tools}

    direct_tools, direct_results = direct
    assert (workplace.root / "note.txt").read_text(encoding="utf-8") == "naïve\n"
    assert [plain(result) for result in results] == direct_results
    for result in results:
        outcome = result.meta["counterfoil/operation"]["outcome"]
        assert outcome == ("failed" if result.is_error else "executed")
    assert tools.pop("counterfoil_status")
    assert tools == direct_tools


@pytest.mark.parametrize("over_http", [False, True], ids=["stdio", "http"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_rest_of_the_protocol_reaches_server_everything(mode, over_http, tmp_path):
    servers = {"all": entry(programs.node_command("mcp-server-everything"))}
    config = write_config(tmp_path / "mcp.json", servers, servers={"all": {"sampling": "allow"}})
    progress = []

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ann"})

    async def sample(context, params):
        said = types.TextContent(type="text", text=f"up to {params.max_tokens}")
        return types.CreateMessageResult(role="assistant", content=said, model="test")

    async def on_progress(done, total, message):
        progress.append(done)

    async def use(server):
        callbacks = {"elicitation_callback": elicit, "sampling_callback": sample}
        async with mcp.Client(server, mode=mode, **callbacks) as client:
            resource = (await client.list_resources()).resources[0]
            prompt = types.PromptReference(type="ref/prompt", name="completable-prompt")
            steps = {"duration": 0.2, "steps": 2}
            await client.call_tool("trigger-long-running-operation", steps, None, on_progress)
            return [
                client.instructions,
                (await client.read_resource(resource.uri)).contents[0].uri == resource.uri,
                await client.get_prompt("args-prompt", {"city": "Oslo"}),
                await client.complete(prompt, {"name": "department", "value": "Eng"}),
                await client.call_tool("trigger-elicitation-request"),
                await client.call_tool(
                    "trigger-sampling-request", {"prompt": "Hi", "maxTokens": 10**6}
                ),
            ]

    if over_http:
        async with running_gateway(config, tmp_path / "ledger.db", "--http", ":0") as gateway:
            seen = await use(await gateway.url())
    else:
        seen = await use(parameters(config, tmp_path / "ledger.db"))

    for expected, got in zip(
        ["Everything", "True", "Oslo", "Engineering", "Ann", "up to 4096"], seen, strict=True
    ):
        assert expected in str(got)
    assert 1 in progress


async def test_server_filesystem_gets_the_callers_roots(tmp_path):
    servers = {"files": entry(programs.node_command("mcp-server-filesystem"))}
    config = write_config(tmp_path / "mcp.json", servers)

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=tmp_path.as_uri())])

    server = parameters(config, tmp_path / "ledger.db")
    async with mcp.Client(server, mode="legacy", list_roots_callback=roots) as client:
        async with asyncio.timeout(60):
            while str(tmp_path) not in str(await client.call_tool("list_allowed_directories")):
                await asyncio.sleep(0.05)
        await client.call_tool("create_directory", {"path": str(tmp_path / "made")})

    assert (tmp_path / "made").is_dir()


async def test_a_task_of_server_everything_is_started_listed_and_collected(bench):
    bench.entries["all"] = entry(programs.node_command("mcp-server-everything"))
    gateway = await bench.serve(capabilities={"tasks": {}})

    started = await gateway.call("simulate-research-query", {"topic": "owls"}, task={})
    task = {"taskId": started["result"]["task"]["taskId"]}
    listed = await gateway.request("tasks/list")
    collected = await gateway.request("tasks/result", task)

    assert "tasks" in gateway.greeting["capabilities"]
    assert [each["taskId"] for each in listed["result"]["tasks"]] == [task["taskId"]]
    assert "owls" in text_of(collected)
    assert await gateway.incoming("notifications/tasks/status")
    assert await bench.recorded("replied")
