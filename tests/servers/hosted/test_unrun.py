"""Recipes whose servers the tests cannot run. Their replies are model-written, not recorded.

Each row is a call, and what its read answers before and after the call took effect.
"""

import json

import pytest

from counterfoil.recipes import shelf
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.search import Search

SENT, ESCAPED = "it's on fire & hot", "it&#39;s on fire &amp; hot"


class Result(dict):
    """A whole MCP result. Anything else is the text or JSON of one."""


class ByRead(list):
    """An answer for each of a call's reads."""


def error(text):
    return Result(isError=True, content=[{"type": "text", "text": text}])


def file(text):
    return Result(content=[{"type": "resource", "resource": {"text": text}}])


def reply(answer):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    plain = {"content": [{"type": "text", "text": text}]}
    return ServerReply(answer if isinstance(answer, Result) else plain)


def added(record, wrap=lambda records: records):
    return wrap([]), wrap([record])


def changed(thing, **change):
    return thing, thing | change


def under(name, **more):
    return lambda records: {name: records, **more}


def threads(comments, *, resolved=False):
    first = {"html_url": "pull/1#discussion_r7", "body": "Why?"}
    return {
        "review_threads": [{"id": "T", "is_resolved": resolved, "comments": [first, *comments]}]
    }


def read(text):
    return f"[Reading 1 lines from start (total: 1 lines, 0 remaining)]\n\n{text}"


THING = {"id": 5, "number": 5, "title": ESCAPED, "body": ESCAPED, "html_url": "u", "path": "a"}
OLD = {"id": 1, "number": 1, "title": "Old", "state": "open", "draft": True, "labels": ["a"]}
TEXTS, BRANCH = {"title": SENT, "body": SENT}, {"branch": "main", "path": "a"}
NO_FILE = error("Failed to get file contents. The path does not point to a file or directory")
NOT_FOUND = error("failed to list commits: GET https://github.example/x: 404 Not Found []")
PENDING = [{"id": 5, "state": "PENDING"}]
GITHUB = [
    ("issue_write", {"method": "create", **TEXTS}, *added(THING, under("issues"))),
    (
        "issue_write",
        {"method": "update", "state": "closed", "labels": ["Fire"], "assignees": ["Ada"]},
        *changed(OLD, state="closed", labels=["fire"], assignees=["ada"]),
    ),
    ("create_issue", TEXTS, *added(THING, under("issues"))),
    ("update_issue_title", TEXTS, *changed(OLD, title=ESCAPED)),
    ("update_issue_body", TEXTS, *changed(OLD, body=ESCAPED)),
    ("update_issue_state", {"state": "closed"}, *changed(OLD, state="closed")),
    ("update_issue_type", {"issue_type": "fire"}, *changed(OLD, issue_type="fire")),
    ("update_issue_labels", {"labels": [{"name": "fire"}]}, *changed(OLD, labels=["fire"])),
    ("update_issue_assignees", {"assignees": ["fire"]}, *changed(OLD, assignees=["fire"])),
    ("add_issue_comment", TEXTS, *added(THING)),
    ("sub_issue_write", {"method": "remove", "sub_issue_id": 5}, [THING], []),
    ("add_sub_issue", {"sub_issue_id": 5}, *added(THING)),
    ("remove_sub_issue", {"sub_issue_id": 5}, [THING], []),
    ("reprioritize_sub_issue", {"sub_issue_id": 5, "after_id": 1}, [THING, OLD], [OLD, THING]),
    (
        "issue_dependency_write",
        {"method": "add", "type": "blocking", "related_issue_number": 5},
        *added({"number": 5, "repository": "Ada/app"}, under("issues")),
    ),
    (
        "label_write",
        {"method": "create", "name": "fire", "color": "FF0000"},
        error("label 'fire' not found in ada/app"),
        {"name": "fire", "color": "ff0000", "description": ""},
    ),
    ("create_pull_request", {"head": "ada:b", **TEXTS}, *added(THING | {"head": {"ref": "b"}})),
    (
        "update_pull_request",
        {"title": SENT, "draft": False},
        *changed(OLD, title=ESCAPED, draft=False),
    ),
    ("update_pull_request_title", TEXTS, *changed(OLD, title=ESCAPED)),
    ("update_pull_request_body", TEXTS, *changed(OLD, body=ESCAPED)),
    ("update_pull_request_state", {"state": "closed"}, *changed(OLD, state="closed")),
    ("update_pull_request_draft_state", {"draft": False}, *changed(OLD, draft=False)),
    (
        "request_pull_request_reviewers",
        {"reviewers": ["fire"]},
        *changed(OLD, requested_reviewers=["fire"]),
    ),
    ("request_copilot_review", {}, *changed(OLD, requested_reviewers=["Copilot"])),
    ("assign_copilot_to_issue", {}, *changed(OLD, assignees=["Copilot"])),
    (
        "assign_copilot_to_issue_with_intent",
        {"is_suggestion": False},
        *changed(OLD, assignees=["Copilot"]),
    ),
    ("dismiss_notification", {"state": "read"}, {"unread": True}, {"unread": False}),
    ("mark_all_notifications_read", {}, [THING], []),
    ("merge_pull_request", {}, *changed(OLD, merged=True)),
    (
        "pull_request_review_write",
        {"method": "create", "event": "APPROVE", **TEXTS},
        *added(THING | {"state": "APPROVED"}),
    ),
    (
        "pull_request_review_write",
        {"method": "resolve_thread", "threadId": "T"},
        threads([]),
        threads([], resolved=True),
    ),
    ("create_pull_request_review", {}, [], PENDING),
    (
        "submit_pending_pull_request_review",
        {"event": "COMMENT", **TEXTS},
        PENDING,
        [THING | {"state": "COMMENTED"}],
    ),
    ("delete_pending_pull_request_review", {}, PENDING, []),
    ("add_comment_to_pending_review", {"path": "a", **TEXTS}, *added(THING, threads)),
    ("add_pull_request_review_comment", {"path": "a", **TEXTS}, *added(THING, threads)),
    (
        "add_reply_to_pull_request_comment",
        {"commentId": 7, "pullNumber": 1, **TEXTS},
        *added(THING, threads),
    ),
    ("create_or_update_file", {"content": SENT, **BRANCH}, NO_FILE, file(SENT)),
    ("delete_file", BRANCH, file("Old"), NO_FILE),
    (
        "push_files",
        {"message": "Fix", "files": [{"path": "a", "content": SENT}], **BRANCH},
        ByRead([[], file("Old")]),
        ByRead([[{"sha": "c", "commit": {"message": "Fix"}}], file(SENT)]),
    ),
    ("create_branch", BRANCH, NOT_FOUND, [{"sha": "c"}]),
    ("create_repository", {"organization": "o", "name": "app"}, NOT_FOUND, []),
    ("fork_repository", {"organization": "o"}, NOT_FOUND, [{"name": "main"}]),
    ("star_repository", {}, *added({"id": 5, "full_name": "Ada/app"})),
    ("unstar_repository", {}, [{"id": 5, "full_name": "Ada/app"}], []),
    (
        "create_gist",
        {"filename": "fire"},
        *added({"id": 5, "files": {"fire": {}}, "public": False}),
    ),
    (
        "update_gist",
        {"filename": "a", "content": SENT},
        *changed({"files": {"b": {}}}, files={"a": {"filename": "a", "content": SENT}}),
    ),
    (
        "discussion_comment_write",
        {"method": "add", "discussionNumber": 1, **TEXTS},
        *added(THING, under("comments")),
    ),
    (
        "actions_run_trigger",
        {"method": "rerun_failed_jobs"},
        {"run_attempt": 1},
        {"run_attempt": 2},
    ),
    (
        "projects_write",
        {"method": "create_project_status_update", **TEXTS},
        *added(THING, under("statusUpdates")),
    ),
    (
        "projects_write",
        {"method": "create_project_view", "name": "fire"},
        *added({"id": 5, "name": "fire"}, under("views")),
    ),
    (
        "projects_write",
        {"method": "delete_project_view", "view_id": 5},
        {"views": [THING]},
        {"views": []},
    ),
]

WHOLE, NAMED, BODY = under("things", hasNextPage=False), {"id": "5", "name": "fire"}, {"body": SENT}
CUT = {
    "id": "5",
    "title": "A",
    "description": "* On fire… (truncated, use `get_issue` for full description)",
}
LINEAR = [
    ("save_issue", {"title": "A", "description": "- On fire, help"}, *added(CUT, WHOLE)),
    (
        "save_issue",
        {"id": "1", "state": "on fire", "priority": 0},
        *changed(OLD, status="On fire", priority={"value": 0}),
    ),
    ("save_comment", {"issueId": "1", **BODY}, *added(NAMED | BODY, WHOLE)),
    (
        "save_comment",
        {"issueId": "1", "id": "5", **BODY},
        {"comments": [NAMED]},
        {"comments": [NAMED | BODY]},
    ),
    ("save_document", {"title": SENT}, *added({"id": "5", "title": SENT}, WHOLE)),
    ("save_document", {"id": "1", "content": SENT}, *changed(OLD, content=SENT)),
    ("save_project", {"name": "fire"}, *added(NAMED, WHOLE)),
    ("save_project", NAMED, *changed(OLD, name="fire")),
    ("save_milestone", {"name": "fire"}, *added(NAMED, under("milestones"))),
    ("save_milestone", NAMED, *changed(OLD, name="fire")),
    ("save_status_update", BODY, *added(NAMED | BODY, WHOLE)),
    ("save_status_update", {"id": "1", **BODY}, *changed(OLD, **BODY)),
    ("create_issue_label", {"name": "fire"}, *added(NAMED, under("labels", hasNextPage=False))),
    (
        "create_attachment",
        {"title": SENT},
        *added({"id": "5", "title": SENT}, under("attachments")),
    ),
]


def posted(collection, shown=None, **sent):
    call = {"stripe_api_operation_id": f"Post{collection}", "parameters": sent}
    return ("stripe_api_write", call, *added({"id": "x", **sent, **(shown or {})}, under("data")))


def updated(operation, named, shown, **sent):
    call = {"stripe_api_operation_id": operation, "parameters": named | sent}
    return ("stripe_api_write", call, *changed({"id": "x_fire"}, **sent, **shown))


REFUND = {"payment_intent": "pi_fire"}
STRIPE = [
    (
        "create_refund",
        REFUND | {"amount": 5},
        *added({"id": "re", "amount": 5, **REFUND}, under("data")),
    ),
    (
        "create_refund",
        REFUND,
        ByRead([{"data": []}, {"data": [{"refunded": False}]}]),
        ByRead([{"data": [{"id": "re", **REFUND}]}, {"data": [{"refunded": True}]}]),
    ),
    posted("Refunds", charge="ch_fire", amount=5),
    posted("Customers", email="fire@example.com", metadata={"floor": "2"}),
    posted("Invoices", {"object": "invoice", "billing_reason": "manual"}, customer="cus_fire"),
    posted("Products", name="On fire"),
    updated("PostCustomersCustomer", {"customer": "x_fire"}, {}, metadata={"floor": "2"}),
    updated("PostCustomersCustomer", {"id": "x_fire"}, {}, name="Ada"),
    updated("PostPaymentLinksPaymentLink", {"payment_link": "x_fire"}, {}, active=False),
    updated("PostPaymentIntentsIntent", {"intent": "x_fire"}, {}, customer="cus_1"),
    updated("PostInvoicesInvoiceVoid", {"invoice": "x_fire"}, {"status": "void"}),
    updated("DeleteCustomersCustomer", {"customer": "x_fire"}, {"deleted": True}),
    updated(
        "DeleteSubscriptionsSubscriptionExposedId",
        {"subscription_exposed_id": "x_fire"},
        {"status": "canceled"},
    ),
]

MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "fire"}}
STORED, NO_OBJECT = (
    MAP | {"metadata": {"name": "a", "resourceVersion": "7"}},
    error('{"status": "not_found"}'),
)


def applied(manifest):
    """As kubectl stores it, with a note of what it was given."""
    metadata = manifest["metadata"] | {"annotations": {}, "namespace": "default"}
    note = json.dumps(manifest | {"metadata": metadata})
    notes = {"kubectl.kubernetes.io/last-applied-configuration": note}
    return manifest | {"metadata": metadata | {"resourceVersion": "7", "annotations": notes}}


OBJECT = {"resourceType": "configmap", "name": "a"}
KUBECTL = [
    ("kubectl_apply", {"manifest": json.dumps(MAP)}, NO_OBJECT, applied(MAP)),
    ("kubectl_create", {"manifest": json.dumps(MAP)}, NO_OBJECT, STORED),
    ("kubectl_create", OBJECT, NO_OBJECT, STORED | {"data": {}}),
    ("kubectl_delete", OBJECT, STORED, NO_OBJECT),
    (
        "kubectl_patch",
        OBJECT | {"patchData": {"data": {"a": "fire"}}},
        STORED | {"data": {}},
        STORED,
    ),
    (
        "kubectl_scale",
        {"name": "a", "replicas": 0},
        *changed(STORED | {"data": {}}, spec={"replicas": 0}),
    ),
]

NO_PATH = error("Error: ENOENT: no such file or directory")
SHELL = [
    ("write_file", {"path": "a", "content": f"{SENT}\n"}, NO_PATH, read(SENT)),
    (
        "write_file",
        {"path": "a", "content": SENT, "mode": "append"},
        read("Old"),
        read(f"Old{SENT}"),
    ),
    (
        "edit_block",
        {"file_path": "a", "old_string": "Old", "new_string": SENT},
        read("Old"),
        read(SENT),
    ),
    ("create_directory", {"path": "a"}, NO_PATH, "isDirectory: true"),
    (
        "move_file",
        {"source": "a", "destination": "b"},
        ByRead([NO_PATH, "isDirectory: false"]),
        ByRead(["isDirectory: false", NO_PATH]),
    ),
]

ROWS = {"github": GITHUB, "linear": LINEAR, "stripe": STRIPE, "kubectl": KUBECTL, "shell": SHELL}
EVERY_ROW = [pytest.param(name, *row, id=f"{name} {row[0]}") for name in ROWS for row in ROWS[name]]


def rule_for(name, tool, arguments):
    return next(rule for rule in shelf.shipped(name).rules(tool) if rule.applies_to(arguments))


def verdict(name, tool, arguments, before, after):
    arguments = {"owner": "ada", "repo": "app", **arguments} if name == "github" else arguments
    rule = rule_for(name, tool, arguments)
    search = Search(rule, rule.lookup, arguments)

    def replies(answer):
        return [*map(reply, answer if isinstance(answer, ByRead) else [answer] * len(search.reads))]

    try:
        return search.judge(replies(after), search.note(replies(before))).verdict
    except ReadError:
        return "open"


@pytest.mark.parametrize(("name", "tool", "arguments", "before", "after"), EVERY_ROW)
def test_a_call_is_found_only_by_its_own_new_effect(name, tool, arguments, before, after):
    assert verdict(name, tool, arguments, before, after) == "found"
    unproved = [(before, before), (after, after)]
    for failure in (error("502 Bad Gateway"), {"message": "Try again"}):
        unproved += [(failure, after), (before, failure)]
    for pair in unproved:
        assert verdict(name, tool, arguments, *pair) == "open", pair
    other = json.loads(json.dumps(arguments).replace("fire", "ice"))
    if other != arguments:
        assert verdict(name, tool, other, before, after) == "open"


@pytest.mark.parametrize("name", ROWS)
def test_each_tool_has_a_row_or_says_why_it_has_no_lookup(name):
    recipe = shelf.shipped(name)
    assert all(rule.lookup or rule.why for tool in recipe.tools for rule in recipe.rules(tool))
    looked_up = {tool for tool in recipe.tools if any(rule.lookup for rule in recipe.rules(tool))}
    assert {tool.rstrip("*") for tool in looked_up} == {row[0] for row in ROWS[name]}


def test_a_twin_that_moves_up_from_a_second_page_is_not_ours():
    page = [{"id": number, "body": "Old"} for number in range(10, 110)]
    twin = {"id": 200, "body": ESCAPED}
    assert verdict("github", "add_issue_comment", TEXTS, page, [*page[1:], twin]) == "open"
    before, after = added(NAMED | BODY, under("comments", hasNextPage=True))
    assert verdict("linear", "save_comment", {"issueId": "1", **BODY}, before, after) == "open"


def test_an_apply_is_not_found_while_an_object_has_a_field_to_lose():
    second = MAP | {"metadata": {"name": "b"}}
    call = {"manifest": f"{json.dumps(MAP)}\n---\n{json.dumps(second)}"}
    wider = applied(second | {"data": {"a": "fire", "b": "Old"}})
    before, midway = ByRead([NO_OBJECT, wider]), ByRead([applied(MAP), wider])
    assert verdict("kubectl", "kubectl_apply", call, before, midway) == "open"
    done = ByRead([applied(MAP), applied(second)])
    assert verdict("kubectl", "kubectl_apply", call, before, done) == "found"


def test_an_apply_that_is_cut_off_beside_an_object_with_a_field_to_lose_stays_open():
    def stored(manifest, version):
        return manifest | {"metadata": manifest["metadata"] | {"resourceVersion": version}}

    def judged(objects, before, after):
        call = {"resource": "\n---\n".join(map(json.dumps, objects))}
        tool = "resources_create_or_update"
        return verdict("kubernetes", tool, call, ByRead(before), ByRead(after))

    new, none = MAP | {"metadata": {"name": "b"}}, error('configmaps "b" not found')
    wider, made = stored(MAP | {"data": {"a": "fire", "b": "Old"}}, "1"), stored(new, "3")
    assert judged([new, MAP], [none, wider], [made, wider]) == "open"
    assert judged([MAP, new], [wider, none], [stored(MAP, "2"), none]) == "open"
    assert judged([MAP, new], [wider, none], [wider, none]) == "absent"
    assert judged([MAP, new], [wider, none], [stored(MAP, "2"), made]) == "found"


def test_a_batch_of_tasks_is_not_found_while_one_has_a_field_to_clear():
    tasks = [{"id": "1", "content": SENT}, {"id": "2", "dueString": None}]
    assert rule_for("todoist", "update-tasks", {"tasks": tasks}).lookup is None
    call = {"sections": [{"id": "1", "name": "fire"}, {"id": "2", "description": None}]}
    old = {"object": {"id": "2", "name": "Old", "description": "Old"}}
    midway = ByRead([{"object": NAMED}, old])
    assert verdict("todoist", "update-sections", call, old, midway) == "open"


def test_a_stripe_call_is_looked_for_in_the_account_and_mode_that_it_names():
    where = {"stripe_context": "acct_1", "livemode": False}
    for tool, arguments, *_ in STRIPE:
        rule = rule_for("stripe", tool, arguments)
        for each in Search(rule, rule.lookup, arguments | where).reads:
            assert where.items() <= each.arguments.items()


def commented(body):
    return [THING | {"body": body}]


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "listing"),
    [
        ("github", "create_issue", TEXTS, lambda sent: {"issues": commented(sent["body"])}),
        (
            "github",
            "issue_write",
            {"method": "create"},
            lambda sent: {"issues": commented(sent["body"])},
        ),
        ("github", "add_issue_comment", TEXTS, lambda sent: commented(sent["body"])),
        (
            "stripe",
            *posted("PaymentIntents", amount=5, metadata={"floor": "2"})[:2],
            lambda sent: {"data": [sent["parameters"]]},
        ),
    ],
)
def test_a_stamp_finds_its_own_record_and_no_twin(name, tool, arguments, listing):
    rule = rule_for(name, tool, arguments)
    ours, twin = (Search(rule, rule.stamp, arguments, key) for key in ("019c-1", "019c-2"))
    assert ours.judge([reply(listing(ours.changes))]).verdict == "found"
    assert ours.judge([reply(listing(twin.changes))]).verdict == "open"
    if name == "stripe":
        metadata = {"floor": "2", "counterfoil": "019c-1"}
        assert ours.changes == {"parameters": {"amount": 5, "metadata": metadata}}
    else:
        assert ours.changes["body"].startswith(arguments.get("body", ""))


POST = "POST https://github.example/repos/ada/app/issues"


@pytest.mark.parametrize(
    ("name", "tool", "answer", "reading"),
    [
        (
            "github",
            "create_issue",
            error(f"failed to create issue: {POST}: 410 Disabled []"),
            "failed",
        ),
        (
            "github",
            "create_issue",
            error("failed to create issue: Validation Failed\ntimeout"),
            "failed",
        ),
        ("github", "create_issue", error("missing required parameter: title"), "failed"),
        ("github", "create_issue", error(f"failed to create issue: {POST}: 502  []"), "unknown"),
        ("github", "create_issue", error('failed to create issue: Post "u": EOF'), "unknown"),
        (
            "github",
            "create_pull_request",
            error("failed to create pull request: Validation Failed"),
            "failed",
        ),
        (
            "github",
            "create_pull_request",
            error(f"failed to request reviewers: {POST}: 403 No []"),
            "unknown",
        ),
        ("github", "create_issue", error('validating "arguments": no title'), "failed"),
        ("github", "create_issue", error("validating tool output: no id"), "unknown"),
        ("shell", "edit_block", "Search content not found in a. The closest match", "failed"),
        ("shell", "edit_block", "Expected 1 occurrences but found 2 in a.", "failed"),
        (
            "atlassian",
            "confluence_create_page",
            error("Failed to create page 'Invalid tokens' in space S: Response ended prematurely"),
            "unknown",
        ),
        (
            "google",
            "create_sheet",
            error('API error: <HttpError 400 when requesting u returned "A already exists.">'),
            "unknown",
        ),
        ("google", "run_script_function", "Execution failed\nError: No such row", "failed"),
        ("google", "run_script_function", "Execution failed\nError: Exceeded time", "unknown"),
        ("google", "run_script_function", "Execution successful\nResult: Error", "succeeded"),
        ("shell", "start_process", "Process started with PID 7\nError: timeout", "succeeded"),
        (
            "playwright",
            "browser_click",
            error("### Error\nError: Ref e9 not found in the current page snapshot."),
            "failed",
        ),
    ],
)
def test_a_reply_is_read(name, tool, answer, reading):
    assert rule_for(name, tool, {}).read_reply({}, reply(answer)) == reading
