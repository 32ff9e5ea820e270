"""The hook around commands. `tests/clients` has the same with the real clients."""

import json
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from counterfoil.hooks.calls import arguments_of
from counterfoil.hooks.listed import candidates
from counterfoil.hooks.parsing import listed_commands
from tests.hooks.remote import Remote
from tests.support.upstream import eventually

CREATE = "gh pr create --title 'Fix the login page for old browsers'"
TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
def runs(client):
    """Counts the runs of a `gh` that waits while the file `hold` exists."""
    gh, file = client.project / "gh", client.project / "runs"
    gh.write_text('#!/bin/sh\necho >> runs\nwhile [ -e hold ]; do sleep 0.1; done\necho "$@"\n')
    gh.chmod(0o755)
    file.touch()
    yield lambda: len(file.read_text())
    (client.project / "hold").unlink(missing_ok=True)


async def test_after_a_timeout_the_repeat_is_held_until_a_person_releases_it(client, runs):
    assert client.before(CREATE) is None
    assert [(each.tool, each.outcome) for each in await client.operations()] == [
        ("gh pr create", "pending")
    ]
    client.start().communicate()
    assert "may or may not have taken effect" in client.after(143, "Command timed out")

    assert "was held" in client.before(CREATE)
    assert "none of this line ran" in client.before(f"npm publish && {CREATE}  2>&1")
    assert "a similar call" in client.before(CREATE.replace("Fix the", "Fixes"))
    (listed,) = json.loads(client.run("ops", "list", "--outcome", "unconfirmed", "--json").stdout)
    assert client.run("ops", "release", listed["id"]).returncode == 0

    assert client.shell(CREATE) is None
    assert runs() == 2
    assert await client.outcomes() == ["unconfirmed", "not_executed", "executed"]


async def test_where_the_client_does_not_say_whether_it_started_one_warning_is_given(client, runs):
    assert client.before(CREATE) is None

    assert "may or may not have taken effect" in client.before(CREATE)
    assert client.shell(CREATE) is None
    assert await client.outcomes() == ["unconfirmed", "executed"]


async def test_a_command_that_was_seen_to_run_and_never_reported_is_held(client, runs):
    (client.project / "hold").touch()
    assert client.before(CREATE) is None
    first, process = client.event, client.start()

    assert "still running" in client.before(CREATE)
    (client.project / "hold").unlink()
    process.communicate()
    assert "may or may not" in client.before(CREATE)
    assert "was held" in client.before(CREATE)

    client.after(0, "pull/7", first)
    assert await client.outcomes() == ["executed"]
    assert client.before(CREATE) is None


async def test_a_killed_keeper_leaves_a_hold(client):
    assert client.before(CREATE) is None
    (keeper,) = client.keepers()
    keeper.kill()
    await eventually(lambda: not client.keepers())

    assert "not recorded" in client.hook(client.event | {"tool_response": {}})["systemMessage"]
    assert "was held" in client.before(CREATE)


async def test_another_commands_exit_code_proves_nothing_and_holds_nothing(client, runs):
    assert client.shell(f"{CREATE} | tail; echo pull/504 Keep-Alive: timeout=5") is None
    assert client.shell(f"{CREATE} && false") is None

    assert runs() == 2
    stored = [(each.outcome, each.needs_attention) for each in await client.operations()]
    assert stored == [("unconfirmed", False)] * 2
    assert json.loads(client.run("ops", "list", "--attention", "--json").stdout) == []


async def test_a_pipe_whose_output_tells_of_a_timeout_is_warned_of_and_needs_a_person(client):
    assert client.before(line := "curl -d a=1 localhost:3000 | jq") is None
    client.after(0, "curl: (28) Operation timed out after 5000 milliseconds")

    assert "may or may not" in client.before(line)
    assert [each.needs_attention for each in await client.operations()] == [True]


@pytest.mark.parametrize(
    ("code", "output", "outcome"),
    [
        (28, "", "unconfirmed"),
        (7, "curl: (7) Failed to connect to localhost port 3000", "failed"),
        (0, "<html>\n<head><title>504 Gateway Time-out</title>", "unconfirmed"),
        (0, "HTTP/2 422\n\nNo title", "failed"),
        (0, "HTTP/1.1 401 Who\n\nHTTP/1.1 201 Created\nKeep-Alive: timeout=5", "executed"),
    ],
)
async def test_curls_timeout_leaves_doubt_and_its_refusal_does_not(client, code, output, outcome):
    assert client.before("curl -s -d a=1 localhost:3000") is None
    client.after(code, output)

    assert await client.outcomes() == [outcome]


async def test_a_retry_with_more_patience_is_the_same_command(client):
    assert client.before("curl -s -m 5 -d a=1 localhost:3000") is None
    client.after(28)

    assert "was held" in client.before("CI=1 curl -v -d a=1 localhost:3000 --max-time 60 | jq")


async def test_a_person_can_have_a_push_looked_up(client):
    remote = Remote(client.project.parent, client.project)
    assert client.before("git push") is None
    assert "Unconfirmed" in client.after(143)
    assert "was held" in client.before("cd .. && HUSKY=0 git -C project push origin main")

    remote.git("push", "--quiet")
    (operation,) = await client.operations()
    assert client.run("ops", "lookup", operation.id).returncode == 0
    assert await client.outcomes() == ["executed"]
    assert client.before("git commit -am More && git push") is None


@pytest.mark.parametrize(
    "line",
    [
        "curl -d a -su ann:SECRET x",
        "curl -d a -u SECRET: x",
        "curl -d a -b sid=SECRET x",
        "curl -d a -H 'Cookie: theme=dark; sid=SECRET' x",
        "curl -d a -H 'Authorization: token SECRET' x",
        "curl -d a -H 'X-Api-Key: SECRET' 'https://x.invalid/?access_token=SECRET2'",
        """curl --json '{"password": "SECRET"}' x""",
        "curl -d a https://hooks.chat.invalid/services/T01/B01/SECRET0123456789abcdefgh",
        "curl -d a https://chat.invalid/api/webhooks/1234/SECRET0123456789-abcdefgh",
        "curl -d a https://chat.invalid/bot1234:SECRET0123456789abcdefgh/sendMessage",
        "twine upload -u ann -p SECRET dist/a.whl",
        "kubectl create secret generic db --from-literal=dsn=SECRET --from-literal=a=SECRET2",
        "git push https://ann:SECRET@x.invalid/a.git",
    ],
)
async def test_a_secret_is_masked_wherever_a_command_takes_it(client, line):
    (command,) = listed_commands(line, str(client.project), candidates(line))
    ledger = SimpleNamespace(secret=AsyncMock(return_value=b"key"))

    stored = json.dumps(await arguments_of(command, ledger))

    assert ("***" in stored, "SECRET" in stored) == (True, False)


async def test_no_secret_reaches_the_ledger(client, runs):
    client.shell(f"GH_TOKEN=hunter2hunter2 gh api -f a={TOKEN} -u ann:sesame1 x <<< token=sesame2")

    (operation,) = await client.operations()
    stored = client.run("ops", "show", operation.id, "--json").stdout
    assert "gh api" in stored
    assert [each for each in ("hunter2", TOKEN, "sesame") if each in stored] == []


def test_an_unlisted_command_imports_little_and_records_nothing(client):
    event = {"tool_name": "Bash", "tool_input": {"command": "git status && curl -s localhost"}}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "counterfoil", "hook"],
        input=json.dumps(event),
        env=client.environment,
        text=True,
        capture_output=True,
    )

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "counterfoil.hooks.listed" in imported
    assert not imported & {"click", "asyncio", "json", "re", "typing", "pathlib", "lazy_loader"}
    assert (done.stdout, list(client.project.parent.iterdir())) == ("", [client.project])


def test_a_hook_that_fails_says_so_and_blocks_nothing(client):
    listed = {"tool_name": "Bash", "tool_input": {"command": CREATE}}
    client.ledger.write_text("This is no ledger, although it is long enough to pass for one." * 9)

    for event, options, cause in [
        ([], (), "not a JSON object"),
        ({}, (), "has no 'tool_name'"),
        (listed, ("--newer",), "its options are"),
        (listed, (), str(client.ledger)),
    ]:
        (said,) = client.hook(event, *options).items()
        assert said[0] == "systemMessage"
        assert "hook failed" in said[1]
        assert cause in said[1]
