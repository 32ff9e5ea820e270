"""The demo's scene on a server that was not built for counterfoil: `mcp-server-git`."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from counterfoil.testing.barriers import Barriers
from counterfoil.testing.gateway import Gateway
from counterfoil.testing.proxy import FaultProxy
from counterfoil.testing.told import Told

SERVER = "mcp-server-git"


@dataclass(frozen=True)
class GitScene:
    steps: list[tuple[str, str]]
    """Who did what."""
    commits: list[str]
    """What the repository holds in the end."""
    last_answer: Told


def find_server() -> str | None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which("git") and shutil.which(SERVER, path=path)


def lose_a_commit_reply(server: str, directory: Path, gateway: Sequence[str]) -> GitScene:
    """The reply to `git_commit` is lost, and the agent asks again."""
    repository = directory / "repository"
    repository.mkdir(parents=True)
    # Neither the user's own repository nor their settings and hooks have a part in this.
    env = {
        "GIT_DIR": str(repository / ".git"),
        "GIT_WORK_TREE": str(repository),
        "GIT_INDEX_FILE": str(repository / ".git" / "index"),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }

    def git(*words: str) -> list[str]:
        output = subprocess.check_output(["git", *words], cwd=repository, env=os.environ | env)
        return output.decode().split()

    git("init", "--quiet")
    (repository / "notes.md").write_text("The printer is on fire.\n", encoding="utf-8")
    git("add", "notes.md")
    arguments = {"repo_path": str(repository), "message": "Add notes"}
    with (
        closing(Barriers(directory)) as barriers,
        FaultProxy(barriers, [server], env=env) as proxy,
        Gateway(barriers, directory, proxy, command=gateway) as agent,
    ):
        cut = proxy.cut("git_commit")
        first = agent.call("git_commit", arguments)
        cut.wait()
        made = git("rev-list", "--all")
        if not agent.connected:
            agent.restart()
        second = agent.call("git_commit", arguments)
    steps = [
        ("agent", "asks for a commit"),
        *(("git", f"makes commit {commit[:7]}") for commit in made),
        ("fault", "the connection is cut"),
        ("agent", _heard(first)),
        ("agent", "asks again"),
        ("agent", _heard(second)),
    ]
    return GitScene(steps, git("rev-list", "--all"), second)


def _heard(told: Told) -> str:
    if not told.result:
        return "gets a connection error"
    if commit := re.search(r"\b[0-9a-f]{40}", told.text):
        return f"hears: {told.claim}, {commit[0][:7]}"
    if "No changes staged" in told.text:
        return "hears: error, nothing to commit"
    return f"hears: {told.claim}"
