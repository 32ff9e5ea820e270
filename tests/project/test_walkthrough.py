"""Follows docs/walkthrough.md in one shell. The test environment stands in for its install step."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.programs import ROOT

PAGE = (ROOT / "docs" / "walkthrough.md").read_text("utf-8")
END_OF_OUTPUT = "--- end of output ---"


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_each_command_prints_what_the_page_shows(tmp_path):
    (tmp_path / "practice").mkdir()
    (tmp_path / "practice" / "lose_reply.py").write_text(blocks("python"), "utf-8")
    client_config = tmp_path / ".claude.json"
    servers = {"mcpServers": {"git": {"command": "mcp-server-git"}}}
    client_config.write_text(json.dumps(servers))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", blocks("console"), re.MULTILINE)
    (undo,) = re.findall("`(counterfoil .*--undo)`", PAGE)
    commands = [*(command for command, _ in steps), undo]
    script = "".join(f"{command} <<< y\necho {END_OF_OUTPUT}\n" for command in commands)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "PATH": path},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    *outputs, _of_undo, _ = done.stdout.split(f"{END_OF_OUTPUT}\n")
    for (command, shown), output in zip(steps, outputs, strict=True):
        pattern = ".+".join(map(re.escape, shown.split("…")))
        assert re.fullmatch(pattern, output, re.DOTALL), f"{command} printed:\n{output}"
    assert re.search("git +yes +yes +yes +git", outputs[-1]), "doctor saw no wrapped server"
    assert json.loads(client_config.read_text()) == servers
