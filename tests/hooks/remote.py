"""A project with a real remote, which counts each push that reaches it and can lose the reply."""

import os
import signal
import subprocess

from tests.support.upstream import eventually

# As `post-receive`, it runs once the refs are updated, and before the reply.
WAIT_WHILE_HELD = """#!/bin/sh
[ -e ../hold ] || exit 0
echo $PPID > ../held.new && mv ../held.new ../held
while [ -e ../hold ]; do sleep 0.1; done
"""


class Remote:
    def __init__(self, directory, project):
        self._directory, self._project = directory, project
        self.path = directory / "remote.git"
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("init", "--quiet", "--bare", self.path)
        self.git("remote", "add", "origin", self.path)
        receive = f"echo >> {directory}/pushes; git-receive-pack"
        self.git("config", "remote.origin.receivepack", receive)
        self.git("config", "push.default", "current")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.invalid")
        self.script("post-receive", WAIT_WHILE_HELD)
        self.commit()

    def git(self, *arguments):
        environment = {"PATH": os.environ["PATH"], "HOME": str(self._directory)}
        return subprocess.check_output(
            ["git", *arguments], cwd=self._project, env=environment, text=True
        ).strip()

    def script(self, name, text):
        (self.path / "hooks" / name).write_text(text)
        (self.path / "hooks" / name).chmod(0o755)

    def commit(self):
        self.git("commit", "--quiet", "--allow-empty", "--message", "Work")

    @property
    def pushes(self):
        """How often git connected in order to push."""
        file = self._directory / "pushes"
        return len(file.read_text()) if file.exists() else 0

    @property
    def has_our_commit(self):
        return self.git("rev-parse", "HEAD") in self.git("ls-remote", "origin")

    def hold_reply(self):
        (self._directory / "held").unlink(missing_ok=True)
        (self._directory / "hold").touch()

    async def holds(self):
        await eventually((self._directory / "held").exists)

    def let_go(self):
        (self._directory / "hold").unlink(missing_ok=True)

    def drop_connection(self):
        os.kill(int((self._directory / "held").read_text()), signal.SIGKILL)
        self.let_go()
