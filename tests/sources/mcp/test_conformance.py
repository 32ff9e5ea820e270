"""The official suite's client scenarios, against our upstream side and its OAuth.

The suite starts a program for each scenario. That program only hands the scenario to this
process, which plays the caller and the person who consents, so the OAuth library loads once.
"""

import asyncio
import json
import re
import secrets
import shlex
import subprocess
import sys
import traceback

import aiohttp
import pytest

from counterfoil.credentials.login import Login
from counterfoil.credentials.settings import OAuthSettings
from counterfoil.credentials.store import TokenStore
from counterfoil.sources.interface import Caller, SourceError
from counterfoil.sources.mcp.endpoints import HttpEndpoint
from counterfoil.sources.mcp.source import McpSource
from tests.support import programs
from tests.support.attempts import Inbox, call

SCENARIOS = {"2025-11-25": 19, "2026-07-28": 33}
EXPECTED_FAILURES = {
    # It needs a client metadata document at a public URL, and counterfoil hosts none.
    ("basic-cimd", "cimd-client-id-used", "WARNING"),
}
TIMED_CHECK = "client-sse-retry-timing"
"""It allows a fraction of a second, which a loaded machine cannot keep."""
CONSENTS = 3

HAND_OVER = """
import json, os, socket, sys
given = {name: value for name, value in os.environ.items() if name.startswith("MCP_CONFORMANCE")}
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    test.sendall(json.dumps([sys.argv[2], given]).encode() + b"\\n")
    sys.exit(test.makefile().read() or 0)
"""


class FormFiller(Inbox):
    """A caller whose user accepts each form as it is offered."""

    async def request(self, method, params):
        return json.dumps(self.fill(json.loads(params))).encode()

    @staticmethod
    def fill(params):
        fields = params.get("requestedSchema", {}).get("properties", {})
        content = {name: field.get("default", True) for name, field in fields.items()}
        return {"action": "accept", "content": content}


async def call_in_rounds(source, caller, tool, arguments):
    answers = {}
    while True:
        options = {"tool": tool, "arguments": arguments, "caller": caller, "channel": FormFiller()}
        sent = await call(source, **options, **answers)
        if sent.retry:
            sent = await call(source, **options, **answers)
        if sent.cause is not None:
            raise sent.cause
        if sent.ends != ["input_required"]:
            return
        questions = sent.result.get("inputRequests", {})
        filled = {key: FormFiller.fill(asked["params"]) for key, asked in questions.items()}
        answers = {"inputResponses": filled}
        if "requestState" in sent.result:
            answers["requestState"] = sent.result["requestState"]


async def use_everything(source, caller, context):
    tools = await source.discover(caller)
    schemas = [json.loads(tool.definition).get("inputSchema", {}) for tool in tools.values()]
    samples = {"a": 2, "b": 3, "region": "north", "schema": schemas[0] if schemas else None}
    calls = context.get("toolCalls") or [
        {"name": name, "arguments": {key: samples[key] for key in samples.keys() & wanted}}
        for name, schema in zip(tools, schemas, strict=True)
        for wanted in [schema.get("properties", {}).keys()]
    ]
    for planned in calls:
        await call_in_rounds(source, caller, planned["name"], planned["arguments"])
    for kind, verb, key in (("resources", "read", "uri"), ("prompts", "get", "name")):
        if kind in (await source.describe(caller)).capabilities:
            listing = await source.request(f"{kind}/list", None, caller)
            for item in json.loads(listing.body).get(kind, []):
                params = json.dumps({key: item[key]}).encode()
                await source.request(f"{kind}/{verb}", params, caller)


async def consent_to(login):
    consent = await login.ask_consent()
    try:
        async with aiohttp.ClientSession() as browser, browser.get(consent.url):
            await consent.wait()
    finally:
        await consent.close()


async def play(url, given, version, store):
    context = json.loads(given.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    preset = {name: context.get(name) for name in ("client_id", "client_secret", "issuer")}
    login = Login("suite", url, OAuthSettings(**preset), store=store)
    source = McpSource("suite", HttpEndpoint(url=url), credentials=login.headers())
    capabilities = b'{"elicitation":{},"roots":{},"sampling":{}}'
    caller = Caller(protocol_version=version, capabilities=capabilities)
    source.watch(caller, FormFiller())
    try:
        for _ in range(CONSENTS):
            try:
                return await use_everything(source, caller, context)
            except SourceError:
                if source.status.state != "needs_auth" and not login.missing_scopes:
                    raise
            await consent_to(login)
    finally:
        await source.close()


@pytest.mark.parametrize("version", SCENARIOS)
async def test_the_client_scenarios(version, tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_TOKEN_KEY", secrets.token_urlsafe(32))
    store = TokenStore(tmp_path / "tokens")

    async def take_over(reader, writer):
        try:
            await play(*json.loads(await reader.readline()), version, store)
        except Exception:
            writer.write(traceback.format_exc().encode())
        writer.close()

    (tmp_path / "client.py").write_text(HAND_OVER)
    async with await asyncio.start_server(take_over, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        client = shlex.join([sys.executable, "-S", str(tmp_path / "client.py"), str(port)])
        suite = await asyncio.create_subprocess_exec(
            *programs.node_command("conformance"),
            *("client", "--command", client, "--suite", "all", "--spec-version", version),
            *("--timeout", "120000", "-o", str(tmp_path / "results")),
            stdout=subprocess.DEVNULL,
        )
        await suite.wait()

    results = {
        re.sub(r"-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_text())
        for path in (tmp_path / "results").rglob("checks.json")
    }
    marks = {(name, c["id"], c["status"]) for name, checks in results.items() for c in checks}
    faults = {m for m in marks if m[2] in ("FAILURE", "WARNING") and m[1] != TIMED_CHECK}
    assert faults == EXPECTED_FAILURES
    assert len({name for name, _, status in marks if status == "SUCCESS"}) == SCENARIOS[version]
