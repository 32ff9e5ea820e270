"""What a real remote shows of a push."""

import pytest

from counterfoil.sources.interface import SourceError
from counterfoil.sources.shell.pushes import describe_push, find_push
from tests.hooks.remote import Remote


@pytest.fixture
def remote(client):
    return Remote(client.project.parent, client.project)


async def described(client, words, follows_new_work=False):
    arguments = await describe_push(["git", "push", *words], str(client.project), follows_new_work)
    return arguments | {"directory": str(client.project)}


@pytest.mark.parametrize(
    "words",
    [
        *("", "-u origin HEAD", "origin +main:other", "origin v1 main", "origin --delete old"),
        *("--all", "--tags", "origin main --tags"),
    ],
)
async def test_a_push_is_found_only_once_it_is_made(client, remote, words):
    remote.git("push", "--quiet", "origin", "main", "main:old")
    remote.commit()
    remote.git("tag", "--annotate", "--message", "One", "v1")
    push = await described(client, words.split())

    assert await find_push(push) is None
    remote.git("push", "--quiet", *words.split())
    assert "the remote has" in await find_push(push)


async def test_a_mirror_is_found_only_once_its_deletions_are_made_too(client, remote):
    remote.git("tag", "v1")
    push = await described(client, ["--mirror"])
    assert await find_push(push) is None

    remote.git("push", "--quiet", "origin", "v1", "main", "main:old")
    with pytest.raises(SourceError, match="not to what was pushed"):
        await find_push(push)
    remote.git("push", "--quiet", "--mirror")
    assert "refs/tags/v1" in await find_push(push)


async def test_some_of_the_tags_prove_nothing(client, remote):
    remote.git("tag", "v1")
    remote.git("tag", "v2")
    push = await described(client, ["--tags"])
    remote.git("push", "--quiet", "origin", "v1")

    with pytest.raises(SourceError, match="not to what was pushed"):
        await find_push(push)


async def test_a_remote_that_has_moved_on_proves_nothing(client, remote):
    push = await described(client, [])
    remote.commit()
    remote.git("push", "--quiet")

    with pytest.raises(SourceError, match="not to what was pushed"):
        await find_push(push)


async def test_after_a_commit_in_the_same_line_the_old_commit_is_no_proof(client, remote):
    remote.git("push", "--quiet")
    push = await described(client, [], follows_new_work=True)

    assert await find_push(push) is None
    remote.commit()
    remote.git("push", "--quiet")
    assert remote.git("rev-parse", "HEAD")[:12] in await find_push(push)


async def test_a_push_that_is_not_plain_is_not_looked_up(client, remote):
    with pytest.raises(SourceError, match="not known which refs"):
        await find_push(await described(client, ["--prune"]))


async def test_the_lookup_runs_nothing_that_the_repository_names(client, remote):
    remote.git("config", "remote.origin.uploadpack", "touch ran; git-upload-pack")

    assert await find_push(await described(client, [])) is None
    assert not (client.project / "ran").exists()
