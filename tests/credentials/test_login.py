"""OAuth against a real authorization server."""

import asyncio
import logging
import socket
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from counterfoil.credentials import consent as consent_module
from counterfoil.credentials import login as login_module
from counterfoil.credentials.interface import AuthorizationRequiredError, CredentialError
from counterfoil.credentials.login import Login
from counterfoil.credentials.providers import header_provider
from counterfoil.credentials.settings import OAuthSettings, read_oauth
from counterfoil.operations.policy_reader import PolicyError
from tests.support.oauth import CLIENT_SECRET, ProtectedDesk, decide, sign_in


def login_for(desk, principal="local", **settings):
    return Login("desk", desk.url, OAuthSettings(**settings), principal=principal)


def query_of(url):
    return {name: values[0] for name, values in parse_qs(urlsplit(url).query).items()}


async def replace_rejected(provider):
    provider.rejected(await provider.fetch(), "Bearer")
    return await provider.fetch()


async def test_consent_gives_a_token_for_this_server_only(desk, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "mcp")
    caplog.set_level(logging.DEBUG, "aiohttp")
    login = login_for(desk)
    consent = await login.ask_consent()
    asked = query_of(consent.url)
    assert (asked["code_challenge_method"], asked["resource"]) == ("S256", desk.url)

    page = await decide(consent.url, "alice")
    await consent.wait()
    await consent.close()

    headers = await login.headers().fetch()
    assert page.text.startswith("Connected")
    assert await login.state() == "connected"
    assert await desk.accepts(headers)
    assert not await ProtectedDesk().accepts(headers)
    await desk.assert_no_secret_in(tmp_path, [caplog.text, consent.url, page.text, headers])


async def test_denied_consent_stores_nothing(desk):
    login = login_for(desk)
    with pytest.raises(CredentialError, match="consent was denied"):
        await sign_in(login, None)
    assert await login.state() == "not_connected"


async def test_abandoned_consent_ends_and_stops_listening(desk, monkeypatch):
    monkeypatch.setattr(consent_module, "CONSENT_LIFETIME_S", 0)
    login = login_for(desk)
    consent = await login.ask_consent()
    with pytest.raises(CredentialError, match="nobody gave consent"):
        await consent.wait()
    await consent.close()
    with pytest.raises(httpx.ConnectError):
        await decide(consent.url, "alice")
    assert await login.state() == "not_connected"


async def test_a_callback_with_another_state_does_not_end_the_consent(desk):
    consent = await login_for(desk).ask_consent()
    async with httpx.AsyncClient(trust_env=False) as browser:
        stale = await browser.get(query_of(consent.url)["redirect_uri"] + "?code=x&state=é")
    assert (stale.status_code, consent.ended) == (404, False)
    assert (await decide(consent.url, "alice")).status_code == 200
    await consent.close()


async def test_other_programs_cookies_do_not_break_the_callback(desk):
    consent = await login_for(desk).ask_consent()
    callback = await decide(consent.url, "alice", come_back=False)
    async with httpx.AsyncClient(trust_env=False) as browser:
        page = await browser.get(callback, headers={"Cookie": "a=" + "x" * 30_000})
    await consent.close()
    assert page.status_code == 200


@pytest.mark.parametrize("client", ["public", "confidential"])
async def test_a_preset_client_connects_and_refreshes(desk, client):
    secret = {"client_secret": CLIENT_SECRET, "issuer": desk.issuer}
    settings = {"client_id": client, **(secret if client == "confidential" else {})}
    await sign_in(login_for(desk, **settings), "alice")
    assert await desk.accepts(await replace_rejected(login_for(desk, **settings).headers()))
    assert await desk.read("refreshes") == 1


async def test_a_client_secret_goes_only_to_a_named_issuer(desk):
    login = login_for(desk, client_id="confidential", client_secret=CLIENT_SECRET)
    with pytest.raises(CredentialError, match=r"set it as oauth\.issuer") as error:
        await login.ask_consent()
    assert desk.issuer in str(error.value)


async def test_a_busy_callback_port_is_named(desk):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(CredentialError, match=f"cannot listen on {address}"):
            await login_for(desk, redirect_uri=f"http://{address}/callback").ask_consent()


async def test_providers_that_share_a_single_use_refresh_token_refresh_once(desk):
    await sign_in(login_for(desk), "alice")
    providers = [login_for(desk).headers() for _ in range(4)]
    old = [await provider.fetch() for provider in providers]
    await desk.control("expire")
    for provider, headers in zip(providers, old, strict=True):
        provider.rejected(headers, "Bearer")

    fresh = await asyncio.gather(*(provider.fetch() for provider in providers[:3]))
    late = await providers[3].fetch()

    assert fresh == [late] * 3
    assert await desk.accepts(late)
    assert (await desk.read("refreshes"), await desk.read("failedGrants")) == (1, 0)


async def test_a_token_that_runs_out_is_refreshed_without_a_rejection(desk):
    await desk.control("set", tokenSeconds=1)
    await sign_in(login_for(desk), "alice")
    provider = login_for(desk).headers()
    await desk.control("set", tokenSeconds=3600)
    async with asyncio.timeout(30):
        while not await desk.read("refreshes"):
            await provider.fetch()
    assert await desk.accepts(await provider.fetch())


async def test_revoked_consent_says_how_to_give_it_again(desk):
    login = login_for(desk, account="work")
    await sign_in(login, "alice")
    provider = login.headers()
    await desk.control("revoke")
    with pytest.raises(AuthorizationRequiredError, match="connectors connect desk --account work"):
        await replace_rejected(provider)
    assert await login.state() == "expired"

    await sign_in(login, "alice")
    assert await desk.accepts(await provider.fetch())


async def test_disconnecting_revokes_and_reaches_other_holders(desk, monkeypatch):
    monkeypatch.setattr(login_module, "_REREAD_S", 0)
    await sign_in(login_for(desk), "alice")
    provider = login_for(desk).headers()
    headers = await provider.fetch()

    assert await login_for(desk).disconnect()

    assert not await desk.accepts(headers)
    assert await desk.read("revocations") == 1
    with pytest.raises(AuthorizationRequiredError):
        await provider.fetch()


async def test_principals_and_accounts_are_kept_apart(desk):
    await sign_in(login_for(desk, "ann", account="work"), "alice")
    assert await login_for(desk, "ann", account="work").state() == "connected"
    assert await login_for(desk, "ann", account="home").headers().fetch() == {}
    assert await login_for(desk, "ben", account="work").headers().fetch() == {}


@pytest.mark.parametrize(
    ("challenge", "words"),
    [
        ("Bearer", "needs OAuth consent: run `counterfoil connectors connect desk`"),
        (None, "headers"),
    ],
)
async def test_a_401_before_connecting_says_what_to_do(challenge, words):
    provider = header_provider("desk", "https://desk.test/mcp", static_headers={})
    provider.rejected(await provider.fetch(), challenge)
    with pytest.raises(AuthorizationRequiredError, match=words):
        await provider.fetch()


def test_a_static_authorization_header_is_left_alone():
    assert header_provider("a", "https://a.test", static_headers={"authorization": "x"}) is None


async def test_a_server_without_oauth_needs_no_key_and_loads_no_library(desk, monkeypatch):
    await sign_in(login_for(desk), "alice")
    monkeypatch.delenv("COUNTERFOIL_TOKEN_KEY")
    program = """
import asyncio, sys
from counterfoil.credentials.providers import header_provider
provider = header_provider("open", "https://open.test/mcp", static_headers={})
assert asyncio.run(provider.fetch()) == {} and provider.current() == {}
print(sorted({"mcp", "cryptography", "keyring", "aiohttp"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"clientid": "a"}, "did you mean 'client_id'"),
        ({"client_secret": "a"}, "needs a client_id"),
        ({"issuer": "http://issuer.test"}, "https://"),
        ({"redirect_uri": "http://app.test/callback"}, "on this machine"),
        ({"redirect_uri": "http://127.0.0.1:port/"}, "expected a URL"),
        ({"scopes": 3}, "list of scopes"),
    ],
)
def test_bad_settings_are_refused(entry, words):
    with pytest.raises(PolicyError, match=words):
        read_oauth(entry)
