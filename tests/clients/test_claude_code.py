from tests.clients.checks import EveryClient
from tests.clients.programs import ClaudeCode


class TestClaudeCode(EveryClient):
    program = ClaudeCode()

    async def test_a_slow_server_is_started_once_a_run(self, rig):
        desk = rig.server(start_seconds=4)
        await rig.configure()

        for run in (1, 2):
            agent = await rig.start()
            await agent.call("desk", "write")
            await agent.finish()
            assert len(desk.pids) == len(desk.effects) == run
