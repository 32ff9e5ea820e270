"""`wrap --hooks`, its `--undo`, and what `doctor` says."""

import json
import subprocess

import pytest
from click.testing import CliRunner

from counterfoil.cli.root import root

FOLDERS = (".codex", ".claude", ".gemini", ".copilot", ".config/opencode")
OWN = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}'
SETTINGS = [
    '{\r\n  // mine\r\n  "theme": "dark"\r\n}\r\n',
    f'\ufeff{{\n  "hooks": {{\n    "PreToolUse": [\n      {OWN} // mine\n    ]\n  }},\n}}\n',
]


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "COPILOT_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for folder in FOLDERS:
        (tmp_path / folder).mkdir(parents=True)
    return tmp_path


def run(*words, code=0, **options):
    result = CliRunner().invoke(root, words, **options)
    assert result.exit_code == code, result.output
    return result.output


def files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("undo", [[], ["--hooks"], ["--all", "--yes"]])
def test_undo_leaves_every_file_as_it_was(home, settings, undo):
    (home / ".claude/settings.json").write_bytes(settings.encode())
    before = files(home)

    assert "dry run" in run("wrap", "--hooks", "--dry-run")
    assert files(home) == before
    said = run("wrap", "--hooks")
    assert (said.count("installed"), "/hooks" in said, len(files(home))) == (5, True, 5)
    assert "Nothing to change" in run("wrap", "--hooks")
    assert run("wrap", "--hooks", "--ledger", "other.db").count("updated") == 5

    assert run("wrap", "--undo", *undo).count("removed") == 5
    assert files(home) == before


def test_the_users_own_hooks_keep_their_place(home):
    (file := home / ".codex/hooks.json").write_text(f'{{"hooks": {{"PreToolUse": [{OWN}]}}}}')
    (home / ".codex/config.toml").write_text('model = "any"\n')

    run("wrap", ".codex/config.toml", "--hooks")

    theirs, ours = json.loads(file.read_text())["hooks"]["PreToolUse"]
    assert theirs == json.loads(OWN)
    assert "hook --client codex" in ours["hooks"][0]["command"]
    assert len(files(home)) == 2


def test_undo_of_a_projects_file_removes_its_clients_hooks_and_says_so(home):
    (file := home / "app/.mcp.json").parent.mkdir()
    file.write_text('{"mcpServers": {"a": {"command": "a"}, "b": {"command": "b"}}}')
    run("wrap", str(file), "--hooks")

    assert "hooks" not in run("wrap", str(file), "--undo", "--server", "a").replace(str(home), "")
    assert (home / ".claude/settings.json").exists()
    assert "for all projects" in run("wrap", str(file), "--undo")
    assert not (home / ".claude/settings.json").exists()


def test_all_asks_before_it_installs(home):
    assert "Claude Code's hooks" in run("wrap", "--all", "--hooks", input="n\n", code=1)
    assert files(home) == {}

    run("wrap", "--all", "--hooks", input="y\n")
    assert len(files(home)) == 5


@pytest.mark.parametrize(
    ("hooks", "error"),
    [
        ("[]", "1:2: hooks: expected an object"),
        ('{"AfterTool": {"a": 1}}', "1:12: hooks.AfterTool"),
    ],
)
def test_a_broken_file_is_named_and_the_others_are_done(home, hooks, error):
    (home / ".gemini/settings.json").write_text(f'{{"hooks": {hooks}}}')

    result = CliRunner().invoke(root, ["wrap", "--hooks"])

    assert result.exit_code != 0
    assert result.output.count("installed") == 4
    assert f"settings.json:{error}" in result.output


def test_a_hook_whose_program_is_gone_denies_nothing_and_doctor_finds_it(home):
    (home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    assert "they stay off" in run("wrap", "--hooks", "--command", "gone/counterfoil")

    installed = json.loads((home / ".copilot/hooks/counterfoil.json").read_text())
    line = installed["hooks"]["preToolUse"][0]["bash"]
    assert "not guarded" in json.loads(subprocess.check_output(line, shell=True)).popitem()[1]
    said = run("doctor", code=1)
    assert (said.count("gone/counterfoil does not run"), said.count("turned off")) == (5, 1)
