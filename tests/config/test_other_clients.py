"""The files of OpenCode and Continue, and what `wrap` adds for the clients that need more."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from counterfoil.cli.root import root
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load

pytestmark = pytest.mark.usefixtures("private_home")

OPENCODE = {
    "model": "some/model",
    "mcp": {
        "desk": {
            "type": "local",
            "command": ["npx", "-y", "desk"],
            "environment": {"TOKEN": "{env:V}", "PLAIN": "${V}"},
            "enabled": True,
            "timeout": 500,
        },
        "bare": {"type": "local", "command": ["desk"]},
        "off": {"type": "local", "command": ["desk"], "enabled": False},
        "api": {
            "type": "remote",
            "url": "https://x.invalid/mcp",
            "oauth": False,
            "headers": {"Authorization": "Bearer {env:V}"},
        },
    },
}
CONTINUE = """\
name: Mine
version: 1.0.0
schema: v1
mcpServers:
  - uses: someone/block
  - name: My desk
    command: npx
    args: [-y, desk, 8080]
    env:
      DEBUG: no
      TOKEN: ${{ secrets.TOKEN }}
  - name: api
    type: streamable-http
    url: https://x.invalid/mcp
    requestOptions:
      headers: {X-Key: "${{ secrets.V }}"}
"""
CODEX = '#:schema x\n[mcp_servers.a]\ncommand = "x"\nenv_vars = ["V"]\n'


@pytest.fixture(autouse=True)
def _variables(monkeypatch):
    monkeypatch.setenv("V", "value")


def wrap(*arguments):
    return CliRunner().invoke(root, ["wrap", *map(str, arguments)], catch_exceptions=False).output


def reached(file):
    config = load([file])
    assert config.broken == {}
    return {name: server.endpoint for name, server in config.servers.items()}


def test_opencodes_file_is_read_wrapped_in_its_own_form_and_restored(write):
    file = write("opencode.json", OPENCODE)
    original, before = file.read_text(), reached(file)
    assert list(before) == ["desk", "bare", "api"]
    assert before["desk"].env == {"TOKEN": "value", "PLAIN": "${V}"}
    assert before["api"].headers == {"Authorization": "Bearer value"}

    wrap(file)

    assert reached(file) == before
    for entry in json.loads(file.read_text())["mcp"].values():
        assert (entry["type"], entry["command"][0]) == ("local", sys.executable)
        assert entry.keys() <= {"type", "command", "environment", "enabled", "timeout"}
    wrap("--undo", file)
    assert json.loads(file.read_text()) == json.loads(original)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_continues_file_is_read_with_its_secrets(write, encoding):
    write(".continue/.env", "TOKEN=from-file\n")
    file = write(".continue/config.yaml", CONTINUE.replace("\n", "\r\n").encode(encoding))

    servers = reached(file)

    assert servers["My desk"].args == ("-y", "desk", "8080")
    assert servers["My desk"].env == {"DEBUG": "no", "TOKEN": "from-file"}
    assert servers["api"].headers == {"X-Key": "value"}
    assert "does not edit YAML" in wrap(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mcpServers:\n  - name: a\n   command: SECRET", "a.yaml:3:4: not valid YAML"),
        ("a: SECRET\na: SECRET", "a.yaml:2:1: not valid YAML: found duplicate key"),
        ("a: !!python/name:os.system", "a.yaml:1:4: not valid YAML"),
        ("mcpServers:\n  - command: SECRET", r"mcpServers\[0\].name: expected a text"),
        ("[" * 5000, "nest too deeply"),
    ],
    ids=["indent", "twice", "tag", "nameless", "deep"],
)
def test_a_fault_in_yaml_is_named_without_its_value(write, text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load([write("a.yaml", text)])
    assert "SECRET" not in str(caught.value)


def test_codex_waits_for_its_servers_only_while_they_are_wrapped(write):
    file = write("config.toml", CODEX)
    before = reached(file)

    wrap(file)

    assert file.read_text().startswith("#:schema x\nmcp_optional_startup_grace_ms = ")
    assert "XDG_DATA_HOME" in tomllib.loads(file.read_text())["mcp_servers"]["a"]["env_vars"]
    assert reached(file) == before
    wrap("--undo", file)
    assert file.read_text() == CODEX


def test_a_users_own_wait_is_kept(write):
    file = write("config.toml", f"mcp_optional_startup_grace_ms = 5\n{CODEX}")
    wrap(file)
    assert tomllib.loads(file.read_text())["mcp_optional_startup_grace_ms"] == 5


@pytest.mark.parametrize("was_wrapped", [False, True])
def test_the_gateway_starts_under_another_pythons_home(write, was_wrapped):
    script = str(Path(sys.executable).with_name("counterfoil"))
    command, *args = [script, "serve", "--server", "a", "--", "true"] if was_wrapped else ["true"]
    file = write("config.toml", f"[mcp_servers.a]\ncommand = {command!r}\nargs = {args}\n")

    wrap(file)

    entry = tomllib.loads(file.read_text())["mcp_servers"]["a"]
    done = subprocess.run(
        [entry["command"], *entry["args"]],
        input=b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n',
        env=os.environ | {"PYTHONHOME": "/nowhere"},
        capture_output=True,
    )
    assert json.loads(done.stdout)["result"] == {}
    assert "XDG_DATA_HOME" in entry["env_vars"]
    assert "Nothing to change" in wrap(file)
