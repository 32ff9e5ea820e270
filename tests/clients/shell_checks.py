"""What must hold of every client's own shell, once its hooks are installed."""

import json
import signal

import pytest

from tests.hooks.remote import Remote

# It stands in for a command that no read can settle. It notes each run.
GH = """#!/bin/sh
echo "$*" >> "$0.runs"
[ "$3" != --bad ]
"""


async def operations(rig):
    listed = json.loads(await rig.counterfoil("ops", "list", "--json"))
    return [(each["tool"], each["outcome"]) for each in reversed(listed)]


class EveryShell:
    @pytest.fixture
    def remote(self, rig):
        remote = Remote(rig.directory, rig.setup.project)
        yield remote
        remote.let_go()

    @pytest.mark.timeout(450)  # It starts the client twice, and makes eight calls.
    async def test_a_push_whose_reply_is_lost_is_not_made_again(self, rig, remote):
        gh = rig.setup.project / "gh"
        gh.write_text(GH)
        gh.chmod(0o755)
        self.program.configure(rig.setup)
        options = self.program.decline(rig.setup, "./gh issue")
        await rig.counterfoil("wrap", "--hooks")
        options += self.program.hook_options

        # The connection drops after the remote has taken the commit.
        agent = await rig.start(*options)
        remote.hold_reply()
        await agent.move(self.program.shell("git push origin main"))
        await remote.holds()
        remote.drop_connection()
        assert "disconnect" in await agent.result()
        assert "Executed: 'git push' took effect" in json.dumps((await agent.turn()).body)
        repeat = await agent.shell("git push")
        assert "did not run again" in repeat
        assert f"the remote has {remote.git('rev-parse', 'HEAD')[:12]}" in repeat
        assert remote.pushes == 1

        # Commands that were answered run again, and the client is killed during the last.
        for line in ("./gh pr create --bad", "./gh pr create", "./gh pr create"):
            assert "counterfoil" not in await agent.shell(line)
        remote.commit()
        remote.hold_reply()
        await agent.move(self.program.shell("git push"))
        await remote.holds()
        await agent.signal(signal.SIGKILL, then=remote.let_go)

        agent = await rig.start(*options)
        repeat = await agent.shell("git push")
        assert "did not run again" in repeat
        assert "counterfoil ops" not in repeat
        assert (remote.pushes, remote.has_our_commit) == (2, True)

        await agent.move(self.program.shell("./gh issue comment 1"))
        if self.program.goes_on_when_declined:
            await agent.finish()
        await agent.process.wait()
        while (found := await operations(rig))[-1][1] == "pending":
            pass
        assert gh.with_suffix(".runs").read_text().count("\n") == 3
        assert found == [
            ("git push", "executed"),
            ("gh pr create", "failed"),
            ("gh pr create", "executed"),
            ("gh pr create", "executed"),
            ("git push", "executed"),
            ("gh issue comment", "not_executed"),
        ]
