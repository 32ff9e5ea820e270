"""A repeat is found after its server's settings or its tool's policy have changed."""

import pytest

import counterfoil
from tests.promise.conftest import DIES
from tests.support.gateway import operation_of, running_gateway, text_of, write_config
from tests.support.upstream import RawServer, eventually

KEYED = {"title": "a"}


def is_refused(reply, changed):
    claims_nothing = operation_of(reply) == {"id": None, "outcome": None, "replayed": False}
    return claims_nothing and reply["result"]["isError"] and changed in text_of(reply)


async def make_a_key_and_a_hold(gateway):
    assert operation_of(await gateway.call("write", KEYED, key="K"))["outcome"] == "executed"
    assert operation_of(await gateway.call("write", DIES))["outcome"] == "unconfirmed"


CHANGES = {
    "its directory": lambda project: {"entry": {"cwd": str(project.desk.directory)}},
    "the variable LOG_LEVEL": lambda _: {"entry": {"env": {"LOG_LEVEL": "debug"}}},
    "its arguments": lambda project: {"entry": {"args": [*project.desk.args, "desk@2.0"]}},
    "its scope": lambda _: {"policy": {"scope": "production"}},
    "the variable DATABASE_URL": lambda _: {"env": {"DATABASE_URL": "postgresql://db/other"}},
}


@pytest.mark.parametrize("changed", CHANGES)
async def test_after_a_change_a_repeat_is_neither_run_nor_replayed(project, changed):
    async with project.serve() as gateway:
        await make_a_key_and_a_hold(gateway)
    async with project.serve(**CHANGES[changed](project)) as gateway:
        assert is_refused(await gateway.call("write", KEYED, key="K"), changed)
        assert is_refused(await gateway.call("write", DIES), changed)
        assert project.effects == 2
        for key in (None, "another"):
            assert operation_of(await gateway.call("write", KEYED, key=key))["replayed"] is False
        assert project.effects == 4


@pytest.mark.parametrize("changed", ["its directory", "the variable DATABASE_URL"])
async def test_a_person_says_that_it_is_the_same_destination(project, changed):
    async with project.serve() as gateway:
        await make_a_key_and_a_hold(gateway)
    async with project.serve(**CHANGES[changed](project)) as gateway:
        await project.say("same", text_of(await gateway.call("write", KEYED, key="K")))
        replayed = operation_of(await gateway.call("write", KEYED, key="K"))
        assert (replayed["outcome"], replayed["replayed"]) == ("executed", True)
        assert "was held" in text_of(await gateway.call("write", DIES))
    assert project.effects == 2


@pytest.mark.parametrize("changed", ["its directory", "the variable DATABASE_URL"])
async def test_at_a_new_destination_each_key_runs_once_more(project, changed):
    async with project.serve() as gateway:
        old = operation_of(await gateway.call("write", KEYED, key="K"))["id"]
    async with project.serve(**CHANGES[changed](project)) as gateway:
        await project.say("new", text_of(await gateway.call("write", KEYED, key="K")))
        new, again = [operation_of(await gateway.call("write", KEYED, key="K")) for _ in "12"]
    async with project.serve() as gateway:
        back = operation_of(await gateway.call("write", KEYED, key="K"))
    assert (again["id"], back["id"], project.effects) == (new["id"], old, 2)
    assert new["id"] != old


async def test_a_reload_keeps_the_keys_too(project):
    async with project.serve() as gateway:
        await gateway.call("write", KEYED, key="K")
        entry = {**project.desk.entry, "env": {"LOG_LEVEL": "debug"}}
        write_config(project.config, {"desk": entry}, drain=0.1)
        await eventually(lambda: project.desk.events("eof"))
        assert is_refused(await gateway.call("write", KEYED, key="K"), "LOG_LEVEL")
    assert project.effects == 1


async def test_a_setting_that_only_looks_like_a_secret_counts(project):
    async with project.serve({"env": {"S3_KEY_PREFIX": "staging"}}) as gateway:
        await gateway.call("write", KEYED, key="K")
    async with project.serve({"env": {"S3_KEY_PREFIX": "production"}}) as gateway:
        reply = await gateway.call("write", KEYED, key="K")
    assert is_refused(reply, "S3_KEY_PREFIX")
    assert "staging" not in text_of(reply)


async def test_what_names_no_destination_changes_nothing(project):
    for n in "12":
        names = ["SHLVL", "TERM_SESSION_ID", "HOSTNAME", "SSH_AUTH_SOCK", "ANTHROPIC_BASE_URL"]
        names += ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "LOG_FILE_PATH"]
        names += ["CELERY_BROKER_URL", "CIRCLE_BUILD_URL", "OLLAMA_HOST", "JUPYTER_SERVER_URL"]
        env = dict.fromkeys(names, n) | {"DATABASE_URL": f"postgresql://me:secret{n}@db/one"}
        async with project.serve({"env": {"DESK_API_KEY": f"secret{n}"}}, env=env) as gateway:
            assert operation_of(await gateway.call("write", KEYED, key="K"))["id"]
    assert project.effects == 1


async def test_an_unchanged_scope_is_the_same_destination(project):
    for n in "12":
        changed = {"env": {"VERSION": n}}
        async with project.serve(changed, {"scope": "main"}, env={"DESK_URL": n}) as gateway:
            assert operation_of(await gateway.call("write", KEYED, key="K"))["id"]
    assert project.effects == 1


async def test_two_projects_run_side_by_side_and_equal_entries_share(project, tmp_path):
    other = RawServer(tmp_path / "other")
    replayed = []
    for name, server in (("one", project.desk), ("two", other), ("copy", project.desk)):
        config = write_config(tmp_path / f"{name}.json", {"db": server.entry})
        async with running_gateway(config, project.ledger) as gateway:
            replayed.append(operation_of(await gateway.call("write", KEYED, key="K"))["replayed"])
    assert (replayed, project.effects, len(other.effects)) == ([False, False, True], 1, 1)


async def test_two_servers_with_one_scope_never_get_each_others_reply(project, tmp_path):
    eu, us = project.desk, RawServer(tmp_path / "us")
    policy = {name: {"scope": "production"} for name in ("eu", "us")}
    config = write_config(project.config, {"eu": eu.entry, "us": us.entry}, servers=policy)
    async with running_gateway(config, project.ledger) as gateway:
        await gateway.call("eu__write", KEYED, key="K")
        refused = await gateway.call("us__write", KEYED, key="K")
        assert is_refused(refused, "its name, which was 'eu'")
        await project.say("new", text_of(refused))
        for name in ("us", "eu", "us"):
            await gateway.call(f"{name}__write", KEYED, key="K")
    assert (len(eu.effects), len(us.effects)) == (1, 1)


async def test_a_renamed_server_keeps_what_its_scope_has(project):
    for name in ("desk", "helpdesk"):
        servers = {name: project.desk.entry}
        config = write_config(project.config, servers, servers={name: {"scope": "main"}})
        async with running_gateway(config, project.ledger) as gateway:
            assert operation_of(await gateway.call("write", KEYED, key="K"))["id"]
    assert project.effects == 1


RULES = [{"identity": ["title"]}, {"key_argument": "operation_id"}, {"redact": ["title"]}]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: next(iter(rule)))
@pytest.mark.parametrize("added", [True, False], ids=["added", "removed"])
async def test_a_hold_and_a_key_outlast_a_change_of_policy(project, rule, added):
    dies = {"title": "first", "operation_id": "x", **DIES}
    keyed = {"title": "second", "operation_id": "y"}
    for tool in (None, rule) if added else (rule, None):
        async with project.serve(tool=tool) as gateway:
            assert operation_of(await gateway.call("write", dies))["outcome"] == "unconfirmed"
            reply = await gateway.call("write", keyed, key="K")
            assert operation_of(reply)["outcome"] == "executed"
    assert project.effects == 2


async def test_a_verdict_that_is_taken_back_forgets_no_key(project):
    async with project.serve() as gateway:
        await gateway.call("write", KEYED, key="K")
    elsewhere = CHANGES["the variable DATABASE_URL"](project)
    async with project.serve(**elsewhere) as gateway:
        refusal = text_of(await gateway.call("write", KEYED, key="K"))
        await project.say("new", refusal)
        for key in "KL":
            await gateway.call("write", KEYED, key=key)
        await project.say("same", refusal)
    for settings in (elsewhere, {}):
        async with project.serve(**settings) as gateway:
            assert operation_of(await gateway.call("write", KEYED, key="L"))["replayed"]
    assert project.effects == 3


async def test_no_caller_gets_another_principals_reply(project):
    write_config(project.config, {"desk": project.desk.entry})
    for user in ("ann", "local"):
        async with counterfoil.open(project.config, project.ledger) as tools:
            assert not (await tools.for_user(user).call("write", KEYED, key="K")).replayed
    assert project.effects == 2


async def test_one_entry_runs_the_same_call_in_two_windows(project, tmp_path, monkeypatch):
    waits = {"script": ["effect", ["wait", "go"], "reply"]}
    async with project.serve() as one:
        monkeypatch.chdir(tmp_path)
        async with project.serve() as other:
            first = one.send_call("write", waits)
            await project.desk.reaches("go")
            second = other.send_call("write", waits)
            await project.desk.reaches("go", times=2)
            project.desk.open("go")
            replies = [await one.reply(first), await other.reply(second)]
    assert [operation_of(each)["outcome"] for each in replies] == ["executed"] * 2


async def test_wrapped_servers_that_differ_only_in_a_secret_are_not_one_renamed(project):
    entries = {n: {**project.desk.entry, "env": {"DESK_API_KEY": f"key-of-{n}"}} for n in "ab"}
    write_config(project.config, entries, servers={name: {"scope": "main"} for name in entries})
    for name in entries:
        async with running_gateway(project.config, project.ledger, "--server", name) as gateway:
            reply = await gateway.call("write", KEYED, key="K")
    assert is_refused(reply, "its name, which was 'a'")


async def test_an_identity_that_was_dropped_joins_no_other_call(project):
    project.desk.configure(scripts={"write": ["effect", ["wait", "go"], "reply"]})
    async with project.serve(tool={"identity": ["title"]}) as gateway:
        await gateway.call("write", {"script": ["reply"]})
    async with project.serve() as gateway:
        first = gateway.send_call("write", KEYED)
        await project.desk.reaches("go")
        second = gateway.send_call("write", {**KEYED, "body": "more"})
        await project.desk.reaches("go", times=2)
        project.desk.open("go")
        assert operation_of(await gateway.reply(first)) != operation_of(await gateway.reply(second))
