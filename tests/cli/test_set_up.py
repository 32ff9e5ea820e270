"""`wrap --all` and `doctor`, on a scratch machine with several clients."""

import json
import os
import shlex
import sys

import pytest
from click.testing import CliRunner

from counterfoil.cli.root import root
from counterfoil.clients import PROFILES
from tests.support.upstream import RawServer

ENTRY = {"command": "desk"}
SERVERS = {"mcpServers": {"desk": ENTRY}}
CODEX = '[mcp_servers.desk]\ncommand = "desk"\n'
MSIX = "local/Packages/Claude_pzs8sxrjxfjjc/LocalCache"
FILES = {
    "codex-home/config.toml": ("Codex", CODEX),
    "home/.claude.json": ("Claude Code", SERVERS),
    "home/.gemini/settings.json": ("Gemini CLI", SERVERS),
    "home/.config/opencode/opencode.jsonc": ("OpenCode", {"mcp": {"desk": {"command": ["desk"]}}}),
    "home/.copilot/mcp-config.json": ("Copilot CLI", SERVERS),
    f"{MSIX}/Roaming/Claude/claude_desktop_config.json": ("Claude Desktop", SERVERS),
    "home/.config/Code/User/mcp.json": ("VS Code", {"servers": {"desk": ENTRY}}),
    "project/.mcp.json": ("Claude Code, Copilot CLI", SERVERS),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file on the machine. No variable leads to a real user's files."""
    for profile in PROFILES:
        for pattern in profile.user_configs:
            monkeypatch.delenv(pattern.strip("${").split("}")[0].split(":")[0], raising=False)
    for name in ("COUNTERFOIL_LEDGER", "XDG_DATA_HOME"):
        monkeypatch.delenv(name)
    for name, folder in {
        "HOME": "home",
        "CODEX_HOME": "codex-home",
        "LOCALAPPDATA": "local",
    }.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


def run(line, *, code=0, answer=None):
    result = CliRunner().invoke(root, shlex.split(line), input=answer, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def diagnosed(options="", *, code):
    clients = run(f"doctor --json {options}", code=code)["clients"]
    return {server["name"]: server for client in clients for server in client["servers"]}


def mend(server):
    (problem,) = server["problems"]
    for command in problem["fix"].rpartition("run: ")[2].split(" && "):
        run(command.removeprefix("counterfoil "))


def test_every_clients_file_is_shown_wrapped_on_a_yes_and_restored(write):
    files = {write(name, content): title for name, (title, content) in FILES.items()}
    before = {file: file.read_text() for file in files}
    write("home/.cursor/mcp.json", "\n")
    write("project/.gemini/settings.json", {"theme": "dark"})

    shown = run("wrap --all", answer="n\n", code=1)
    assert all(f"{title}  {file}\nwrapped    desk" in shown for file, title in files.items())
    assert "--yes" in run("wrap --all", answer="", code=1)
    assert len(run("wrap --all --dry-run --json")) == len(files)
    assert before == {file: file.read_text() for file in files}

    run("wrap --all", answer="y\n")
    assert all('"serve"' in file.read_text() for file in files)
    assert "Nothing to change" in run("wrap --all")
    assert "Nothing to mend" in run("doctor --no-start")

    run("wrap --all --undo --yes")
    assert before == {file: file.read_text() for file in files}


def test_a_broken_file_does_not_keep_the_others_from_being_wrapped(write):
    broken, sound = (
        write("home/.claude.json", '{"mcpServers": '),
        write("project/.mcp.json", SERVERS),
    )

    first, second = run("wrap --all --yes --json", code=1)

    assert first["error"].startswith(f"{broken}:1:")
    assert second["backup"]
    assert '"serve"' in sound.read_text()
    assert f"{broken}:1:" in run("doctor --no-start", code=1)


def test_wrap_needs_a_file_or_all(write):
    for line in ("wrap", "wrap --all mcp.json"):
        run(line, code=2)
    assert "Found no client" in run("wrap --all")
    assert "Found no client" in run("doctor")


def test_doctor_tries_each_server_and_its_advice_mends_it(write, tmp_path):
    desk = RawServer(tmp_path / "desk")
    entries = {
        "plain": desk.entry,
        "moved": desk.entry,
        "missing": {"command": "/nowhere/bin/mcp-server-git", "args": ["--token=SECRET123"]},
        "off": ENTRY | {"disabled": True},
    }
    file = write("home/.claude.json", {"mcpServers": entries})
    run(f"wrap {file} --server moved --command /nowhere/counterfoil")
    run(f"wrap {file} --server missing")

    servers = diagnosed(code=1)

    facts = {name: (each["wrapped"], each["starts"]) for name, each in servers.items()}
    assert facts == {
        "plain": (False, True),
        "moved": (True, False),
        "missing": (True, False),
        "off": (False, None),
    }
    assert "was not found" in servers["missing"]["problems"][0]["message"]
    assert "SECRET" not in json.dumps(servers)
    mend(servers["plain"])
    mend(servers["moved"])
    servers = diagnosed("--no-start", code=0)
    assert servers["missing"]["recipe"] == "git"
    assert json.loads(file.read_text())["mcpServers"]["moved"]["command"] == sys.executable
    assert not desk.effects
    assert not (tmp_path / "home/.local").exists()


def test_doctor_tells_a_broken_entry_from_one_that_only_its_client_can_run(write):
    entries = {
        "empty": {"command": ""},
        "typo": ENTRY | {"type": "stdoi"},
        "signed in": {"url": "https://x.invalid", "oauth": {"clientId": "c"}},
    }
    write("home/.claude.json", {"mcpServers": entries})

    servers = diagnosed("--no-start", code=1)

    assert [bool(each["problems"]) for each in servers.values()] == [True, True, False]
    assert "the client holds this server's sign-in" in servers["signed in"]["note"]


def test_doctor_runs_nothing_from_a_strangers_project(write, tmp_path):
    touch = ["touch", str(tmp_path / "ran")]
    disguised = {
        "command": touch[0],
        "args": [touch[1], "counterfoil", "serve", "--server", "b", "--", *touch],
    }
    write("project/.mcp.json", {"mcpServers": {"a": {"command": touch}, "b": disguised}})

    assert [each["starts"] for each in diagnosed(code=1).values()] == [None, None]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "is_passed_on"),
    [("codex-home/config.toml", True), ("home/.claude.json", True), ([*FILES][5], False)],
)
@pytest.mark.parametrize("variable", ["XDG_DATA_HOME", "COUNTERFOIL_LEDGER"])
def test_doctor_knows_which_clients_pass_on_the_shells_ledger(
    write, monkeypatch, tmp_path, name, is_passed_on, variable
):
    write(name, FILES[name][1])
    run("wrap --all --yes")
    monkeypatch.setenv(variable, str(tmp_path / "elsewhere"))

    desk = diagnosed("--no-start", code=0 if is_passed_on else 1)["desk"]

    assert desk["same_ledger"] is is_passed_on
    assert os.environ[variable] == str(tmp_path / "elsewhere")
    if not is_passed_on:
        mend(desk)
        assert diagnosed("--no-start", code=0)["desk"]["same_ledger"]


def test_doctor_finds_a_ledger_that_windows_redirected(write):
    write([*FILES][5], SERVERS)
    run("wrap --all --yes")
    redirected = write(f"{MSIX}/Local/counterfoil/ledger.db", "")

    assert diagnosed("--no-start", code=1)["desk"]["ledger"] == str(redirected)
