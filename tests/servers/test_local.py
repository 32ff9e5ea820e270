from pathlib import Path

from benchmarks.servers.pairs.local import Filesystem, Git, Memory
from benchmarks.servers.trials import Fault
from tests.servers.stories import (
    ALWAYS_SETTLED,
    EXECUTED,
    FAILED,
    UNCONFIRMED,
    UNLESS_IT_HELD_BEFORE,
    answered,
    each_tool,
    reply_lost,
    request_lost,
    suite,
    under,
)

AWKWARD = '\ufeffError: ENOENT: it\'s "ü" 🖨\r\n\n\ttimeout \n\n'
INTERRUPTED = {Fault.STOP: EXECUTED, Fault.KILL: EXECUTED}


def write(argument, text):
    return lambda _, arguments: Path(arguments[argument]).write_text(text)


def remove_source(_, arguments):
    Path(arguments["source"]).unlink()


def edit(old, new):
    return {"edits": [{"oldText": old, "newText": new}]}


FILES = {
    **each_tool(
        {
            "write_file": UNLESS_IT_HELD_BEFORE,
            "edit_file": UNLESS_IT_HELD_BEFORE,
            "move_file": ALWAYS_SETTLED,
        }
    ),
    **under("edit_file", INTERRUPTED),
    **under("create_directory", INTERRUPTED),
    "awkward content": reply_lost("write_file", EXECUTED, {"content": AWKWARD}),
    "no content": reply_lost("write_file", EXECUTED, {"content": ""}),
    "a long file that starts with our content": request_lost(
        "write_file", UNCONFIRMED, meanwhile=write("path", "new\n" + "more\n" * 300_000)
    ),
    "a file that is changed later": reply_lost(
        "write_file", UNCONFIRMED, meanwhile=write("path", "newer\n")
    ),
    "an edit of a file with CRLF": reply_lost(
        "edit_file", EXECUTED, edit("a\r\nb", "a\r\nc\r\nb"), before=write("path", "a\r\nb\r\n")
    ),
    "someone else edits the file": request_lost(
        "edit_file", UNCONFIRMED, meanwhile=write("path", "# Jobs\n- scan\n")
    ),
    "the source is deleted, not moved": request_lost(
        "move_file", UNCONFIRMED, meanwhile=remove_source
    ),
    "another file appears at the destination": request_lost(
        "move_file", UNCONFIRMED, meanwhile=write("destination", "other")
    ),
    "a refusal that quotes the edit": answered("edit_file", FAILED, edit("socket timeout", "")),
    "a destination that exists": answered("move_file", FAILED, before=write("destination", "x")),
}


def relate_to_nobody(_, arguments):
    arguments["relations"][0]["to"] = "Nobody"


def half_gone_already(_, arguments):
    arguments["entityNames"].append("Nobody")


DELETIONS = ("delete_entities", "delete_relations", "delete_observations")

MEMORY = {
    **each_tool(dict.fromkeys(DELETIONS, ALWAYS_SETTLED)),
    **{name: story for tool in Memory.tools for name, story in under(tool, INTERRUPTED).items()},
    "a batch of which a part was gone": reply_lost(
        "delete_entities", EXECUTED, before=half_gone_already
    ),
    "a relation that the read may hide": request_lost(
        "delete_relations", UNCONFIRMED, before=relate_to_nobody
    ),
    "an unknown entity": answered(
        "add_observations",
        FAILED,
        {"observations": [{"entityName": "connection timeout", "contents": ["x"]}]},
    ),
}


def git(*commands):
    def run(pair, arguments):
        for command in commands:
            pair.git(arguments["repo_path"], *command.split())

    return run


def twin_on_another_branch(pair, arguments):
    repo = arguments["repo_path"]
    [twin] = pair.git(repo, "commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", arguments["message"])
    pair.git(repo, "branch", "other", twin)


def failing_hook(name):
    def install(_, arguments):
        hook = Path(arguments["repo_path"], ".git", "hooks", name)
        hook.parent.mkdir()
        hook.write_text("#!/bin/sh\necho connection timeout; exit 1\n")
        hook.chmod(0o755)

    return install


GIT = {
    **each_tool(dict.fromkeys(Git.tools, ALWAYS_SETTLED)),
    **under("git_commit", INTERRUPTED),
    "an awkward message": reply_lost("git_commit", EXECUTED, {"message": AWKWARD}),
    "the first commit": reply_lost("git_commit", EXECUTED, before=git("update-ref -d HEAD")),
    "a checkout hides ours": reply_lost(
        "git_commit", UNCONFIRMED, before=git("branch other"), meanwhile=git("checkout -q other")
    ),
    "a checkout shows a twin": request_lost(
        "git_commit", UNCONFIRMED, before=twin_on_another_branch, meanwhile=git("checkout -q other")
    ),
    "a commit, not a reset": request_lost("git_reset", UNCONFIRMED, meanwhile=git("commit -qm x")),
    "everything is added": reply_lost("git_add", EXECUTED, {"files": ["."]}),
    "a pattern is added": reply_lost("git_add", UNCONFIRMED, {"files": ["*.md"]}),
    "a status in the short form": reply_lost(
        "git_add", UNCONFIRMED, before=git("config status.short true")
    ),
    "branches in colour": reply_lost(
        "git_checkout", UNCONFIRMED, before=git("config color.branch always")
    ),
    "a hook refuses": answered("git_commit", FAILED, before=failing_hook("pre-commit")),
    "a hook fails afterwards": answered("git_commit", EXECUTED, before=failing_hook("post-commit")),
    "a missing file": answered("git_add", FAILED, {"files": ["timeout"]}),
    "an unknown branch": answered("git_checkout", FAILED, {"branch_name": "timeout"}),
}

TestFilesystem = suite(Filesystem, FILES)
TestMemory = suite(Memory, MEMORY)
TestGit = suite(Git, GIT)
