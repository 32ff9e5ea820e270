import asyncio
import json

from counterfoil.clients import profile_named
from tests.clients import scenarios
from tests.clients.checks import PROXY, EveryClient, variables_for_a_url
from tests.clients.programs import GeminiCli


class TestGeminiCli(EveryClient):
    program = GeminiCli()

    async def test_its_hooks_show_whether_a_result_reached_the_model(self, rig):
        desk = rig.server(tools=[{"name": "write"}, {"name": "other"}])
        await rig.configure("--hooks")
        settings = json.loads(rig.config.read_text())
        # No hook follows `other`, as after an Esc that is too quick for a test to press.
        settings["hooks"]["AfterTool"][0]["matcher"] = "write"
        rig.config.write_text(json.dumps(settings))
        agent = await rig.start_with("desk", "write")

        await scenarios.begin_slow_write(desk, agent, "A")
        await asyncio.sleep(profile_named(self.program.title).may_leave_silently_after_s)
        desk.open("A")
        await agent.result()
        assert "did not run again" not in await agent.call("desk", "write", title="A")

        await agent.call("desk", "other")
        assert "did not run again" in await agent.call("desk", "other")
        assert [effect["tool"] for effect in desk.effects] == ["write", "write", "other"]

    async def test_a_wrapped_url_gets_the_users_certificates_and_proxy(self, rig):
        file = rig.directory / "authority.pem"
        file.touch()

        given = await variables_for_a_url(rig, SSL_CERT_FILE=str(file), HTTPS_PROXY=PROXY)

        assert (given["SSL_CERT_FILE"], given["HTTPS_PROXY"]) == (str(file), PROXY)
        assert given["SSL_CERT_DIR"] == ""
