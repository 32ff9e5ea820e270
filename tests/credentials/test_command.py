import asyncio
import sys

import psutil
import pytest

from counterfoil.credentials.interface import CredentialError
from counterfoil.credentials.providers import header_provider

URL = "https://desk.test/mcp"
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")


def provider_for(command, **options):
    return header_provider("desk", URL, static_headers={}, command=command, **options)


def python(program):
    return [sys.executable, "-S", "-c", program]


@posix
async def test_a_shell_command_learns_the_server_and_reason_but_not_the_key(tmp_path):
    (tmp_path / "headers.sh").write_text(
        r"""printf '{"A": "%s %s %s [%s]"}' "$COUNTERFOIL_SERVER_NAME" \
        "$CLAUDE_CODE_MCP_SERVER_URL" "$COUNTERFOIL_REFRESH_REASON" "$COUNTERFOIL_TOKEN_KEY" """
    )
    provider = provider_for("sh headers.sh", directory=tmp_path)
    first = await provider.fetch()
    provider.rejected(first, None)
    assert first == {"A": f"desk {URL} startup []"}
    assert await provider.fetch() == {"A": f"desk {URL} auth-failed []"}


async def test_a_command_may_state_a_lifetime_after_a_byte_order_mark():
    printed = b'\xef\xbb\xbf{"headers": {"A": "1"}, "ttlMs": 0}\r\n'
    provider = provider_for(python(f"import os; os.write(1, {printed!r})"))
    assert await provider.fetch() == {"A": "1"}
    assert provider.current() is None


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (python("import sys; print('canary'); sys.exit('canary')"), "exited with status 1"),
        (python("print('Bearer canary')"), "must print one JSON object"),
        (python("print('[\"canary\"]')"), "must print one JSON object"),
        (python("while True: print('canary' * 1000)"), "limit of 256 KiB"),
        (["no-such-program-for-headers"], "could not start"),
    ],
)
async def test_a_failing_command_is_explained_without_its_output(command, words, capfd):
    with pytest.raises(CredentialError, match=words) as error:
        await provider_for(command).fetch()
    assert "canary" not in f"{error.value} {capfd.readouterr()}"


@posix
@pytest.mark.parametrize("while_starting", [False, True])
async def test_giving_up_on_a_command_ends_its_children(tmp_path, while_starting):
    provider = provider_for("sleep 600 & echo $! > new; mv new pid; wait", directory=tmp_path)
    fetching = asyncio.create_task(provider.fetch())
    others = set(psutil.Process().children())
    while set(psutil.Process().children()) <= others:
        await asyncio.sleep(0)
    while not (tmp_path / "pid").exists():
        if not while_starting:  # Otherwise the loop stands still, with the pipes not yet connected.
            await asyncio.sleep(0.01)
    child = psutil.Process(int((tmp_path / "pid").read_text()))
    provider.cancel()
    with pytest.raises(CredentialError, match="cancelled"):
        await fetching
    async with asyncio.timeout(30):
        while is_alive(child):
            await asyncio.sleep(0.01)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
