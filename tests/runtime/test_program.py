"""The program as a process: its flags, and frames that no SDK would write."""

import json
import os
import socket
import subprocess

import pytest

from counterfoil.wire.content_length import ContentLength
from tests.support.stock_python import PATIENCE_S, RUNTIME, TOKEN


def frame(method, request_id=0, **params):
    message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return ContentLength().frame(json.dumps(message).encode())


def run(*arguments, stdin=b"", **environment):
    return subprocess.run(
        [RUNTIME, *arguments],
        input=stdin,
        capture_output=True,
        timeout=PATIENCE_S,
        env={**os.environ, **environment},
    )


def exchange(runtime, *frames):
    with socket.create_connection(("127.0.0.1", runtime.port), PATIENCE_S) as connection:
        connection.sendall(b"".join(frames))
        connection.shutdown(socket.SHUT_WR)
        received = connection.makefile("rb").read()
    return [json.loads(message) for message in ContentLength().feed(received)]


def test_it_takes_every_sdks_flags_and_writes_frames_only(tmp_path):
    flags = (
        "--headless --server --no-auto-update --no-auto-login --log-level none --stdio --remote"
        " --auth-token-env COPILOT_SDK_AUTH_TOKEN --session-idle-timeout 60 --newer=1"
    )
    requests = frame("ping") + ContentLength().frame(b"{oops") + frame("account.getQuota", "b")
    ended = run(*flags.split(), stdin=requests, COUNTERFOIL_LEDGER="", COPILOT_HOME=str(tmp_path))
    replies = {reply["id"]: reply for reply in map(json.loads, ContentLength().feed(ended.stdout))}
    assert (ended.returncode, ended.stderr) == (0, b"")
    assert isinstance(replies[0]["result"]["timestamp"], int)
    assert [replies[each]["error"]["code"] for each in (None, "b")] == [-32700, -32601]
    assert (tmp_path / "counterfoil" / "ledger.db").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--deny-tool", "shell"], b"--deny-tool is not supported"),
        (["--config", "missing.json"], b"missing.json"),
        (["--port", "{port}"], b"Cannot listen on port"),
    ],
)
def test_a_start_that_cannot_work_says_why(runtime, arguments, problem):
    ended = run(*(argument.format(port=runtime.port) for argument in arguments))
    assert (ended.returncode > 0, ended.stdout) == (True, b"")
    assert problem in ended.stderr
    assert b"Traceback" not in ended.stderr


def test_nothing_is_served_before_the_token(runtime):
    replies = exchange(
        runtime,
        frame("session.list", 0),
        frame("connect", 1, token="wrong"),
        frame("status.get", 2),
        frame("connect", 3, token=TOKEN),
        frame("status.get", 4),
    )
    assert [reply["id"] for reply in replies if "result" in reply] == [3, 4]
    assert [reply["error"]["code"] for reply in replies if "error" in reply] == [-32001] * 3
