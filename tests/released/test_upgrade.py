"""The release made the calls, and something else changes with the upgrade or after it."""

import asyncio
import subprocess
import sys

import counterfoil
from tests.promise.conftest import DIES, Project
from tests.promise.test_identity import is_refused
from tests.promise.test_programs import Program
from tests.support.gateway import operation_of, text_of, write_config


async def test_an_entry_edited_with_the_upgrade_is_found_through_a_link(released, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    project = Project(tmp_path / "link")
    async with project.serve(env=released) as gateway:
        await gateway.call("write", key="K")
        await gateway.call("write", DIES)
    async with project.serve({"env": {"LOG_LEVEL": "debug"}}) as gateway:
        assert is_refused(await gateway.call("write", key="K"), "its settings")
        assert is_refused(await gateway.call("write", DIES), "its settings")
    assert project.effects == 2


async def test_a_released_key_is_not_replayed_from_another_database(released, tmp_path):
    project = Project(tmp_path)
    for env in (released, {}):
        async with project.serve(env=env | {"DATABASE_URL": "one"}) as gateway:
            assert operation_of(await gateway.call("write", key="K"))["outcome"] == "executed"
    async with project.serve(env={"DATABASE_URL": "two"}) as gateway:
        refusal = await gateway.call("write", key="K")
        assert is_refused(refusal, "DATABASE_URL")
        await project.say("new", text_of(refusal))
        again = [operation_of(await gateway.call("write", key="K"))["replayed"] for _ in "12"]
    assert (again, project.effects) == ([False, True], 2)


async def test_a_released_call_of_another_principal_is_not_ours(released, tmp_path):
    project = Project(tmp_path)
    write_config(project.config, {"desk": project.desk.entry})
    code = """import counterfoil, sys
with counterfoil.open_blocking(*sys.argv[1:]) as tools:
    tools.for_user("ann").call("write", key="K")"""
    command = [sys.executable, "-c", code, project.config, project.ledger]
    await asyncio.to_thread(subprocess.run, command, env=released, check=True)
    async with counterfoil.open(project.config, project.ledger) as tools:
        await tools.call("write", key="K")
    assert project.effects == 2


def test_a_program_that_is_named_with_the_upgrade_keeps_its_keys(released, tmp_path):
    mailer = Program(tmp_path, "mailer")
    subprocess.run([sys.executable, mailer.file], env=released, check=True)
    assert "its program's name" in mailer.run(name="mailer")
    assert mailer.effects == 1
