"""OAuth-protected ticket desks behind a real authorization server, and a person who consents."""

import asyncio
import atexit
import json
import subprocess
import uuid
from functools import cache
from pathlib import Path

import httpx

from tests.support import programs

TOKEN_KEY = "canary-key-" + "0123456789abcdef" * 2
CLIENT_SECRET = "canary-client-secret"


@cache
def _addresses():
    programs.node_package("oidc-provider")
    script = programs.ROOT / "tests" / "node" / "protected_desks.mjs"
    process = subprocess.Popen(
        [programs.node(), script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    atexit.register(process.communicate)
    return json.loads(next(line for line in process.stdout if line.startswith(b"{")))


def _client(**options):
    return httpx.AsyncClient(trust_env=False, verify=False, timeout=60, **options)


class ProtectedDesk:
    """One MCP server, with the tool `create_ticket`. A `slow...` title awaits `release`."""

    def __init__(self):
        self._id = uuid.uuid4().hex[:12]
        self.issuer = _addresses()["issuer"]
        self.url = f"{_addresses()['origin']}/desks/{self._id}"

    async def control(self, action, **values):
        address = f"{_addresses()['origin']}/control/{self._id}/{action}"
        async with _client() as client:
            return (await client.post(address, json=values)).json()

    async def read(self, field):
        return (await self.control("read"))[field]

    async def titles(self):
        return sorted(ticket["title"] for ticket in await self.read("tickets"))

    async def until_filed(self, title):
        async with asyncio.timeout(60):
            while title not in await self.titles():
                await asyncio.sleep(0.02)

    async def accepts(self, headers):
        async with _client() as client:
            return (await client.get(self.url, headers=dict(headers))).status_code != 401

    async def assert_no_secret_in(self, *places):
        """Search texts, and every file under directories, for all that was ever issued."""
        state = await self.control("read")
        issued = [*state["secrets"], *state["keys"]]
        assert issued
        for place in places:
            contents = _files(place) if isinstance(place, Path) else {"text": str(place).encode()}
            assert any(contents.values()), "there is nothing to search"
            for name, content in contents.items():
                for secret in (*issued, TOKEN_KEY, CLIENT_SECRET):
                    assert secret.encode() not in content, f"a secret is in {name}"


def _files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


async def decide(consent_url, user, *, come_back=True):
    """Be the browser: consent as `user`, or deny with None.

    Returns the last page, or without `come_back` the address of the callback, unvisited.
    """
    async with _client() as browser:
        question = await browser.get(consent_url, follow_redirects=True)
        assert question.status_code == 200, question.text
        answer = await browser.post(question.url, params={"user": user or ""})
        callback = (await browser.get(answer.headers["location"])).headers["location"]
        return await browser.get(callback) if come_back else callback


async def sign_in(login, user):
    consent = await login.ask_consent()
    try:
        page = await decide(consent.url, user)
        await consent.wait()
        return page
    finally:
        await consent.close()


def use_private_store(monkeypatch, directory):
    """Give this process and its children a token store in `directory`."""
    monkeypatch.setenv("COUNTERFOIL_TOKEN_STORE", str(directory / "private" / "tokens.db"))
    monkeypatch.setenv("COUNTERFOIL_TOKEN_KEY", TOKEN_KEY)
    monkeypatch.delenv("COUNTERFOIL_TOKEN_KEY_FILE", raising=False)


def write_catalog(path, **desks):
    entries = [
        {"name": name, "display_name": name.title(), "url": desk.url}
        for name, desk in desks.items()
    ]
    path.write_text(json.dumps({"version": 1, "connectors": entries}))
    return path
