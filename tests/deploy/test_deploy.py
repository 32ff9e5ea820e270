"""The files in deploy/, as far as they can be tried without a container engine or systemd."""

import asyncio
import contextlib
import json
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import aiohttp

from tests.support.gateway import MODERN, operation_of, running_gateway
from tests.support.gateway_http import HttpCaller, events_of
from tests.support.programs import ROOT, TOOLS, require
from tests.support.upstream import RawServer, eventually

DEPLOY = ROOT / "deploy"
HOST = "mcp.example.com"
SECRETS = {"ANN_TOKEN": "ann-0123456789", "BOB_TOKEN": "bob-0123456789", "PGPASSWORD": "dummy"}
DRAIN_S = int(
    json.loads((DEPLOY / "config/team.json").read_text())["counterfoil"]["drain"].removesuffix("s")
)


def program(name):
    return require(shutil.which(name, path=TOOLS / "deploy/bin") or shutil.which(name), name)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_compose_needs_its_secrets_and_publishes_only_the_proxy(tmp_path):
    copy = shutil.copytree(DEPLOY, tmp_path / "deploy")
    command = [program("docker-compose"), "config", "--format", "json"]
    example, options = (DEPLOY / "env.example").read_text(), {"cwd": copy, "env": {"HOME": copy}}
    (copy / ".env").write_text(example)
    assert "PGPASSWORD" in run(*command, **options).stderr

    (copy / ".env").write_text(example + "".join(f"{n}={v}\n" for n, v in SECRETS.items()))
    services = json.loads(run(*command, **options).stdout)["services"]

    gateway = services["gateway"]
    assert [name for name, service in services.items() if "ports" in service] == ["proxy"]
    assert gateway["environment"].items() >= SECRETS.items()
    assert Path(gateway["build"]["context"], gateway["build"]["dockerfile"]).is_file()
    assert int(gateway["stop_grace_period"].removesuffix("s")) > DRAIN_S


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    text = (DEPLOY / "counterfoil.service").read_text()
    unit = tmp_path / "counterfoil.service"
    unit.write_text(text.replace("/opt/counterfoil/bin", str(Path(sys.executable).parent)))

    verified = run(program("systemd-analyze"), "verify", unit)

    assert (verified.returncode, unit.name in verified.stderr) == (0, False), verified.stderr
    assert int(text.split("TimeoutStopSec=")[1].split()[0]) > DRAIN_S


@contextlib.asynccontextmanager
async def proxy_before(gateway_url, directory):
    """Caddy on loopback, with a certificate of its own. Gives its port."""
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST}"
    request += f" -addext subjectAltName=DNS:{HOST} -keyout key.pem -out cert.pem"
    subprocess.run([program("openssl"), *request.split()], cwd=directory, check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = {
        "HOME": str(directory),
        "TLS_DIRECTORY": str(directory),
        "GATEWAY_HOST": HOST,
        "GATEWAY_ADDRESS": gateway_url.split("/")[2],
        "PROXY_BIND": "127.0.0.1",
        "PROXY_PORT": str(port),
    }
    command = [program("caddy"), "run", "--config", DEPLOY / "Caddyfile"]
    log = directory / "caddy.log"
    with log.open("w") as output:
        caddy = await asyncio.create_subprocess_exec(*command, env=environment, stderr=output)
    try:
        await eventually(lambda: "serving initial" in log.read_text() or caddy.returncode)
        assert caddy.returncode is None, log.read_text()
        yield port
    finally:
        with contextlib.suppress(ProcessLookupError):
            caddy.kill()
        await caddy.wait()


class Loopback(aiohttp.ThreadedResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        return await super().resolve("127.0.0.1", port, socket.AF_INET)


async def test_calls_progress_stop_and_a_drain_pass_through_tls(tmp_path, postgres_url):
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        desk = stack.enter_context(RawServer(tmp_path / "desk")).listen()
        serving = (DEPLOY / "config/team.json", postgres_url, "--http", "127.0.0.1:0")
        gateway = await enter(running_gateway(*serving, env=SECRETS | {"DESK_URL": desk.url}))
        origin = f"https://{HOST}:{await enter(proxy_before(await gateway.url(), tmp_path))}"
        trusting = ssl.create_default_context(cafile=tmp_path / "cert.pem")
        connector = aiohttp.TCPConnector(ssl=trusting, resolver=Loopback())
        http = await enter(aiohttp.ClientSession(connector=connector))
        ann = HttpCaller(http, f"{origin}/mcp", MODERN, token=SECRETS["ANN_TOKEN"])
        bob = await HttpCaller(http, f"{origin}/mcp", token=SECRETS["BOB_TOKEN"]).greet()

        paths = ("readyz", "mcp", "metrics")
        assert [(await http.get(f"{origin}/{path}")).status for path in paths] == [200, 401, 404]
        assert operation_of(await ann.call("write"))["outcome"] == "executed"

        script = {"script": [["progress", 1], ["wait", "never"]]}
        call = {"name": "write", "arguments": script, "_meta": {"progressToken": 1}}
        async with asyncio.timeout(60):
            response = await ann.send("tools/call", call)
            _, first = await anext(events_of(response))
        assert first["method"] == "notifications/progress"
        response.close()
        await eventually(lambda: desk.received("notifications/cancelled"))

        slow = asyncio.create_task(bob.call("write", {"script": [["wait", "go"], "reply"]}))
        await desk.reaches("go")
        gateway.process.terminate()
        await gateway.logged("Stopping")
        assert (await http.get(f"{origin}/readyz")).status == 503
        desk.open("go")
        assert (operation_of(await slow)["outcome"], await gateway.exited()) == ("executed", 0)
