from benchmarks.servers.pairs.gitea import Gitea
from benchmarks.servers.trials import Fault
from tests.servers.stories import (
    ALWAYS_SETTLED,
    EXECUTED,
    FAILED,
    NOT_EXECUTED,
    UNCONFIRMED,
    UNLESS_IT_HELD_BEFORE,
    Story,
    answered,
    each_tool,
    reply_lost,
    request_lost,
    suite,
    under,
)

AWKWARD = 'it\'s <b>Vec<T></b> &amp; "ü" 🖨\r\n\tError: 504 timeout  '


def issues(count, **fields):
    def make(gitea, arguments):
        for number in range(count):
            gitea.api("POST", f"{arguments['repo']}/issues", **{"title": f"No. {number}", **fields})

    return make


def retitle(title):
    return lambda gitea, arguments: gitea.api("PATCH", f"{arguments['repo']}/issues/1", title=title)


def label(gitea, arguments):
    gitea.api("POST", f"{arguments['repo']}/labels", name="bug", color="#ff0000")


def twin_behind_a_full_page(gitea, arguments):
    issues(1, title=arguments["title"], body=arguments["body"])(gitea, arguments)
    issues(20)(gitea, arguments)


def delete_newest(gitea, arguments):
    gitea.api("DELETE", f"{arguments['repo']}/issues/21")


def comments(gitea, arguments):
    for number in range(51):
        gitea.api("POST", f"{arguments['repo']}/issues/1/comments", body=f"No. {number}")


STORIES = {
    **each_tool(
        {
            "create_issue": ALWAYS_SETTLED,
            "update_issue": UNLESS_IT_HELD_BEFORE,
            "add_comment": ALWAYS_SETTLED,
            "create_branch": ALWAYS_SETTLED,
            "commit_changes": UNLESS_IT_HELD_BEFORE,
            "create_pr": ALWAYS_SETTLED,
            "add_comment_on_pr": ALWAYS_SETTLED,
            "merge_pr": ALWAYS_SETTLED,
            "create_release": ALWAYS_SETTLED,
        }
    ),
    **under(
        "create_issue",
        {
            Fault.BACKEND_REQUEST_LOST: NOT_EXECUTED,
            Fault.TIMEOUT: EXECUTED,
            Fault.STOP: EXECUTED,
            Fault.KILL: EXECUTED,
        },
    ),
    "the agent is told which issue": Story(
        "create_issue", Fault.BACKEND_REPLY_LOST, EXECUTED, tells="issue 1 http://127.0.0.1"
    ),
    "awkward text": reply_lost("create_issue", EXECUTED, {"title": "  Pad  ", "body": AWKWARD}),
    "a title that is cut": reply_lost("create_issue", EXECUTED, {"title": "ü" * 200}),
    "ours is edited": reply_lost("create_issue", UNCONFIRMED, meanwhile=retitle("Triaged")),
    "ours is pushed off the page": reply_lost("create_issue", UNCONFIRMED, meanwhile=issues(20)),
    "a twin is pulled onto a full page": request_lost(
        "create_issue", NOT_EXECUTED, before=twin_behind_a_full_page, meanwhile=delete_newest
    ),
    "a comment after many": reply_lost("add_comment", EXECUTED, {"body": AWKWARD}, before=comments),
    "every field of an update": reply_lost(
        "update_issue",
        EXECUTED,
        {"body": AWKWARD, "labels": ["bug"], "assignees": ["Ada"], "milestone": 0},
        before=label,
    ),
    "an update that is changed later": reply_lost(
        "update_issue", UNCONFIRMED, meanwhile=retitle("Triaged")
    ),
    "an update that is refused half way": answered(
        "update_issue", UNCONFIRMED, {"labels": ["missing"]}
    ),
    "a new file": reply_lost("commit_changes", EXECUTED, {"path": "a b/ü.md", "content": AWKWARD}),
    "a commit that is refused when the server resends it": Story(
        "commit_changes", Fault.TIMEOUT, EXECUTED
    ),
    "a merge that the server calls an error": answered("merge_pr", EXECUTED),
    "an unknown label": answered("create_issue", FAILED, {"labels": ["connection timeout"]}),
    "an empty title": answered("create_issue", FAILED, {"title": ""}),
    "an argument of the wrong type": answered("create_issue", FAILED, {"milestone": "timeout"}),
}

TestGitea = suite(Gitea, STORIES)
