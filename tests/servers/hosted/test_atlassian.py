import itertools
import re
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from typing import ClassVar

import pytest

from counterfoil.recipes import shelf
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.search import Search
from counterfoil.testing.journal import DEADLINE_S
from tests.servers.hosted.stand_in import (
    INSTALLED,
    QUIET_FASTMCP,
    Loss,
    Places,
    StandIn,
    reads,
    writes,
)
from tests.servers.hosted.suite import placed, suite

JIRA, WIKI = "/rest/api/2", "/wiki/rest/api"
TRANSITIONS = {"21": "In Progress", "31": "Done"}


class Atlassian(StandIn):
    """Jira and Confluence as Data Center has them."""

    programs = (INSTALLED / "atlassian" / "bin" / "mcp-atlassian",)
    policy: ClassVar = {"jira_create_issue": {"stamp": True}}
    refusal = (400, {"errorMessages": ["You do not have permission to comment on this issue."]})

    def start(self):
        self._clock = itertools.count(1_798_700_000)
        self.issues, self.pages = Places(self._issue), Places(self._page)
        self.lists = defaultdict(list)
        url = self.listen()
        (self.home / "notes.txt").write_text("Notes")
        # The server uploads only files that are under its working directory.
        self.command = ["env", "-C", self.home, self.programs[0]]
        self.env = {
            "JIRA_URL": url,
            "CONFLUENCE_URL": f"{url}/wiki",
            "TOOLSETS": "all",
            "JIRA_PERSONAL_TOKEN": "dummy",
            "CONFLUENCE_PERSONAL_TOKEN": "dummy",
            **QUIET_FASTMCP,
        }

    def now(self):
        return datetime.fromtimestamp(next(self._clock), UTC).strftime("%Y-%m-%dT%H:%M:%S.000+0000")

    def _issue(self, key):
        fields = {"summary": "Old", "status": {"name": "To Do"}, "issuetype": {"name": "Task"}}
        fields |= {"updated": self.now(), "comment": {"comments": []}, "issuelinks": []}
        if key.startswith("EPIC"):
            fields["issuetype"] = {"name": "Epic"}
        return {"id": self.new_id(), "key": key, "fields": fields}

    def _page(self, id):
        body = {"storage": {"value": "<h2>Plan</h2><p>Old</p>", "representation": "storage"}}
        page = {"id": id, "type": "page", "title": f"Page {id}", "status": "current"}
        return page | {"space": {"key": "S"}, "version": {"number": 1}, "body": body}

    def add(self, listing, made):
        self.lists[listing].append(made := {"id": self.new_id(), **made})
        return made

    def prepare(self, arguments):
        """A first record in each list that the server cannot be trusted to call empty."""
        for name in ("issue_key", "project_key", "board_id", "page_id"):
            body = {"view": {"value": "Old"}} if name == "page_id" else "Old"
            for kind in ("remotelink", "versions", "sprint", "comment"):
                first = {"id": "1", "name": "Old", "body": body, "created": "2026-01-01T00:00:00Z"}
                self.lists[kind, arguments.get(name)] = [first]
        if "username" in arguments:
            self.watch({"body": arguments["username"]}, arguments["issue_key"])

    @reads(f"GET {JIRA}/field")
    def fields(self, sent):
        return [{"id": name, "name": name} for name in ("description", "labels")]

    @reads(f"GET {JIRA}/user/search")
    def users(self, sent):
        return [{"name": sent["username"], "key": sent["username"]}]

    @reads(f"GET {JIRA}/issue/([^/]+)")
    def issue(self, sent, key):
        return self.issues[key]

    @reads(f"GET {JIRA}/issue/([^/]+)/(comment|worklog|watchers)")
    def of_issue(self, sent, key, kind):
        found = self.lists[kind, key]
        return {f"{kind.rstrip('s')}s": found, "total": len(found), "watchCount": len(found)}

    @reads(f"GET {JIRA}/(?:issue|project)/([^/]+)/(remotelink|versions)")
    def plain_list(self, sent, key, kind):
        return self.lists[kind, key]

    @reads(f"GET {JIRA}/issue/([^/]+)/transitions")
    def transitions(self, sent, key):
        offered = [{"id": id, "name": to, "to": {"name": to}} for id, to in TRANSITIONS.items()]
        return {"transitions": offered}

    @reads(f"(?:GET|POST) {JIRA}/search")
    def search(self, sent):
        return {"issues": [*self.issues.values()][::-1][:30], "total": len(self.issues)}

    @reads("GET /rest/agile/1.0/board/([^/]+)/sprint")
    def sprints(self, sent, board):
        return {"values": self.lists["sprint", board]}

    @writes(f"POST {JIRA}/issue")
    def create_issue(self, sent):
        self.update_issue(sent, key := f"NEW-{self.new_id()}")
        return self.issues[key]

    @writes(f"PUT {JIRA}/issue/([^/]+)")
    def update_issue(self, sent, key):
        self.issues[key]["fields"].update(sent.get("fields", {}), updated=self.now())
        return 204, None

    @writes(f"PUT {JIRA}/issue/([^/]+)/assignee")
    def assign(self, sent, key):
        return self.update_issue({"fields": {"assignee": sent}}, key)

    @writes(f"POST {JIRA}/issue/([^/]+)/transitions")
    def transition(self, sent, key):
        status = {"name": TRANSITIONS[sent["transition"]["id"]]}
        return self.update_issue({"fields": {"status": status}}, key)

    @writes(f"POST {JIRA}/issue/([^/]+)/(comment|worklog|remotelink)")
    def add_to_issue(self, sent, key, kind):
        now = self.issues[key]["fields"]["updated"] = self.now()
        times = dict.fromkeys(("created", "updated", "started"), now)
        spent = f"{sent.get('timeSpentSeconds', 0) // 3600}h"
        return self.add((kind, key), {**times, **sent, "timeSpent": spent})

    @writes(f"PUT {JIRA}/issue/([^/]+)/comment/1")
    def edit_comment(self, sent, key):
        self.lists["comment", key][0].update(sent)
        return self.lists["comment", key][0]

    @writes(f"POST {JIRA}/issue/([^/]+)/watchers")
    def watch(self, sent, key):
        self.add(("watchers", key), {"name": sent["body"]})
        return 204, None

    @writes(f"DELETE {JIRA}/issue/([^/]+)/watchers")
    def unwatch(self, sent, key):
        self.lists["watchers", key] = []
        return 204, None

    @writes(f"POST {JIRA}/issueLink")
    def link(self, sent):
        link = {"id": self.new_id(), "type": sent["type"], "outwardIssue": sent["outwardIssue"]}
        self.issues[sent["inwardIssue"]["key"]]["fields"]["issuelinks"].append(link)
        return 201, None

    @writes("POST /rest/api/./version")
    def create_version(self, sent):
        return self.add(("versions", sent["project"]), sent)

    @writes("POST /rest/agile/1.0/sprint")
    def create_sprint(self, sent):
        return self.add(("sprint", str(sent["originBoardId"])), {**sent, "state": "future"})

    @writes("POST /rest/agile/1.0/(?:sprint/([0-9]+)|backlog)/issue")
    def change_sprint(self, sent, sprint):
        for key in sent["issues"]:
            now = self.issues[key]["fields"]["updated"] = self.now()
            change = {"field": "Sprint", "from": "3, 4", "to": f"3, {sprint}" if sprint else "3"}
            changes = self.issues[key].setdefault("changelog", {"histories": []})["histories"]
            changes.append({"created": now, "items": [change]})
        return 204, None

    @reads(f"GET {WIKI}/content/([0-9]+)")
    def page(self, sent, id):
        return self.pages[id]

    @reads(f"GET {WIKI}/content/([0-9]+)/history")
    def history(self, sent, id):
        return {"lastUpdated": self.pages[id]["version"]}

    @reads(f"GET {WIKI}/content")
    def space(self, sent):
        return {"results": self.lists["space", sent["spaceKey"]]}

    @reads(f"GET {WIKI}/content/([0-9]+)/(?:child/)?(page|comment|label|attachment)")
    def of_page(self, sent, id, kind):
        return {"results": self.lists[kind, id], "size": len(self.lists[kind, id])}

    @reads(f"GET {WIKI}/content/([0-9]+)/restriction/byOperation")
    def restrictions(self, sent, id):
        listed = self.lists["restriction", id]
        return {
            each["operation"]: {
                "restrictions": {
                    kind: {"results": who} for kind, who in each["restrictions"].items()
                }
            }
            for each in listed
        }

    @writes(f"POST {WIKI}/content")
    def create(self, sent):
        if sent["type"] == "comment":
            body = {"view": sent["body"]["storage"]}
            return self.add(("comment", sent["container"]["id"]), {"body": body})
        page = self.add(("space", sent["space"]["key"]), sent)
        for parent in sent.get("ancestors", ()):
            self.lists["page", parent["id"]].append(page)
        return self.update(sent, page["id"])

    @writes(f"PUT {WIKI}/content/([0-9]+)")
    def update(self, sent, id):
        self.pages[id].update(sent)
        return self.pages[id]

    @writes("POST /wiki/pages/movepage.action")
    def move(self, sent):
        self.lists["page", sent["targetId"]].append(self.pages[sent["pageId"]])
        return {}

    @writes(f"POST {WIKI}/content/([0-9]+)/label")
    def label(self, sent, id):
        return {"results": [self.add(("label", id), sent)]}

    @writes(f"PUT {WIKI}/content/([0-9]+)/restriction")
    def restrict(self, sent, id):
        self.lists["restriction", id] = sent["body"]
        return {}

    @writes(f"(?:POST|PUT) {WIKI}/content/([0-9]+)/child/attachment")
    def attach(self, sent, id):
        title = re.search(rb'filename="([^"]*)"', sent["body"])[1].decode()
        return {"results": [self.add(("attachment", id), {"title": title})]}


TEXT = "## It's on fire\n\n- **Second** floor, `ü` 🖨"
ISSUE, PAGE = {"issue_key": "AB-§"}, {"page_id": "§"}
CALLS = {
    "jira_add_comment": {**ISSUE, "body": TEXT},
    "jira_edit_comment": {**ISSUE, "comment_id": "1", "body": TEXT},
    "jira_update_issue": {**ISSUE, "fields": '{"description": "On **fire**", "labels": ["a"]}'},
    "jira_assign_issue": {**ISSUE, "assignee": "fire"},
    "jira_transition_issue": {**ISSUE, "transition_id": "31"},
    "jira_link_to_epic": {**ISSUE, "epic_key": "EPIC-1"},
    "jira_add_worklog": {**ISSUE, "time_spent": "2h", "comment": "On fire"},
    "jira_add_watcher": {**ISSUE, "user_identifier": "fire"},
    "jira_remove_watcher": {**ISSUE, "username": "ada"},
    "jira_create_issue_link": {
        "link_type": "Blocks",
        "inward_issue_key": "AB-§",
        "outward_issue_key": "AB-1",
    },
    "jira_create_remote_issue_link": {**ISSUE, "url": "https://example.com", "title": "On fire"},
    "jira_create_sprint": {
        "board_id": "§",
        "name": "On fire",
        "start_date": "2999-01-01T00:00:00Z",
        "end_date": "2999-02-01T00:00:00Z",
    },
    "jira_add_issues_to_sprint": {"sprint_id": "7", "issue_keys": "AB-§, CD-§"},
    "jira_move_issues_to_backlog": {"issue_keys": "AB-§"},
    "jira_create_version": {"project_key": "P§", "name": "fire"},
    "jira_batch_create_versions": {"project_key": "P§", "versions": '[{"name": "fire"}]'},
    "confluence_create_page": {"space_key": "S§", "title": "On fire", "content": "Help"},
    "confluence_create_page, a child": {
        "space_key": "S",
        "parent_id": "§",
        "title": "On fire",
        "content": "Help",
    },
    "confluence_copy_page": {
        "source_page_id": "1",
        "destination_space_key": "S§",
        "new_title": "On fire",
    },
    "confluence_update_page": {**PAGE, "title": "Printer", "content": TEXT},
    "confluence_update_page_section": {**PAGE, "heading_text": "Plan", "new_content": "On fire"},
    "confluence_move_page": {"page_id": "1", "target_parent_id": "§"},
    "confluence_add_comment": {**PAGE, "body": TEXT},
    "confluence_add_inline_comment": {**PAGE, "body": "On fire", "text_selection": "Old"},
    "confluence_add_label": {**PAGE, "name": "fire"},
    "confluence_upload_attachment": {
        "content_id": "§",
        "filename": "fire",
        "content_base64": "YQ==",
    },
    "confluence_upload_attachments": {"content_id": "§", "file_paths": "notes.txt"},
    "confluence_set_page_restrictions": {**PAGE, "edit_groups": ["fire"]},
}
ONLY_IN_THE_CLOUD = {"jira_move_issue", "confluence_create_page_from_template"}
# The read that the server reports as empty when it fails.
HIDDEN_FAILURES = {
    "jira_add_comment": "/comment",
    "jira_create_remote_issue_link": "/remotelink",
    "jira_create_sprint": "/sprint",
    "jira_create_version": "/versions",
    "confluence_create_page": "/content$",
    "confluence_add_comment": "/comment",
}


class TestAtlassian(suite(Atlassian, "atlassian", CALLS, not_run=ONLY_IN_THE_CLOUD)):
    @pytest.mark.parametrize("tool", HIDDEN_FAILURES)
    def test_a_twin_that_a_failed_read_hid_is_not_taken_for_ours(self, caller, tool):
        caller.service.prepare(arguments := placed(CALLS[tool]))
        caller.ends(tool, arguments, None, "executed")
        caller.service.outage = HIDDEN_FAILURES[tool]
        caller.ends(tool, arguments, Loss.REQUEST, "unconfirmed")
        assert caller.service.outage is None

    def test_the_first_comment_of_an_issue_is_found(self, caller):
        caller.ends("jira_add_comment", placed(CALLS["jira_add_comment"]), Loss.REPLY, "executed")

    def test_a_new_issue_is_found_by_its_stamp_and_a_twin_is_not(self, caller):
        arguments = {"project_key": "AB", "summary": "On fire", "issue_type": "Task"}
        caller.ends("jira_create_issue", arguments, None, "executed")
        caller.ends("jira_create_issue", arguments, Loss.REQUEST, "unconfirmed")
        caller.ends("jira_create_issue", {**arguments, "summary": "Out"}, Loss.REPLY, "executed")

    def test_a_stamp_in_a_comment_outlasts_the_servers_markup(self, caller):
        """A policy's stamp would replace the lookup that the other tests run."""
        tool, client = "confluence_add_comment", caller.agent.client
        arguments, (rule,) = placed(CALLS[tool]), shelf.shipped("atlassian").rules(tool)
        ours, twin = (Search(rule, rule.stamp, arguments, str(uuid.uuid4())) for _ in range(2))
        caller.ends(tool, arguments | ours.changes, None, "executed")
        read = {"name": ours.reads[0].tool, "arguments": ours.reads[0].arguments}
        reply = client.request(client.next_id(), "tools/call", read).result(DEADLINE_S)
        verdicts = [each.judge([ServerReply(reply["result"])]).verdict for each in (ours, twin)]
        assert verdicts == ["found", "open"]

    def test_an_upload_that_fails_inside_a_success_is_not_executed(self, caller):
        tool = "confluence_upload_attachments"
        caller.ends(tool, placed(CALLS[tool]), Loss.REQUEST, "unconfirmed")
