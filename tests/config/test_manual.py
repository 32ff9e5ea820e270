"""The manual's examples load, its tables name every key, and the presets fit the real servers."""

import asyncio
import fnmatch
import json
import pickle
import re
import subprocess
import sys

import pytest

from counterfoil.app.assembly import assemble
from counterfoil.config import options, policies
from counterfoil.config.loading import load
from counterfoil.config.review import review
from counterfoil.engine import LOCAL, Call
from counterfoil.operations.policy import Policy
from counterfoil.recipes import shelf
from tests.support.programs import ROOT, node_command

POLICY = (ROOT / "docs/policy.md").read_text("utf-8")


def examples(text):
    return [json.loads(block) for block in re.findall(r"```json\n(.*?)```", text, re.DOTALL)]


@pytest.mark.parametrize("page", ["config.md", "policy.md"])
def test_every_example_loads(page):
    found = examples((ROOT / "docs" / page).read_text("utf-8"))
    assert found
    for config in (load([example]) for example in found):
        assert config.broken == {}
        assert pickle.loads(pickle.dumps(config)).servers.keys() == config.servers.keys()  # to nap


def test_every_key_is_in_the_reference():
    keys = [*Policy.__struct_fields__, *policies._READERS, *options._READERS]
    assert [key for key in keys if f"`{key}`" not in POLICY] == []


def entry(words, **env):
    return {"command": words[0], "args": words[1:], "env": env}


def arguments_for(tool, root):
    """Enough for each tool that a preset lets be resent to succeed."""
    values = {
        "path": str(root / ("a.txt" if re.search("read_|_info", tool.name) else "")),
        "paths": [str(root / "a.txt")],
        "pattern": "*",
        "repo_path": str(root),
        "target": "HEAD",
        "revision": "HEAD",
        "branch_type": "local",
        "query": "A",
        "names": ["A"],
        "entities": [{"name": "A", "entityType": "t", "observations": []}],
        "relations": [{"from": "A", "to": "A", "relationType": "r"}],
        "observations": [{"entityName": "A", "contents": ["c"]}],
        "time": "12:00",
    } | dict.fromkeys(("timezone", "source_timezone", "target_timezone"), "UTC")
    if tool.name == "create_directory":
        values["path"] = str(root / "new")
    required = json.loads(tool.definition)["inputSchema"].get("required", ())
    return json.dumps({name: values[name] for name in required}).encode()


def state_of(root):
    # git refreshes the timestamps in its index whenever it looks.
    paths = (path for path in root.rglob("*") if path.name != "index")
    return {path: path.is_file() and path.read_bytes() for path in paths}


async def test_the_presets_fit_and_what_they_let_be_resent_has_no_second_effect(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "a.txt").write_text("a")
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@t.invalid commit -qm t"):
        subprocess.run(["git", *command.split()], cwd=root, check=True)
    servers = {
        "filesystem": entry([*node_command("mcp-server-filesystem"), str(root)]),
        "memory": entry(node_command("mcp-server-memory"), MEMORY_FILE_PATH=str(root / "graph")),
        "git": entry([sys.executable, "-m", "mcp_server_git"]),
        "time": entry([sys.executable, "-m", "mcp_server_time"]),
        "playwright": entry(node_command("playwright-mcp")),
    }
    presets = {name: {"tools": shelf.shipped(name).preset.tools} for name in servers}
    config = load(
        [{"mcpServers": servers, "counterfoil": {"servers": presets}}], directory=tmp_path
    )
    assert list(config.layers) == list(servers)

    resendable = []
    async with assemble(config, tmp_path / "ledger.db") as assembly:
        listings = await asyncio.gather(*(each.source.discover(LOCAL) for each in assembly.servers))
        for server, tools in zip(assembly.servers, listings, strict=True):
            assert server.recipe(LOCAL).name == server.name
            assert all(fnmatch.filter(tools, glob) for glob in server.policy.tools)
            assert list(review(server, tools)) == []
            for tool in tools.values():
                if (effect := server.treatment(tool.name, LOCAL).effect) == "write":
                    continue
                call = Call(tool.name, arguments_for(tool, root))
                if effect == "idempotent":
                    await assembly.engine.call(server, call)
                before = state_of(root)
                answer = await assembly.engine.call(server, call)
                assert (answer.operation.outcome, answer.replayed) == ("executed", False), tool.name
                assert state_of(root) == before, tool.name
                resendable.append(tool.name)
    assert {"create_directory", "create_entities", "git_show", "convert_time"} <= set(resendable)
