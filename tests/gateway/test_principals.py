"""Tokens name principals, and one principal never sees what is another's."""

import asyncio
import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from counterfoil.config.model import HttpOptions, JwtOptions
from counterfoil.gateway.http.auth import Authenticator, NotAuthenticatedError
from tests.support import programs
from tests.support.gateway import MODERN, operation_of, text_of
from tests.support.gateway_http import events_of, messages_of
from tests.support.issuer import AUDIENCE

TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob-0123456789abcdef"}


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


async def test_a_task_is_its_principals_own_even_if_the_server_shows_it_to_all(bench, issuer):
    task = {"taskId": "t-1", "status": "working"}
    scripts = {
        "write": [["result", {"task": task}]],
        "tasks/get": [["result", task]],
        "tasks/list": [["result", {"tasks": [task]}]],
    }
    desk = bench.server(http=True, scripts=scripts, capabilities={"tools": {}, "tasks": {}})
    tokens = TOKENS | {"local": "local-0123456789abcdef"}
    await bench.serve_http(http={"tokens": tokens, "jwt": issuer.options})
    bearers = (*tokens.values(), issuer.token(sub="local"))
    ann, *others = [await bench.caller(token=token).greet() for token in bearers]

    await ann.call("write", task={})

    assert (await ann.request("tasks/get", {"taskId": "t-1"}))["result"] == task
    assert (await ann.request("tasks/list"))["result"] == {"tasks": [task]}
    for other in others:
        assert (await other.request("tasks/list"))["result"] == {"tasks": []}
        for method in ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update"):
            assert "error" in await other.request(method, {"taskId": "t-1"})
    assert desk.received("tasks/cancel") == desk.received("tasks/update") == []


async def test_a_401_for_one_call_costs_nobody_else_a_call(bench):
    desk = bench.server(http=True)
    bench.entries["desk"]["headers"] = {"X-Api-Key": "key-0123456789"}
    await bench.serve_http(http={"tokens": TOKENS})
    ann, bob = (bench.caller(MODERN, token=token) for token in TOKENS.values())

    assert (await ann.call("write", {"script": [["status", 401]]}))["result"]["isError"]

    assert [text_of(await caller.call("write")) for caller in (bob, ann)] == ["done"] * 2
    assert "key-0123456789" in str(desk.events("received")[-1]["headers"])


async def is_accepted(issuer, token):
    authenticator = Authenticator(HttpOptions(jwt=JwtOptions(**issuer.options)))
    try:
        return bool(await authenticator.bearer(f"Bearer {token}".encode()))
    except NotAuthenticatedError:
        return False


async def test_an_rsa_key_signs_with_the_algorithm_that_it_names_or_else_with_any(issuer):
    key = rsa.generate_private_key(65537, 2048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "one"}
    tokens = [issuer.token(key, algorithm) for algorithm in ("RS256", "RS512", "PS256")]
    tokens += [issuer.token("s" * 32, "HS256"), issuer.token()]

    for named, expected in (
        ({}, [True, True, True, False, False]),
        ({"alg": "PS256"}, [False, False, True, False, False]),
        ({"use": "enc"}, [False] * 5),
    ):
        issuer.published = [public | named]
        assert [await is_accepted(issuer, token) for token in tokens] == expected


async def test_the_only_key_needs_no_kid(issuer):
    (named,) = issuer.published
    unnamed = {name: value for name, value in named.items() if name != "kid"}
    tokens = [issuer.token(kid=kid) for kid in (None, "one", "two")]
    tokens.append(issuer.token(ec.generate_private_key(ec.SECP256R1()), kid=None))

    for issuer.published, expected in (
        ([unnamed], [True, True, True, False]),
        ([named], [True, True, False, False]),
        ([named, named | {"kid": "three"}], [False, True, False, False]),
    ):
        assert [await is_accepted(issuer, token) for token in tokens] == expected
