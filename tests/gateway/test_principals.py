"""Tokens name principals, and one principal never sees what is another's."""

import asyncio
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import programs
from tests.support.gateway import MODERN, operation_of, text_of
from tests.support.gateway_http import events_of, messages_of

TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob-0123456789abcdef"}
AUDIENCE = "https://gateway.test/mcp"


class Issuer(HTTPServer):
    """Signs tokens, and serves its key set on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), KeySet)
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.status = 200
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.options = {"issuer": self.url, "audience": AUDIENCE, "jwks_url": f"{self.url}/keys"}

    def token(self, key=None, algorithm="ES256", **changes):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 600}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        key = self.key if key is None else key
        return jwt.encode(claims, key or None, algorithm, {"kid": "one"})


class KeySet(BaseHTTPRequestHandler):
    def do_GET(self):
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": [key | {"kid": "one"}]}).encode())


@pytest.fixture
def issuer():
    with Issuer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


async def status_with(bench, token):
    return (await bench.caller(MODERN, token=token).send("tools/call", {"name": "write"})).status


async def test_only_a_known_token_or_a_sound_jwt_gets_in(bench, issuer):
    desk = bench.server()
    gateway = await bench.serve_http(http={"tokens": TOKENS, "jwt": issuer.options})
    issuer.status = 500
    assert await status_with(bench, issuer.token()) == 503
    issuer.status = 200
    refused = [
        None,
        TOKENS["ann"][:-1],
        "a.b.c",
        issuer.token(iss="https://other.test"),
        issuer.token(aud="https://other.test"),
        issuer.token(exp=time.time() - 120),
        issuer.token(exp=None),
        issuer.token(sub=None),
        issuer.token(key=ec.generate_private_key(ec.SECP256R1())),
        issuer.token(key="s" * 32, algorithm="HS256"),
        issuer.token(key="", algorithm="none"),
    ]

    assert [await status_with(bench, token) for token in refused] == [401] * len(refused)
    assert desk.effects == []
    accepted = [TOKENS["ann"], issuer.token()]
    assert [await status_with(bench, token) for token in accepted] == [200, 200]

    metadata = await bench.http.get(
        bench.url.replace("mcp", ".well-known/oauth-protected-resource")
    )
    assert await metadata.json() == {"resource": AUDIENCE, "authorization_servers": [issuer.url]}
    await gateway.close()
    assert [each.operation.principal for each in await bench.histories()] == ["ann", "jwt:ann"]
    kept = "".join(gateway.log.items) + str(desk.events("received"))
    kept += bench.ledger.read_bytes().decode("latin-1")
    assert not [token for token in accepted if token in kept]


async def test_the_config_in_the_manual_works_as_it_stands(bench, monkeypatch):
    manual = (programs.ROOT / "docs" / "teams.md").read_text(encoding="utf-8")
    policy = json.loads(manual.split("```json")[1].split("```")[0])["counterfoil"]
    for principal, token in TOKENS.items():
        monkeypatch.setenv(f"{principal.upper()}_TOKEN", token)
    bench.server()
    await bench.serve_http(**policy)

    assert [await status_with(bench, token) for token in (*TOKENS.values(), None)] == [
        200,
        200,
        401,
    ]


async def test_a_token_that_a_reload_removes_stops_working_at_once(bench):
    bench.server()
    gateway = await bench.serve_http(http={"tokens": TOKENS})
    standing = await (await bench.caller(token=TOKENS["bob"]).greet()).get()

    bench.configure(http={"tokens": {"ann": TOKENS["ann"]}})
    await gateway.logged("was reloaded")

    assert await messages_of(standing) == []
    assert [await status_with(bench, token) for token in TOKENS.values()] == [200, 401]


async def test_keys_results_and_operations_are_each_principals_own(bench):
    desk = bench.server(http=True)
    await bench.serve_http(http={"tokens": TOKENS})
    ann, bob = (bench.caller(MODERN, token=token) for token in TOKENS.values())

    hers = await ann.call("write", idempotencyKey="same")
    his = await bob.call("write", idempotencyKey="same")
    lost = operation_of(await ann.call("write", {"script": [["status", 500]]}))["id"]

    assert len(desk.effects) == 2
    assert operation_of(hers)["id"] != operation_of(his)["id"]
    assert lost in text_of(await ann.call("counterfoil_status"))
    assert lost not in text_of(await bob.call("counterfoil_status"))
    assert "write" not in text_of(await bob.call("counterfoil_status", {"operation_id": lost}))


async def test_sessions_progress_and_questions_are_each_principals_own(bench):
    desk = bench.server()
    await bench.serve_http(http={"tokens": TOKENS})
    ann, bob = [
        await bench.caller(token=token, capabilities={"roots": {}}).greet()
        for token in TOKENS.values()
    ]
    his_stream = await bob.get()

    def call(*script):
        return {"name": "write", "arguments": {"script": script}, "_meta": {"progressToken": 1}}

    his = asyncio.create_task(bob.send("tools/call", call(["wait", "go"], "reply"), id=1))
    await desk.reaches("go")
    hers = events_of(
        await ann.send("tools/call", call(["progress", 1], ["ask", "roots/list"], "reply"), id=1)
    )
    _, (_, question) = await anext(hers), await anext(hers)

    def answer(name):
        return {"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [name]}}

    borrowed = {"Mcp-Session-Id": ann.headers["Mcp-Session-Id"]}
    assert (await bob.post(answer("bob's"), borrowed)).status == 404
    assert (await bob.get(borrowed)).status == 404
    await bob.post(answer("bob's"))
    await ann.post(answer("ann's"))
    desk.open("go")

    _, reply = await anext(hers)
    assert reply["result"]["structuredContent"]["answers"][0]["result"] == {"roots": ["ann's"]}
    assert text_of(await (await his).json()) == "done"
    await bench.http.delete(bench.url, headers=bob.headers)
    assert await messages_of(his_stream) == []


async def test_a_request_state_is_its_principals_own(bench):
    bench.server()
    await bench.serve_http(http={"tokens": TOKENS})
    ann, bob = (bench.caller(MODERN, token=t, capabilities={"roots": {}}) for t in TOKENS.values())
    arguments = {"script": [["ask", "roots/list"], "reply"]}
    asked = (await ann.call("write", arguments))["result"]
    answers = {key: {"roots": []} for key in asked["inputRequests"]}
    again = {"requestState": asked["requestState"], "inputResponses": answers}

    assert "not issued" in (await bob.call("write", arguments, **again))["error"]["message"]
    assert text_of(await ann.call("write", arguments, **again)) == "done"


async def test_a_task_is_its_principals_own_even_if_the_server_shows_it_to_all(bench):
    task = {"taskId": "t-1", "status": "working"}
    scripts = {
        "write": [["result", {"task": task}]],
        "tasks/get": [["result", task]],
        "tasks/list": [["result", {"tasks": [task]}]],
    }
    desk = bench.server(http=True, scripts=scripts, capabilities={"tools": {}, "tasks": {}})
    await bench.serve_http(http={"tokens": TOKENS})
    ann, bob = [await bench.caller(token=token).greet() for token in TOKENS.values()]

    await ann.call("write", task={})

    assert (await ann.request("tasks/get", {"taskId": "t-1"}))["result"] == task
    assert (await ann.request("tasks/list"))["result"] == {"tasks": [task]}
    assert (await bob.request("tasks/list"))["result"] == {"tasks": []}
    for method in ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update"):
        assert "error" in await bob.request(method, {"taskId": "t-1"})
    assert desk.received("tasks/cancel") == desk.received("tasks/update") == []
