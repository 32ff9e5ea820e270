import sys

import pytest

from counterfoil.protocols.copilot.base import RequestError


@pytest.fixture(autouse=True)
def _no_default_provider(monkeypatch):
    for name in ("COPILOT_PROVIDER_BASE_URL", "COPILOT_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("provider", "path", "headers"),
    [
        ({}, "/chat/completions", {}),
        ({"apiKey": "k"}, "/chat/completions", {"authorization": "Bearer k"}),
        (
            {"apiKey": "k", "bearerToken": "t", "headers": {"x-team": "a"}},
            "/chat/completions",
            {"authorization": "Bearer t", "x-team": "a"},
        ),
        ({"type": "azure", "apiKey": "k"}, "/openai/v1/chat/completions", {"api-key": "k"}),
        (
            {"type": "azure", "apiKey": "k", "wireModel": "mine", "azure": {"apiVersion": "7"}},
            "/openai/deployments/mine/chat/completions?api-version=7",
            {"api-key": "k"},
        ),
    ],
)
async def test_a_provider_gets_its_own_credentials_and_no_others(
    host, model, monkeypatch, provider, path, headers
):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    monkeypatch.setenv("OPENAI_ORG_ID", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    await host.create(provider={"baseUrl": model.url.removesuffix("v1"), **provider})
    await host.ask()
    (request,) = model.requests
    watched = ("authorization", "api-key", "x-team", "openai-organization")
    assert {name: request.headers[name] for name in watched if name in request.headers} == headers
    assert request.path == path


async def test_the_environment_names_a_default(host, model, monkeypatch):
    await host.create(provider=None, model=None)
    with pytest.raises(RequestError, match="no model provider"):
        await host.ask()
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    monkeypatch.setenv("COPILOT_MODEL", "default")
    await host.ask()
    assert model.requests[0].headers["authorization"] == "Bearer from-the-environment"
    assert [each["id"] for each in (await host.call("models.list"))["models"]] == ["default"]


async def test_a_resumed_conversation_never_goes_to_another_provider(host, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    await host.create()
    await host.call("session.detach")
    await host.resume(provider=None)
    with pytest.raises(RequestError, match="Give it again"):
        await host.ask()
    assert model.requests == []


async def test_a_sessions_servers_inherit_no_model_key(host, tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "COPILOT_PROVIDER_API_KEY"):
        monkeypatch.setenv(name, "canary")

    def noting(name, **entry):
        program = "import os, sys; open(sys.argv[1], 'w').write(str(dict(os.environ)))"
        return {"command": sys.executable, "args": ["-c", program, str(tmp_path / name)], **entry}

    servers = {"plain": noting("plain"), "given": noting("given", env={"OPENAI_API_KEY": "its"})}
    await host.create(mcpServers=servers)
    await host.ask()
    assert "canary" not in (tmp_path / "plain").read_text()
    assert "'OPENAI_API_KEY': 'its'" in (tmp_path / "given").read_text()


async def test_a_switch_of_model_lasts_and_leaves_the_old_models_settings_behind(host, model):
    provider = {"baseUrl": model.url, "wireModel": "deployment"}
    await host.create(provider=provider, reasoningEffort="high")
    assert host.seen["session.start"][0]["reasoningEffort"] == "high"
    await host.ask()
    assert await host.call("session.model.switchTo", modelId="plain") == {"modelId": "plain"}
    assert host.seen["session.model_change"] == [{"newModel": "plain", "previousModel": "scripted"}]
    await host.ask()
    await host.call("session.model.setReasoningEffort", reasoningEffort="low")
    await host.call("session.detach")
    await host.resume(model=None)
    await host.ask()
    asked = [(r.body["model"], r.body.get("reasoning_effort")) for r in model.requests]
    assert asked == [("deployment", "high"), ("plain", None), ("plain", "low")]
    current = await host.call("session.model.getCurrent")
    assert current == {"modelId": "plain", "reasoningEffort": "low"}
    assert [each["id"] for each in (await host.call("session.model.list"))["list"]] == ["plain"]
