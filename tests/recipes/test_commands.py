"""`counterfoil recipe` and what `check` shows, along the path of the how-to."""

import asyncio
import json
import subprocess
import sys

import pytest

import counterfoil
from counterfoil.recipes import shelf
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.drafting import draft
from counterfoil.recipes.recipe import Recipe
from counterfoil.recipes.search import Search


async def run(*arguments, code=0, cwd=None):
    command = [sys.executable, "-m", "counterfoil", *map(str, arguments)]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=cwd, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


async def test_a_new_server_goes_from_nothing_to_a_tested_recipe(tracker, tmp_path):
    config, file = tmp_path / "mcp.json", tmp_path / "mine.toml"
    config.write_text(json.dumps(tracker.config(recipe=False)))
    async with counterfoil.open(config, tracker.ledger) as tools:
        for title in ("Short", "long " * 20):
            await tools.call("create_issue", {"title": title})
        await tools.call("set_note", {"name": "n", "text": "t"})
        await tools.call("publish", {"text": "t"})
    testing = ("recipe", "test", "--config", config, "--ledger", tracker.ledger)
    assert "recipe draft" in await run(*testing, code=1)

    drafted = await run("recipe", "draft", "--config", config, "tracker")
    file.write_text(drafted)
    config.write_text(json.dumps(tracker.config(recipe="mine.toml")))
    report = await run(*testing, code=1, cwd=tmp_path)  # not the client's directory
    assert "tracker: 2 found, 1 missed, 1 skipped" in report
    assert "'list_issues' does not show it" in report

    file.write_text(drafted.replace("arguments.title,", "cut(arguments.title, `40`),"))
    results = json.loads(await run(*testing, "--json"))["tracker"]
    assert sorted(each["result"] for each in results) == ["found"] * 3 + ["skipped"]
    assert set(tracker.called()[4:]) == {"list_issues", "get_note"}

    tracker.fault("create_issue", "exit")
    async with counterfoil.open(config, tracker.ledger) as tools:
        with pytest.raises(counterfoil.ExecutedWithoutReplyError, match="issue 3"):
            await tools.call("create_issue", {"title": "Short"})


async def test_a_test_never_tries_a_fence(tracker, tmp_path):
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps(tracker.config(fence=True)))
    async with counterfoil.open(config, tracker.ledger) as tools:
        await tools.call("run_sql", {"sql": "INSERT 1"})
    assert "1 skipped" in await run(
        "recipe", "test", "--config", config, "--ledger", tracker.ledger
    )
    assert tracker.called() == ["run_sql"]


async def test_ops_lookup_uses_the_recipe(tracker, tmp_path):
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps(tracker.config()))
    tracker.lose_request()
    async with counterfoil.open(config, tracker.ledger) as tools:
        with pytest.raises(counterfoil.UnconfirmedError) as raised:
            await tools.call("create_issue", {"title": "Late"})
    tracker.add("Late")
    looking = ("ops", "lookup", raised.value.operation.id, "--ledger", tracker.ledger, "--json")
    assert json.loads(await run(*looking))["outcome"] == "executed"


async def test_check_says_how_each_tool_would_be_settled(tracker, tmp_path):
    config, written = tmp_path / "mcp.json", tracker.config()
    written["counterfoil"]["servers"]["tracker"]["tools"]["publish"] = {"stamp": True}
    config.write_text(json.dumps(written))
    report = json.loads(await run("check", "--config", config, "--json", code=1))
    (server,) = report["servers"]
    settled = {tool["name"]: tool["settled"] for tool in server["tools"]}
    assert server["recipe"] == "tracker"
    assert settled["create_issue"].startswith("by a read before and after, with list_issues;")
    assert settled["set_note"] == "by reading it back, with get_note"
    assert settled["publish"] == "by a person: A published message leaves nothing to read"
    assert settled["list_issues"] == ""
    errors = [each["message"] for each in report["findings"] if each["level"] == "error"]
    assert errors == ["stamp: its server's recipe has no stamp for it; remove this"]
    assert tracker.called() == []


async def test_list_and_show():
    assert [
        row["name"] for row in json.loads(await run("recipe", "list", "--json"))
    ] == shelf.names()
    assert await run("recipe", "show", "git") == shelf.shipped("git").text
    assert "did you mean 'git'" in await run("recipe", "show", "gti", code=1)


def tool(name, *arguments, **hints):
    schema = {"properties": {name: {} for name in arguments}, "required": list(arguments)}
    return {"name": name, "inputSchema": schema, "annotations": hints}


@pytest.mark.parametrize(
    ("write", "argument", "record", "told"),
    [
        ("create_pr", "title", {"id": 907, "number": 4, "title": "x"}, "pull request 4"),
        ("create_branch", "new_branch_name", {"name": "x"}, "branch x"),
    ],
)
def test_a_draft_finds_a_record_and_names_it_as_people_do(write, argument, record, told):
    lists = [tool("list_pull_requests"), tool("list_branches")]
    writes = [tool(write, argument), tool("add_comment_on_pr", "body")]
    recipe = Recipe("a", draft("a", [*writes, *lists]), "a")
    (rule,) = recipe.rules(write)
    search = Search(rule, rule.lookup, {argument: "x"})
    before, after = ([ServerReply({"structuredContent": {"result": r}})] for r in ([], [record]))
    assert search.judge(after, search.note(before)).told == told
    assert recipe.rules("add_comment_on_pr")[0].lookup is None


def test_a_draft_is_a_recipe_whatever_the_names_and_trusts_no_tool_that_may_write():
    tools = [
        tool('create."page"\n', "space id", "the-title"),
        tool("listPages", "space id"),
        tool("delete_page", "id"),
        tool("get_page", "id"),
        tool("get_or_create_user"),
        tool("get_token", readOnlyHint=False),
        tool("status", readOnlyHint=True),
        {"name": "odd", "inputSchema": 1},
    ]
    recipe = Recipe("a", draft('"a"', tools), "a").check()
    assert recipe.reads == ("listPages", "get_page", "status")
    looks = {name: recipe.rules(name)[0].lookup for name in recipe.tools}
    assert [look.tool for look in looks.values() if look] == ["listPages", "get_page"]
    assert recipe.misfits({each["name"]: each["inputSchema"] for each in tools}) == {}
