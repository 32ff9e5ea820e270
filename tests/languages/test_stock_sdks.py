"""The programs in examples/copilot, each on its language's released SDK.

Python and Node always run. COUNTERFOIL_LANGUAGES=go,rust,java adds the ones that need a build.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import asynccontextmanager
from functools import cache

import pytest

from counterfoil import Runtime
from counterfoil.testing import ScriptedModel, ToolUse
from tests.support import programs
from tests.support.oauth import ProtectedDesk, decide, use_private_store, write_catalog

EXAMPLES = programs.ROOT / "examples" / "copilot"
BUILT = programs.TOOLS / "copilot"
CHOSEN = {"python", "node", *os.environ.get("COUNTERFOIL_LANGUAGES", "").split(",")}

pytestmark = pytest.mark.timeout(1200)  # A cold Rust build takes minutes.


@cache
def build(language, *command):
    programs.require(shutil.which(command[0]), f"{command[0]} on PATH")
    subprocess.run(command, cwd=EXAMPLES / language, check=True)


def python(name, directory):
    return [sys.executable, EXAMPLES / "python" / f"{name}.py"]


def node(name, directory):
    installed = json.loads(
        (programs.node_package("@github/copilot-sdk") / "package.json").read_text()
    )
    pinned = json.loads((EXAMPLES / "node" / "package.json").read_text())["dependencies"]
    assert pinned == {installed["name"]: installed["version"]}
    (directory / "node_modules").symlink_to(programs.NODE_MODULES)
    return [programs.node(), shutil.copy(EXAMPLES / "node" / f"{name}.mjs", directory)]


def go(name, directory):
    program = BUILT / "go" / name
    build(
        "go",
        "go",
        "build",
        "-buildvcs=false",
        "-o",
        program,
        "." if name == "main" else f"./{name}",
    )
    return [program]


def rust(name, directory):
    build("rust", "cargo", "build", "--target-dir", BUILT / "rust")
    return [BUILT / "rust" / "debug" / ("example" if name == "main" else name)]


def java(name, directory):
    output = BUILT / "java"
    build(
        "java", "mvn", "-B", "-q", f"-Doutput={output}", "compile", "dependency:copy-dependencies"
    )
    path = os.pathsep.join([str(output / "classes"), str(output / "dependency" / "*")])
    return ["java", "-cp", path, name.title()]


@asynccontextmanager
async def running(language, name, directory, model, **variables):
    if language.__name__ not in CHOSEN:
        pytest.skip(f"needs a build: set COUNTERFOIL_LANGUAGES={language.__name__}")
    runtime = shutil.which("counterfoil-runtime", path=sysconfig.get_path("scripts"))
    environment = os.environ | variables
    environment |= {
        "COPILOT_CLI_PATH": programs.require(runtime, "counterfoil-runtime to be installed"),
        "COUNTERFOIL_LEDGER": str(directory / "ledger.db"),
        "MODEL": "scripted",
        "OPENAI_BASE_URL": model.url,
        "OPENAI_API_KEY": "model-key",
    }
    process = await asyncio.create_subprocess_exec(
        *language(name, directory), cwd=directory, env=environment, stdout=subprocess.PIPE
    )
    try:
        async with asyncio.timeout(120):
            yield process.stdout
            assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    assert model.refusals == []


@pytest.mark.parametrize("language", [python, node, go, rust, java])
async def test_a_call_is_made_one_is_aborted_and_one_outlives_a_kill(language, tmp_path):
    continues = language is not java  # Its release has no such option.
    ticket = ToolUse("create_ticket", {"title": "Out of toner"})
    toner, paper = (ToolUse("order_part", {"part": part}) for part in ("toner", "paper"))
    script = ticket, "Filed.", toner, toner, "Nobody knows yet.", paper
    with ScriptedModel(*script, lambda request: request.tool_results[-1]) as model:
        async with running(language, "main", tmp_path, model) as output:
            assert (await output.read()).decode().splitlines() == [
                "assistant: Filed.",
                "order_part: cancelled",
                "assistant: Nobody knows yet.",
                *["assistant: Ordered."] * continues,
            ]

    # The model asked for the toner again after the resume, and it was not ordered twice.
    effects = ["ticket: Out of toner", "order: toner", *["order: paper"] * continues]
    assert (tmp_path / "desk.txt").read_text().splitlines() == effects
    async with Runtime.in_process(ledger=tmp_path / "ledger.db") as runtime:
        *continued, ordered, filed = await runtime.operations.list()
    assert [each.outcome for each in continued] == ["executed"] * continues
    assert (filed.tool, filed.outcome) == ("create_ticket", "executed")
    assert (ordered.tool, ordered.outcome, ordered.attempts) == ("order_part", "unconfirmed", 1)
    first, aborted, repeated = model.requests[-1].tool_results[:3]
    assert first == "Ticket filed."
    assert all(ordered.id in text and "unconfirmed" in text.lower() for text in (aborted, repeated))


@pytest.mark.parametrize("language", [node, go, rust])
async def test_headers_are_refreshed_and_a_connector_is_connected(language, tmp_path, monkeypatch):
    use_private_store(monkeypatch, tmp_path)
    desk, helpdesk = ProtectedDesk(), ProtectedDesk()
    token, loop = tmp_path / "token.txt", asyncio.get_running_loop()

    async def issue(value):
        await desk.control("set", keys={value: "host"})
        token.write_text(value)

    def after_the_token_has_changed(request):
        asyncio.run_coroutine_threadsafe(issue("canary-second"), loop).result()
        return [ToolUse(f"{name}__create_ticket", {"title": name}) for name in ("desk", "helpdesk")]

    await issue("canary-first")
    catalog = write_catalog(tmp_path / "catalog.json", helpdesk=helpdesk)
    variables = {"DESK_URL": desk.url, "COUNTERFOIL_CONNECTOR_CATALOG": str(catalog)}
    said = []
    with ScriptedModel(after_the_token_has_changed, "Filed both.") as model:
        async with running(language, "credentials", tmp_path, model, **variables) as output:
            async for line in output:
                if line.startswith(b"consent: "):
                    await decide(line.split()[1].decode(), "ann")
                else:
                    said.append(line.decode().strip())

    assert said == ["headers: startup", "headers: auth-failed", "assistant: Filed both."]
    assert await desk.read("calls") == [401, "taken"]
    assert await desk.read("tickets") == [{"title": "desk", "user": "host"}]
    assert await helpdesk.read("tickets") == [{"title": "helpdesk", "user": "ann"}]
    token.unlink()
    for each in (desk, helpdesk):
        await each.assert_no_secret_in(tmp_path, [request.body for request in model.requests])
