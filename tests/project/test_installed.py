"""What a new user does from the README, with no extras and away from the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import textwrap
import urllib.request
from http.cookiejar import CookieJar

import pytest

from counterfoil.testing import TicketDesk
from counterfoil.version import __version__
from tests.support.programs import ROOT, require

README = (ROOT / "README.md").read_text("utf-8")


def run(*command, cwd=None, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": cwd, "env": inherited | environment, "capture_output": True, "text": True}
    done = subprocess.run(command, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    return run(require(shutil.which("uv"), "uv on PATH"), "--quiet", *arguments)


def install(directory, requirement, *options):
    uv("venv", "--python", ROOT / ".venv" / "bin" / "python", directory)
    pins = ROOT / "requirements.lock"
    uv("pip", "install", "--python", directory, "--constraints", pins, *options, requirement)
    return directory / "bin"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    uv("build", "--wheel", "--out-dir", directory, ROOT)
    return install(directory / "venv", next(directory.glob("*.whl")), "--compile-bytecode")


def test_the_demo(programs, tmp_path):
    assert "Duplicate tickets: 0 through" in run(programs / "counterfoil", "demo", cwd=tmp_path)


def test_the_readme_from_wrap_to_the_console(programs, tmp_path):
    ledger = {"COUNTERFOIL_LEDGER": str(tmp_path / "calls.db")}
    (snippet,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    body = textwrap.indent(snippet, "    ")
    script = f"import asyncio, counterfoil\nasync def main():\n{body}asyncio.run(main())"
    wrap, doctor, ops = (
        [programs / "counterfoil", *shlex.split(line)]
        for line in re.findall(r"^counterfoil (.*?) +#", README, re.MULTILINE)
    )
    home = tmp_path / "home"
    (home / ".cursor").mkdir(parents=True)
    # No variable may lead `wrap --all` to the clients of the person who runs the tests.
    user = ["env", "-i", f"HOME={home}", f"PATH={programs}:{os.defpath}"]
    with TicketDesk(tmp_path / "desk") as desk:
        for config in (home / ".cursor" / "mcp.json", tmp_path / "mcp.json"):
            config.write_text(json.dumps({"mcpServers": {"desk": desk.entry}}))
        run(*user, *wrap, "--yes", cwd=home)
        assert str(programs) in (home / ".cursor" / "mcp.json").read_text()
        assert "desk" in run(*user, *doctor, cwd=home)
        for _ in range(2):
            run(programs / "python", "-c", script, cwd=tmp_path)
        assert [ticket.title for ticket in desk.tickets()] == ["Printer on fire"]
    assert "executed" in run(*ops, cwd=tmp_path, **ledger)

    command = [programs / "counterfoil", "console", "--ledger", tmp_path / "calls.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
        try:
            browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(CookieJar()))
            with browser.open(console.stdout.readline().strip()) as page:
                assert b"<title>counterfoil" in page.read()
        finally:
            console.terminate()


def test_the_runtime_needs_no_extra(programs, tmp_path):
    request = '{"jsonrpc":"2.0","id":1,"method":"connect","params":{}}'
    command = [programs / "counterfoil-runtime", "--stdio", "--ledger", tmp_path / "calls.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as runtime:
        runtime.stdin.write(f"Content-Length: {len(request)}\r\n\r\n{request}".encode())
        runtime.stdin.flush()
        size = int(runtime.stdout.readline().split()[1])
        assert json.loads(runtime.stdout.read(size + 2))["result"]["protocolVersion"] == 3


def test_it_installs_from_a_git_url(tmp_path):
    require((ROOT / ".git").exists(), "a git checkout")
    programs = install(tmp_path / "venv", f"git+{ROOT.as_uri()}")
    assert (
        run(programs / "counterfoil", "--version", cwd=tmp_path) == f"counterfoil {__version__}\n"
    )
