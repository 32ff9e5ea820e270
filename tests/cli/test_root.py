"""The command line as a whole: what it imports, how it fails, and how it logs."""

import json
import os
import subprocess
import sys

from counterfoil.version import __version__


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def test_version_and_help(run):
    assert run("--version").stdout == f"counterfoil {__version__}\n"
    assert "wrap" in run("--help").stdout
    assert "did you mean 'ledger'?" in run("leger", code=2).stderr


def test_serve_imports_no_other_command_and_nothing_heavy():
    code = "import sys, counterfoil.cli.root, counterfoil.cli.serve; print(*sys.modules)"
    unwanted = {"rich", "mcp", "aiohttp", "uvicorn", "tomlkit", "dotenv", "cryptography"}
    unwanted |= {f"counterfoil.cli.{name}" for name in ("ops", "check", "wrap", "demo")}
    assert not unwanted & set(python(code).split())


def test_an_expected_failure_is_one_line_on_stderr(run, tmp_path):
    done = run("serve", "--config", tmp_path / "\x1b[2Jmissing.json", code=1)
    assert done.stdout == ""
    assert done.stderr.endswith("\\u001b[2Jmissing.json: no such file. Check the path.\n")


def test_serve_does_not_start_when_no_entry_can_be_used(run, tmp_path):
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {"a": {"command": "${NOT_SET_ANYWHERE}"}}}))
    assert "NOT_SET_ANYWHERE is not set" in run("serve", "--config", config, code=1).stderr


def test_completion(run):
    assert "_COUNTERFOIL_COMPLETE" in run("completion", "zsh").stdout
    asking = {"_COUNTERFOIL_COMPLETE": "bash_complete", "COMP_WORDS": "counterfoil ops re"}
    answer = run(env=os.environ | asking | {"COMP_CWORD": "2"}).stdout
    assert answer.split() == ["plain,release", "plain,resolve"]


def test_completing_a_command_imports_none(run):
    asking = {"_COUNTERFOIL_COMPLETE": "bash_complete", "COMP_WORDS": "counterfoil con"}
    done = run(env=os.environ | asking | {"COMP_CWORD": "1", "PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.split() == ["plain,console", "plain,connectors"]
    assert "counterfoil.engine" not in done.stderr


def test_the_console_creates_no_ledger_that_a_variable_names(run, tmp_path):
    named = os.environ | {"COUNTERFOIL_LEDGER": str(tmp_path / "mistyped.db")}
    assert "There is no ledger" in run("console", code=1, env=named, timeout=60).stderr


def test_logs_are_json_on_request_and_libraries_stay_quiet():
    code = """
import logging
from counterfoil.cli.logs import configure_logging
configure_logging("debug", "json")
logging.getLogger("aiohttp").debug("Authorization: SECRET")
logging.getLogger("counterfoil.x").debug("two\\nlines")
"""
    line = json.loads(python(code))
    assert (line["level"], line["message"]) == ("debug", "two\nlines")
