from tests.clients.checks import PROXY, EveryClient, variables_for_a_url
from tests.clients.programs import Codex
from tests.clients.rig import COUNTERFOIL
from tests.support.upstream import eventually


class TestCodex(EveryClient):
    program = Codex()

    async def test_eight_servers_are_offered_in_the_first_turn(self, rig):
        names = [f"desk{number}" for number in range(8)]
        for name in names:
            rig.server(name, start_seconds=2)
        await rig.configure()

        offered = (await (await rig.start()).turn()).tools

        assert {f"mcp__{name}__write" for name in names} <= set(offered)

    async def test_the_shells_ledger_is_used_and_the_sandbox_does_not_hang(self, rig):
        rig.environment["XDG_DATA_HOME"] = str(rig.directory / "data")
        rig.server(scripts={"write": ["environment"]})
        await rig.configure()
        agent = await rig.start("--sandbox", "read-only")

        servers_variables = await agent.call("desk", "write")

        assert "HOME" in servers_variables
        assert "XDG_DATA_HOME" not in servers_variables
        assert "write" in await rig.counterfoil("ops", "list")
        assert "read-only" in await agent.shell(f"{COUNTERFOIL} ops list")

    async def test_a_wrapped_url_gets_the_users_proxy_and_runs_its_header_helper(self, rig):
        ran, helper = rig.directory / "ran", rig.directory / "my helper"
        helper.write_text(f'#!/bin/sh\necho "$VAULT" > {ran}; echo {{}}')
        helper.chmod(0o700)
        keys = {"http_headers_helper": str(helper), "http_headers_helper_env_vars": ["VAULT"]}

        given = await variables_for_a_url(rig, keys, HTTPS_PROXY=PROXY, VAULT="open")

        assert given["HTTPS_PROXY"] == PROXY
        await eventually(lambda: ran.exists() and ran.read_text() == "open\n")
