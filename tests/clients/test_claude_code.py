from tests.clients.checks import EveryClient
from tests.clients.programs import ClaudeCode
from tests.clients.shell_checks import operations
from tests.hooks.remote import WAIT_WHILE_HELD
from tests.support.upstream import eventually


class TestClaudeCode(EveryClient):
    program = ClaudeCode()

    async def test_esc_holds_a_running_command_and_not_one_that_it_declines(self, rig, remote):
        remote.script("pre-receive", WAIT_WHILE_HELD)
        self.program.configure(rig.setup)
        self.program.decline(rig.setup, "gh issue")
        await rig.counterfoil("wrap", "--hooks")
        agent = await rig.start(terminal=True)

        await agent.move(self.program.shell("gh issue comment 1"))
        await eventually(lambda: "Yes" in agent.output)
        await agent.press_escape()
        await agent.prompt("push")
        remote.hold_reply()
        await agent.move(self.program.shell("git push"))
        await remote.holds()
        await agent.press_escape()
        await agent.prompt("again")

        assert "may or may not have taken effect" in await agent.shell("git push")
        assert remote.pushes == 1
        assert await operations(rig) == [
            ("gh issue comment", "not_executed"),
            ("git push", "unconfirmed"),
        ]

    async def test_a_slow_server_is_started_once_a_run(self, rig):
        desk = rig.server(start_seconds=4)
        await rig.configure()

        for run in (1, 2):
            agent = await rig.start()
            await agent.call("desk", "write")
            await agent.finish()
            assert len(desk.pids) == len(desk.effects) == run
