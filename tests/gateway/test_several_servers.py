"""Prompts, resources, subscriptions and tasks find their own server among several."""

import pytest

from counterfoil.gateway.catalog import fits
from tests.support.gateway import LEGACY, MODERN, operation_of
from tests.support.upstream import eventually

OFFERS = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}, "logging": {}}
UPDATED = "notifications/resources/updated"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


def library(bench, name, **settings):
    scripts = {
        "prompts/list": [["result", {"prompts": [{"name": "greet", "x-new": 1}]}]],
        "resources/list": [["result", {"resources": [{"uri": f"{name}://top", "name": "top"}]}]],
        "resources/templates/list": [
            ["result", {"resourceTemplates": [{"uriTemplate": name + "://page/{n}", "name": "p"}]}]
        ],
    }
    offers = OFFERS | {"tools": {"listChanged": True}}
    return bench.server(
        name, capabilities=offers, scripts=scripts | settings.pop("scripts", {}), **settings
    )


def announcing(method, params=None):
    return {"script": [["announce", method, params], "reply"]}


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_lists_are_joined_and_each_request_reaches_its_owner(bench, version):
    old = library(bench, "old", scripts={"resources/read": [["error", -32002, "Not here"]]})
    new = library(bench, "new", eras=["modern"])
    gateway = await bench.serve(version=version)

    async def result(method, **params):
        return (await gateway.request(method, params))["result"]

    assert (await result("resources/read", uri="new://page/7"))["echo"]["uri"] == "new://page/7"
    assert old.received("resources/read") == []
    assert (await result("resources/read", uri="link://unlisted"))["echo"]
    missing = await gateway.request("resources/read", {"uri": "old://top"})
    assert missing["error"]["code"] == (-32602 if version == MODERN else -32002)

    prompts = (await result("prompts/list"))["prompts"]
    assert prompts == [{"name": f"{name}__greet", "x-new": 1} for name in ("old", "new")]
    resources = (await result("resources/list"))["resources"]
    assert [resource["uri"] for resource in resources] == ["old://top", "new://top"]
    await result("prompts/get", name="new__greet")
    await result("completion/complete", ref={"type": "ref/prompt", "name": "old__greet"})
    await result("completion/complete", ref={"type": "ref/resource", "uri": "new://page/{n}"})

    assert [sent["params"]["name"] for sent in new.received("prompts/get")] == ["greet"]
    assert [sent["params"]["ref"]["name"] for sent in old.received("completion/complete")] == [
        "greet"
    ]
    assert len(new.received("completion/complete")) == 1
    assert gateway.greeting["instructions"] == "# old\n\nMind the gap.\n\n# new\n\nMind the gap."
    assert (await gateway.request("prompts/get", {"name": "greet"}))["error"]["code"] == -32602
    assert (await gateway.request("x/new"))["error"]["code"] == -32601


async def test_a_server_whose_list_fails_or_hangs_is_left_out_of_it(bench):
    library(bench, "good")
    library(bench, "failing", scripts={"prompts/list": ["error"]})
    library(bench, "hanging", scripts={"prompts/list": [["wait", "never"]]})
    gateway = await bench.serve()

    prompts = (await gateway.request("prompts/list"))["result"]["prompts"]

    assert [prompt["name"] for prompt in prompts] == ["good__greet"]
    assert await gateway.logged("failing: It broke")
    assert await gateway.logged("hanging: did not answer")


async def test_a_slow_starter_is_announced_when_it_arrives(bench):
    bench.server("quick")
    slow = bench.server("slow", scripts={"initialize": [["wait", "go"], "serve"]})
    gateway = await bench.serve()
    assert "prompts" in gateway.greeting["capabilities"]
    await gateway.request("ping")

    slow.open("go")

    await gateway.incoming("notifications/tools/list_changed")
    await gateway.incoming("notifications/prompts/list_changed")
    assert "slow__write" in await gateway.tool_names()


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_legacy_caller_follows_changes_and_sets_the_log_level(bench, era):
    library(bench, "other")
    desk = library(bench, "desk", eras=[era])
    gateway = await bench.serve()

    await gateway.request("logging/setLevel", {"level": "warning"})
    assert (await gateway.request("resources/subscribe", {"uri": "desk://top"}))["result"] == {}
    await gateway.call("desk__write", announcing(UPDATED, {"uri": "desk://top"}))
    assert (await gateway.incoming(UPDATED))["params"] == {"uri": "desk://top"}
    desk.configure(tools=[{"name": "write"}, {"name": "fresh"}])
    await gateway.call("desk__write", announcing("notifications/tools/list_changed"))
    await gateway.incoming("notifications/tools/list_changed")

    assert "desk__fresh" in await gateway.tool_names()
    assert "warning" in str(desk.events("received"))


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_modern_caller_hears_only_what_it_listens_for(bench, era):
    library(bench, "other")
    library(bench, "desk", eras=[era])
    gateway = await bench.serve(version=MODERN)
    wishes = {"resourceSubscriptions": ["desk://top", "nobody://has"]}

    gateway.send("subscriptions/listen", {"notifications": wishes}, id="ear")
    first = await gateway.messages.take(lambda _: True)
    await gateway.call("desk__write", announcing("notifications/prompts/list_changed"))
    await gateway.call("desk__write", announcing(UPDATED, {"uri": "desk://page/1"}))
    await gateway.call("desk__write", announcing(UPDATED, {"uri": "desk://top"}))
    second = await gateway.messages.take(lambda _: True)
    gateway.process.terminate()

    tag = {SUBSCRIPTION: "ear"}
    assert first["method"] == "notifications/subscriptions/acknowledged"
    honoured = {"resourceSubscriptions": ["desk://top"]}
    assert first["params"] == {"notifications": honoured, "_meta": tag}
    assert second["params"] == {"uri": "desk://top", "_meta": tag}
    assert (await gateway.reply("ear"))["result"]["_meta"][SUBSCRIPTION] == "ear"


async def test_cancelling_a_read_cancels_it_upstream(bench):
    desk = bench.server(scripts={"resources/read": [["wait", "go"], "serve"]})
    gateway = await bench.serve()
    id = gateway.send("resources/read", {"uri": "a://b"})
    await desk.reaches("go")

    gateway.cancel(id)

    await eventually(lambda: desk.received("notifications/cancelled"))
    desk.open("go")
    await gateway.call("read")
    assert gateway.messages.items == []


async def test_a_task_is_followed_on_its_own_server_even_by_the_next_gateway(bench):
    task = {"taskId": "t-1", "status": "working", "pollInterval": 50}
    scripts = {"write": ["effect", ["result", {"task": task}]], "tasks/get": [["result", task]]}
    other = bench.server("other")
    desk = bench.server(http=True, scripts=scripts)
    gateway = await bench.serve()
    started = await gateway.call("desk__write", task={})
    await gateway.close()

    gateway = await bench.serve()
    assert (await gateway.request("tasks/get", {"taskId": "t-1"}))["result"] == task
    assert (await gateway.request("tasks/get", {"taskId": "t-2"}))["error"]["code"] == -32602

    assert started["result"]["task"] == task
    assert operation_of(started)["outcome"] == "pending"
    assert len(desk.effects) == 1
    assert other.received("tasks/get") == []


@pytest.mark.parametrize(
    ("template", "uri", "expected"),
    [
        ("a://x/{id}/data", "a://x/7/data", True),
        ("a://x/{id}/data", "a://x/7/other", False),
        ("a://x/{id}/data", "a://x/data", False),
        ("a://{+path}{?q}", "a://x/y?q=1", True),
        ("a://{x}-{y}.txt", "a://1.txt", False),
        ("a://x", "a://x/y", False),
    ],
)
def test_a_uri_fits_a_template_by_its_literal_parts(template, uri, expected):
    assert fits(uri, template) == expected
