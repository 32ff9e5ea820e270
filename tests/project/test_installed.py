"""What a new user does from the README, with no extras and away from the checkout."""

import asyncio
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
from tests.support.gateway import operation_of, running_gateway, write_config
from tests.support.programs import ROOT, require
from tests.support.vendors import Vendor, answer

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


ASK_A_MODEL = """
import asyncio, counterfoil, sys
async def main(url, api):
    model = counterfoil.Model("any", base_url=url, api_key="dummy", api=api)
    async with counterfoil.Runtime.in_process(ledger="calls.db") as runtime:
        session = await runtime.create_session(counterfoil.SessionOptions(model=model))
        print(await session.send_and_wait("Hi"))
asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("api", ["completions", "responses", "anthropic"])
async def test_no_provider_needs_an_extra(programs, tmp_path, api):
    async with Vendor() as vendor:
        vendor.add(answer("messages" if api == "anthropic" else api, True, "Hello."))
        command = programs / "python", "-c", ASK_A_MODEL, vendor.url, api
        assert await asyncio.to_thread(run, *command, cwd=tmp_path) == "Hello.\n"


async def test_a_gateway_loads_no_model_client(desk, tmp_path):
    config = write_config(tmp_path / "mcp.json", {"desk": desk.entry})
    (tmp_path / "blocked").mkdir()
    for package in ("openai", "anthropic"):
        (tmp_path / "blocked" / f"{package}.py").write_text("import os; os._exit(1)")
    env = {"PYTHONPATH": str(tmp_path / "blocked")}
    async with running_gateway(config, tmp_path / "calls.db", env=env) as gateway:
        reply = await gateway.call("create_ticket", {"title": "no model"})
    assert operation_of(reply)["outcome"] == "executed"


def test_it_installs_from_a_git_url(tmp_path):
    require((ROOT / ".git").exists(), "a git checkout")
    programs = install(tmp_path / "venv", f"git+{ROOT.as_uri()}")
    assert (
        run(programs / "counterfoil", "--version", cwd=tmp_path) == f"counterfoil {__version__}\n"
    )
