"""Has the release run the project, and keeps what it wrote in `data/`.

It was run once, as `python -m tests.released.record` with the release's `src` first in
`PYTHONPATH`. The clock is set three years back, so the tests meet a ledger that is long past every
default time limit.
"""

import asyncio
import contextlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import counterfoil
from counterfoil.testing import ScriptedModel, ToolUse
from tests.released import project as calls
from tests.released.project import DATA, RECORDED_IN, SESSION_ID, Project, make
from tests.support.gateway import operation_of
from tests.support.oauth import ProtectedDesk, decide
from tests.support.postgres import PostgresServer
from tests.support.programs import postgres_directory

SET_THE_CLOCK_BACK = "import time; now = time.time; time.time = lambda: now() - 3 * 365 * 86400"
LAUNCHER = (sys.executable, "-c", f"{SET_THE_CLOCK_BACK}; from counterfoil.cli import main; main()")

SERVERS = {
    "desk": {"command": "desk", "args": ["--v1"], "cwd": "/", "env": {"DESK_REGION": "eu"}},
    "billing": {"command": "desk", "cwd": "/"},
}
TOOLS = {
    "*": {"hold": "forever"},
    "comment": {"identity": ["title"]},
    "unlock": {"redact": ["pin"]},
    "refund": {"effect": "keyed", "key_argument": "operation_id"},
    "pay": {"approve": True},
    "find": {"effect": "read"},
}
POLICY = {
    "retention": "forever",
    "payload_retention": "forever",
    "servers": {
        "desk": {"tools": TOOLS},
        "billing": {"scope": "production", "tools": {"*": {"hold": "forever"}}},
    },
}


def wrap(project):
    project.config.write_text(json.dumps({"mcpServers": SERVERS}, indent=2) + "\n")
    shutil.copy(project.config, DATA / "unwrapped.json")
    # With the variable set, the entries would name this ledger for good.
    env = project.env | {"COUNTERFOIL_LEDGER": ""}
    subprocess.check_call(["counterfoil", "wrap", project.config, "--command=counterfoil"], env=env)
    policy = project.directory / "mcp.counterfoil.jsonc"
    written = json.loads(re.sub(r"(?m)^\s*//.*", "", policy.read_text()))
    written["counterfoil"] |= POLICY
    policy.write_text(json.dumps(written, indent=2) + "\n")
    for file in (project.config, policy):
        shutil.copy(file, DATA)


async def sign_in(project):
    desk = ProtectedDesk()
    config = project.directory / "signed-in.json"
    config.write_text(json.dumps({"mcpServers": {"wiki": {"url": desk.url}}}) + "\n")
    command = ["counterfoil", "connectors", "connect", "wiki", "--no-browser", "--config", config]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=project.env, text=True, **pipes) as process:
        await decide(
            next(line for line in process.stdout if line.startswith("http")).strip(), "ann"
        )
        assert process.wait() == 0
    for file in (config, project.directory / "tokens.db"):
        shutil.copy(file, DATA)


async def work(project):
    async with project.program() as tools:
        for call in (calls.SENT, calls.SENT_AND_LOST, calls.SENT_AND_LOST):
            with contextlib.suppress(counterfoil.UnconfirmedError):
                await tools.call(call.tool, call.arguments, key=call.key)
    await converse(project)
    async with project.gateway("desk") as desk, project.gateway("billing") as billing:
        held_twice = calls.HELD * 2
        for call in (calls.ANSWERED, calls.READ, calls.APPROVAL, *calls.KEYED, *held_twice):
            await make(desk if call.server == "desk" else billing, call)
        lost = operation_of(await make(desk, calls.RESOLVED))["id"]
        project.run("ops", "resolve", lost, "--as", "not_executed", "--why", "It is not there.")
        desk.send_call(calls.CRASHED.tool, calls.CRASHED.arguments)
        await billing.close()
        while calls.CRASHED.title not in project.effects():
            await asyncio.sleep(0.05)
        await desk.kill()


async def converse(project):
    def note(text: str) -> str:
        return f"Noted: {text}"

    with ScriptedModel(ToolUse("note", {"text": "milk"}), "I made a note.") as model:
        options = counterfoil.SessionOptions(
            model=counterfoil.Model("any-model", base_url=model.url, api_key="any-key"),
            tools=[note],
            working_directory="/",
        )
        async with counterfoil.Runtime.in_process(ledger=project.ledger) as runtime:
            session = await runtime.create_session(options, session_id=SESSION_ID)
            await session.send_and_wait("Remember the milk.")


async def main():
    directory = Path(RECORDED_IN)
    directory.mkdir()
    try:
        project = Project(directory, directory / "ledger.db", LAUNCHER)
        wrap(project)
        await sign_in(project)
        await work(project)
        (DATA / "export.jsonl").write_text(project.run("ledger", "export"))
        shutil.copy(project.ledger, DATA)
        with PostgresServer(postgres_directory()) as server:
            (directory / "effects.txt").unlink()
            url = server.new_database()
            await work(Project(directory, url, LAUNCHER))
            dump = [postgres_directory() / "pg_dump", "--inserts", "--no-owner", url]
            # The lines that begin with a backslash are for psql alone.
            sql = re.sub(r"(?m)^\\.*\n", "", subprocess.check_output(dump, text=True))
            (DATA / "postgres.sql").write_text(sql)
    finally:
        shutil.rmtree(directory)


if __name__ == "__main__":
    exec(SET_THE_CLOCK_BACK, {})
    asyncio.run(main())
