"""The connector operations on a real engine, against a real authorization server."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack
from urllib.parse import parse_qs, urlsplit

import pytest

from counterfoil.connectors import connection
from counterfoil.connectors.errors import ConnectorError
from counterfoil.connectors.service import ConnectorService
from counterfoil.connectors.settings import ConnectorSettings
from counterfoil.credentials import consent
from counterfoil.engine import LOCAL, Call, Engine, Naming, Toolbox
from counterfoil.ledger.opening import open_ledger
from counterfoil.presentation.results import text_for_model
from tests.support.oauth import ProtectedDesk, decide, write_catalog

PATIENT = {"max_attempts": 600, "poll_interval_ms": 1000, "deadline_ms": 60_000}


class Session:
    def __init__(self, engine, settings, account, **options):
        self.account = account
        self.box = Toolbox(engine, [], Naming(status_tool=None, always_prefix=True))
        self.service = ConnectorService(
            settings, engine, on_change=self.box.set_servers, caller=LOCAL, **options
        )

    async def connect_as(self, user):
        asked = await self.service.connect(self.account, "desk")
        await decide(asked.consent_url, user)
        return await self.service.continue_connection(asked.continuation_id, **PATIENT)

    async def tools(self):
        return [offer.name for offer in await self.box.list_tools(LOCAL)]

    async def file(self, title, **options):
        arguments = json.dumps({"title": title}).encode()
        return await self.box.call(Call("desk__create_ticket", arguments, **options))

    async def states(self):
        return [each.status for each in (await self.service.list(self.account)).connectors]


@pytest.fixture
def catalog(tmp_path, desk):
    return write_catalog(tmp_path / "catalog.json", desk=desk)


@pytest.fixture
async def open_session(tmp_path, catalog):
    engine = await Engine.start(await open_ledger(tmp_path / "ledger.db"))
    async with AsyncExitStack() as stack:

        def open_one(account="work", *, enabled=True, **options):
            settings = ConnectorSettings(str(catalog)) if enabled else None
            session = Session(engine, settings, account, **options)
            stack.push_async_callback(session.service.close)
            return session

        yield open_one
        await engine.close()


@pytest.fixture
def session(open_session):
    return open_session()


async def test_connectors_are_off_unless_enabled(open_session):
    service = open_session(enabled=False).service
    assert service.capabilities().availability == "disabled"
    assert (await service.reconcile("work", True)).availability == "disabled"
    with pytest.raises(ConnectorError, match="Connectors are off"):
        await service.list("work")


async def test_capabilities_and_status_read_no_catalog(session, catalog):
    catalog.unlink()
    assert session.service.capabilities().availability == "enabled"
    assert (session.service.status().catalog, session.service.status().account_id) == (None, None)


async def test_consent_brings_the_tools_and_disconnect_takes_them_away(session, desk, tmp_path):
    assert (await session.states(), await session.tools()) == (["not_connected"], [])
    connected = await session.connect_as("alice")
    [server] = connected.status.runtime_servers
    assert (connected.kind, server.status, server.connector_name) == ("connected",) * 2 + ("desk",)
    assert connected.status.catalog.connectors[0].runtime_server_ids == [server.runtime_server_id]
    assert await session.tools() == ["desk__create_ticket"]
    answer = await session.file("printer")
    assert answer.operation.outcome == "executed"

    for _ in range(2):
        ended = await session.service.disconnect("work", "desk")
        assert (ended.disconnected, ended.status.runtime_servers) == (True, [])
    assert (await session.states(), await session.tools()) == (["not_connected"], [])
    await session.file("too late")
    assert (await desk.titles(), await desk.read("revocations")) == (["printer"], 1)
    await desk.assert_no_secret_in(tmp_path, [connected, ended, answer])


async def test_connect_and_reconcile_are_idempotent(session):
    service = session.service
    first, second = await asyncio.gather(*(service.connect("work", "desk") for _ in range(2)))
    assert (first.kind, first) == ("consent_required", second)
    assert (service.status().pending_connections, await session.states()) == (1, ["pending"])
    await session.connect_as("alice")
    [server] = service.servers

    status = await service.reconcile("work")
    assert await service.reconcile("work") == status
    assert (await service.connect("work", "desk")).status == status
    assert (await service.continue_connection(first.continuation_id, 1, 0, 1)).kind == "connected"
    assert (service.servers[0], status.pending_connections) == (server, 0)

    await service.reconcile("work", force_connector_name="desk")
    assert service.servers[0] is not server


async def test_denied_consent_is_an_error_and_can_be_asked_again(session):
    with pytest.raises(ConnectorError, match="Cannot connect 'desk': consent was denied"):
        await session.connect_as(None)
    assert (await session.states(), await session.tools()) == (["not_connected"], [])
    assert (await session.connect_as("alice")).kind == "connected"


async def test_abandoned_consent_ends(session, monkeypatch):
    monkeypatch.setattr(consent, "CONSENT_LIFETIME_S", 0.01)
    asked = await session.service.connect("work", "desk")
    with pytest.raises(ConnectorError, match="nobody gave consent"):
        await session.service.continue_connection(asked.continuation_id, **PATIENT)
    assert session.service.status().pending_connections == 0


async def test_polling_is_bounded_and_cancelling_it_keeps_the_consent(session):
    service = session.service
    asked = await service.connect("work", "desk")
    for bounds in [(1, 30_000, 300_000), (3, 1, 300_000), (600, 30_000, 1)]:
        result = await service.continue_connection(asked.continuation_id, *bounds)
        assert (result.kind, result.continuation_id) == ("pending", asked.continuation_id)
    for bounds in [(0, 1, 1), (601, 1, 1), (1, -1, 1), (1, 30_001, 1), (1, 1, 0), (1, 1, 300_001)]:
        with pytest.raises(ConnectorError, match="must be between"):
            await service.continue_connection(asked.continuation_id, *bounds)

    polling = asyncio.create_task(service.continue_connection(asked.continuation_id, **PATIENT))
    await asyncio.sleep(0)
    polling.cancel()
    await decide(asked.consent_url, "alice")
    result = await service.continue_connection(asked.continuation_id, 1, 0, 60_000)
    assert (polling.cancelled(), result.kind) == (True, "connected")


async def test_disconnect_ends_an_open_consent_and_its_poll(session):
    asked = await session.service.connect("work", "desk")
    polling = asyncio.create_task(
        session.service.continue_connection(asked.continuation_id, **PATIENT)
    )
    await asyncio.sleep(0)
    assert (await session.service.disconnect("work", "desk")).status.pending_connections == 0
    with pytest.raises(ConnectorError, match="cancelled"):
        await polling


async def test_a_session_is_pinned_to_its_first_account(session):
    await session.service.list("work")
    with pytest.raises(ConnectorError, match="pinned to another account"):
        await session.service.connect("home", "desk")
    with pytest.raises(ConnectorError, match="did you mean 'desk'"):
        await session.service.connect("work", "dsek")
    assert session.service.status().account_id == "work"


async def test_two_accounts_share_no_tokens_continuations_or_results(open_session, desk):
    work, home = open_session("work"), open_session("home")
    asked = await work.service.connect("work", "desk")
    with pytest.raises(ConnectorError, match="no such continuation"):
        await home.service.continue_connection(asked.continuation_id, 1, 0, 1)
    await work.connect_as("alice")
    assert (await home.service.reconcile("home")).runtime_servers == []
    await home.connect_as("bob")

    await work.file("same", key="same")
    await work.service.disconnect("work", "desk")
    await home.file("same", key="same")
    assert [ticket["user"] for ticket in await desk.read("tickets")] == ["alice", "bob"]


async def test_a_later_session_finds_the_connection_of_its_principal_only(open_session):
    await open_session().connect_as("alice")
    later, stranger = open_session(taken=lambda: ["desk"]), open_session(principal="other")
    assert (await later.states(), await stranger.states()) == (["connected"], ["not_connected"])
    await later.service.reconcile("work")
    assert await later.tools() == ["connector-desk__create_ticket"]


async def test_a_catalog_that_fails_to_refresh_keeps_its_last_good_state(session, catalog, desk):
    service = session.service
    await session.connect_as("alice")
    good = await service.list("work")
    catalog.write_text('{"connectors": [')
    with pytest.raises(ConnectorError, match="line 1"):
        await service.reconcile("work", refresh_catalog=True)
    assert (await service.list("work"), await session.tools()) == (good, ["desk__create_ticket"])

    write_catalog(catalog, desk=desk, other=ProtectedDesk())
    grown = await service.refresh("work")
    assert grown.revision > good.revision
    assert [each.status for each in grown.connectors] == ["connected", "not_connected"]


async def test_tokens_do_not_follow_a_connector_to_a_new_url(session, catalog):
    await session.connect_as("alice")
    write_catalog(catalog, desk=ProtectedDesk())
    await session.service.reconcile("work", refresh_catalog=True)
    assert (await session.states(), await session.tools()) == (["not_connected"], [])


async def test_expiry_under_ten_calls_costs_one_refresh(session, desk):
    await session.connect_as("alice")
    await desk.control("set", expireUnder=10)
    answers = await asyncio.gather(*(session.file(str(n)) for n in range(10)))
    assert [answer.operation.outcome for answer in answers] == ["executed"] * 10
    assert await desk.titles() == list("0123456789")
    assert Counter(await desk.read("calls")) == {401: 10, "taken": 10}
    assert (await desk.read("refreshes"), await desk.read("failedGrants")) == (1, 0)


@pytest.mark.parametrize(
    ("status", "sent", "outcome", "effects"),
    [(401, 2, "not_executed", []), (500, 1, "unconfirmed", ["once"])],
)
async def test_a_write_is_resent_only_after_a_401_and_only_once(
    session, desk, status, sent, outcome, effects
):
    await session.connect_as("alice")
    await desk.control("set", failCalls=status)
    assert (await session.file("once")).operation.outcome == outcome
    assert (await desk.read("calls"), await desk.titles()) == ([status] * sent, effects)


@pytest.mark.parametrize("status", [302, 307])
async def test_the_token_never_follows_a_redirect_to_another_origin(session, desk, status):
    await session.connect_as("alice")
    await desk.control("set", failCalls=status)
    assert (await session.file("moved")).operation.outcome != "executed"
    assert (await desk.read("calls"), await desk.read("strays")) == ([status], [])


async def test_revocation_shows_in_the_status_until_consent_is_given_again(session, desk):
    await session.connect_as("alice")
    await desk.control("revoke")
    answer = await session.file("refused")
    assert answer.operation.outcome == "not_executed"
    assert "reconnect the connector 'desk'" in answer.text
    assert session.service.status().runtime_servers[0].status == "needs_auth"
    assert await session.states() == ["error"]

    await session.connect_as("alice")
    await session.file("accepted")
    assert await desk.titles() == ["accepted"]


async def test_reconnect_asks_the_authorization_server(session, desk):
    await session.connect_as("alice")
    assert (await session.service.reconnect("work", "desk")).kind == "connected"
    await desk.control("revoke")
    asked = await session.service.reconnect("work", "desk")
    assert asked.kind == "consent_required"
    assert await session.service.reconnect("work", "desk") == asked


async def test_disconnect_lets_a_call_in_flight_finish(session, desk, monkeypatch):
    monkeypatch.setattr(connection, "DRAIN_S", 60)
    await session.connect_as("alice")
    call = asyncio.create_task(session.file("slow"))
    await desk.until_filed("slow")
    leaving = asyncio.create_task(session.service.disconnect("work", "desk"))
    while session.service.servers:
        await asyncio.sleep(0)
    await desk.control("release")
    assert ((await call).operation.outcome, (await leaving).disconnected) == ("executed", True)


async def test_a_call_that_outlasts_a_disconnect_is_unconfirmed(session, desk, monkeypatch):
    monkeypatch.setattr(connection, "DRAIN_S", 0.01)
    await session.connect_as("alice")
    call = asyncio.create_task(session.file("slow"))
    await desk.until_filed("slow")
    await session.service.disconnect("work", "desk")
    assert (await call).operation.outcome == "unconfirmed"

    await session.connect_as("alice")
    assert (await session.file("slow")).verdict == "held"
    assert await desk.titles() == ["slow"]


async def test_a_wrong_key_is_reported_before_anyone_is_asked(open_session, monkeypatch):
    await open_session("home").connect_as("bob")
    monkeypatch.setenv("COUNTERFOIL_TOKEN_KEY", "x" * 32)
    with pytest.raises(ConnectorError, match=r"the key for the token store .* is wrong"):
        await open_session().service.connect("work", "desk")


async def test_a_missing_scope_is_not_resent_and_the_next_consent_asks_for_it(session, desk):
    await session.connect_as("alice")
    await desk.control("set", failCalls=403)
    refused = await session.file("too much")
    assert refused.operation.outcome == "not_executed"
    assert "need the scopes 'openid'" in text_for_model(refused)
    assert (await desk.read("calls"), await desk.read("refreshes")) == ([403], 0)
    assert await session.states() == ["error"]

    await desk.control("set", failCalls=None)
    assert (await session.file("allowed")).operation.outcome == "executed"
    asked = await session.service.connect("work", "desk")
    [scopes] = parse_qs(urlsplit(asked.consent_url).query)["scope"]
    assert {"tickets", "openid"} <= set(scopes.split())
    assert (await session.connect_as("alice")).kind == "connected"
    assert (await session.states(), await desk.titles()) == (["connected"], ["allowed"])
