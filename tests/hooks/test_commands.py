"""Which commands of a line are recorded."""

import json

import pytest

from counterfoil.clients import PROFILES
from counterfoil.errors import CounterfoilError
from counterfoil.hooks.glance import is_unlisted
from counterfoil.hooks.listed import candidates
from counterfoil.hooks.parsing import listed_commands


def found(line):
    commands = listed_commands(line, "/app", candidates(line))
    assert not (commands and is_unlisted(event_of(line, "tool_name", "Bash")))
    return commands


def event_of(line, key, tool):
    return json.dumps({key: tool, "input": {"command": line}, "id": "1"}).encode()


@pytest.mark.parametrize("hooks", [each.hooks for each in PROFILES if each.hooks])
def test_every_clients_unlisted_commands_pass_at_a_glance(hooks):
    assert is_unlisted(event_of("git status", hooks.keys[1], hooks.shell_tool))
    assert not is_unlisted(event_of("git status", hooks.keys[1], "mcp__desk__write"))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("git -C ../lib push -u origin main", "git push"),
        ("/usr/bin/git 'pu'\"sh\"", "git push"),
        ("git add . && git commit -m 'gh pr create' && git push 2>&1", "git push"),
        ("GH_REPO=a/b timeout -s KILL 30 sudo -u ann gh pr create --fill", "gh pr create"),
        ("gh pr create --body \"$(cat <<'EOF'\nThen git push.\nEOF\n)\"", "gh pr create"),
        ("bash -lc 'gh -R a/b issue comment 1 -b hi'", "gh issue comment"),
        ("bash -e <<'EOF'\ncd a\ngh issue create -t A\nEOF", "gh issue create"),
        ("URL=$(gh issue create -t A)", "gh issue create"),
        ("gh api repos/a/b/issues -f title=A", "gh api"),
        ("curl -X POST x", "curl"),
        ('curl x \\\n\t-X "POST"', "curl"),
        ("\\npm publish", "npm publish"),
        ("curl -sSXpost x", "curl"),
        ("curl x --request=DELETE", "curl"),
        ("curl --data-binary @f x", "curl"),
        ("npm publish --dry-run=false", "npm publish"),
        ("cat <<EOF | kubectl -n a create -f -\nkind: Job\nEOF", "kubectl create"),
    ],
)
def test_a_listed_command_is_found_and_sets_the_exit_code(line, name):
    assert [(each.name, each.sets_exit_code) for each in found(line)] == [(name, True)]


@pytest.mark.parametrize(
    "line",
    [
        "git push | tail",
        "git push; echo done",
        "git push || true",
        "test -e done || git push",
        "git push &",
        "! git push",
        "echo $(git push)",
        "if true; then git push; fi",
        "for remote in a b; do git push $remote; done",
        "echo a | xargs git push",
        "(curl x -d)|jq",
        "curl x -X POST|jq",
        "kubectl create -f - <<EOF | tail\nkind: Job\nEOF",
    ],
)
def test_the_exit_code_of_these_lines_is_not_the_commands(line):
    assert [each.sets_exit_code for each in found(line)] == [False]


@pytest.mark.parametrize(
    "line",
    [
        "echo git push",
        "sudo echo git push",
        "git stash push",
        "git commit -m push",
        "git push --dry-run",
        "git push --help",
        "ls # git push",
        "cat > notes <<EOF\ngit push\nEOF",
        "bash notes.sh <<EOF\ngit push\nEOF",
        "curl -sL x",
        "curl -XGET x",
        "curl -G -d q=1 x",
        "kubectl create --dry-run=client -f a",
        "gh pr list",
    ],
)
def test_other_commands_are_not_found(line):
    assert found(line) == []


@pytest.mark.parametrize(
    ("line", "is_last"),
    [
        ("npm test && git push 2>&1", True),
        ("git push && npm test", False),
        ("ls && git push && npm test > log", False),
        ("bash -c 'git push' && npm test", False),
        ("gh pr create -F - <<EOF && npm test\nText\nEOF", False),
        ("ls && gh pr create -F - <<EOF\nText\nEOF", True),
    ],
)
def test_a_failure_may_be_that_of_a_later_command(line, is_last):
    assert [(each.sets_exit_code, each.is_last) for each in found(line)] == [(True, is_last)]


def test_a_command_that_is_waited_for_is_not_left_in_the_background():
    commands = found("curl -d a x & wait; curl -d b x &")

    assert [each.in_background for each in commands] == [False, True]


def test_the_directory_and_the_input_are_part_of_a_command():
    first, second = found("(cd a && git push); cd b; kubectl create -f - <<EOF\nkind: Job\nEOF")

    assert (first.directory, second.directory) == ("/app/a", "/app/b")
    assert second.input == "kind: Job\n"


def test_the_user_adds_and_removes_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (file := tmp_path / "counterfoil/commands.txt").parent.mkdir()
    file.write_bytes("\ufeff./deploy.sh unless --plan # ours\r\n\r\nnot git push\r\n".encode())

    names = [each.name for each in found("bin/deploy.sh; ./deploy.sh --plan; git push")]
    assert names == ["deploy.sh"]

    file.write_text("\nhttp -f")
    with pytest.raises(CounterfoilError, match=r"commands\.txt:2: .* options after 'if'"):
        found("ls")
