import base64
import email.policy
import json
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import ClassVar

import pytest

from tests.servers.hosted.stand_in import (
    INSTALLED,
    QUIET_FASTMCP,
    Loss,
    Places,
    StandIn,
    reads,
    writes,
)
from tests.servers.hosted.suite import AWKWARD, placed, suite

USER, TIME = "ada@example.com", "2027-01-31T09:00:00Z"
# For each collection, the member of a page that holds its records.
LISTS = {
    **dict.fromkeys(("events", "calendarList", "tasks", "lists"), "items"),
    **{name: name for name in ("labels", "messages", "comments", "contactGroups", "connections")},
    **{name: name for name in ("permissions", "versions", "deployments")},
    "filters": "filter",
}
COLLECTION = f"(/.*/(?:{'|'.join(LISTS)}|replies))"
SCOPES = "from auth.scopes import get_scopes_for_tools as scopes; print(*scopes())"


class Google(StandIn):
    """Most of Google's APIs are collections of one shape, which are kept here by their paths."""

    programs = (INSTALLED / "google" / "bin" / "workspace-mcp",)
    policy: ClassVar = {"*_gmail_message": {"stamp": True}}
    refusal = (403, {"error": {"code": 403, "message": "You need writer access."}})

    def start(self):
        self.lists = defaultdict(lambda: Places(_blank))
        self.people, self.scripts = Places(lambda _: {"etag": "1"}), {}
        self.values, self.texts = {}, defaultdict(lambda: "Old text\n")
        python = self.programs[0].with_name("python")
        scopes = subprocess.check_output([python, "-c", SCOPES], text=True, env={}).split()
        token = {"token": "dummy", "scopes": scopes, "expiry": "2999-01-01T00:00:00"}
        (self.home / f"{USER}.json").write_text(json.dumps(token))
        self.command = [self.programs[0], "--single-user"]
        self.env = {
            "STAND_IN": self.listen(),
            "PYTHONPATH": str(Path(__file__).with_name("google_on_loopback")),
            "WORKSPACE_MCP_CREDENTIALS_DIR": str(self.home),
            "GOOGLE_OAUTH_CLIENT_ID": "dummy",
            "GOOGLE_OAUTH_CLIENT_SECRET": "dummy",
            "USER_GOOGLE_EMAIL": USER,
            **QUIET_FASTMCP,
        }

    def prepare(self, arguments):
        self.thing({}, "/calendar/v3/users/me/calendarList", "primary")
        paths = {
            "label_id": "/gmail/v1/users/me/labels",
            "filter_id": "/gmail/v1/users/me/settings/filters",
            "task_list_id": "/tasks/v1/users/@me/lists",
            "group_id": "/v1/contactGroups",
            "comment_id": f"/drive/v3/files/{arguments.get('document_id')}/comments",
        }
        for name, path in paths.items():
            self.thing({}, path, arguments.get(name, "first"))
        if id := arguments.get("permission_id"):
            bob = {"type": "user", "role": "reader", "emailAddress": "bob@example.com"}
            self.update(bob, f"/drive/v3/files/{arguments['file_id']}/permissions", id)
        if "action" in arguments and "document_id" in arguments:
            for id in ("t.0", "t.1"):
                self.update({"tabId": id}, arguments["document_id"], id)
        if id := arguments.get("deployment_id"):
            self.thing({}, f"/v1/projects/{arguments['script_id']}/deployments", id)

    @reads("GET /v1/projects/([^/]+)/content")
    def script(self, sent, id):
        return {"files": self.scripts.get(id, [])}

    @writes("PUT /v1/projects/([^/]+)/content")
    def set_script(self, sent, id):
        self.scripts[id] = sent["files"]
        return sent

    @writes("POST (/v1/projects/[^/]+/versions)")
    def create_version(self, sent, path):
        return self.create({**sent, "versionNumber": int(self.new_id())}, path)

    @reads("GET /v1/people/([^/]+)")
    def person(self, sent, id):
        return self.people[id] or (404, {"error": {"code": 404, "message": "Not found."}})

    @writes("PATCH /v1/people/([^/]+):updateContact")
    def change_person(self, sent, id):
        self.people[id].update(sent)
        return self.people[id]

    @writes("DELETE /v1/people/([^/]+):deleteContact")
    def delete_person(self, sent, id):
        self.people[id] = None
        return {}

    @writes("POST /v1/people:batch(?:Create|Delete)Contacts")
    def change_people(self, sent):
        for each in sent.get("contacts", ()):
            self.create_contact(each["contactPerson"])
        for name in sent.get("resourceNames", ()):
            self.delete_person({}, name.removeprefix("people/"))
        return {}

    @writes("POST (/v1/contactGroups)/([^/]+)/members:modify")
    def change_members(self, sent, path, id):
        members = sent["resourceNamesToAdd"]
        return self.update({"memberResourceNames": members, "memberCount": len(members)}, path, id)

    @reads("GET /v4/spreadsheets/([^/]+)/values/(.+)")
    def cells(self, sent, id, cells):
        return {"range": cells, "values": self.values.get(id, [["Old"]])}

    @writes("(?:PUT|POST) /v4/spreadsheets/([^/]+)/values/.+")
    def set_cells(self, sent, id):
        self.values[id] = [[str(cell) for cell in row] for row in sent.get("values", ())]
        return {}

    @reads("GET /v4/spreadsheets/([^/]+)")
    def spreadsheet(self, sent, id):
        self.thing({}, id, "0")
        tabs = [{**tab, "sheetId": int(tab["id"])} for tab in self.lists[id].values()]
        return {"sheets": [{"properties": tab} for tab in tabs]}

    @writes("POST /v4/spreadsheets/([^/]+):batchUpdate")
    def change_tabs(self, sent, id):
        ((kind, request),) = sent["requests"][0].items()
        tab = self.update(request["properties"], id, self.new_id() if kind == "addSheet" else "0")
        return {"replies": [{kind: {"properties": {**tab, "sheetId": int(tab["id"])}}}]}

    @reads("GET /v1/documents/([^/]+)")
    def document(self, sent, id):
        paragraph = {"elements": [{"textRun": {"content": self.texts[id]}}]}
        tabs = [{"tabProperties": tab} for tab in self.lists[id].values()]
        return {"body": {"content": [{"paragraph": paragraph}]}, "tabs": tabs}

    @writes("POST /v1/documents/([^/]+):batchUpdate")
    def change_document(self, sent, id):
        ((kind, request),) = sent["requests"][0].items()
        if kind == "deleteTab":
            self.lists[id].pop(request["tabId"], None)
        elif tab := request.get("tabProperties"):
            tab.setdefault("tabId", self.new_id())
            self.update(tab, id, tab["tabId"])
        if old := request.get("containsText"):
            self.texts[id] = self.texts[id].replace(old["text"], request["replaceText"])
        self.texts[id] += request.get("text", "")
        return {"replies": [{}]}

    @writes("POST /gmail/v1/users/me/(messages/send|drafts)")
    def mail(self, sent, way):
        raw = base64.urlsafe_b64decode(sent.get("message", sent)["raw"])
        text = email.message_from_bytes(raw, policy=email.policy.default).get_body().get_content()
        return self.create({"text": text}, "in:drafts" if way == "drafts" else "in:sent")

    @reads("GET /gmail/v1/users/me/messages")
    def search(self, sent):
        folder, words = sent["q"].split(" ", 1)
        found = [each for each in self.lists[folder].values() if words.strip('"') in each["text"]]
        return {"messages": found}

    @reads("GET /gmail/v1/users/me/settings/sendAs")
    def senders(self, sent):
        return {"sendAs": []}

    @reads("GET /v1/(spaces/[^/]+)")
    def space(self, sent, name):
        return {"name": name, "displayName": "Printers", "spaceType": "SPACE"}

    @reads("GET /drive/v3/files/([^/]+)")
    def file(self, sent, id):
        owner = {"id": "1", "type": "user", "role": "owner", "emailAddress": USER}
        shared = self.lists[f"/drive/v3/files/{id}/permissions"].values()
        kind = {"mimeType": "application/vnd.google-apps.folder"} if id == "folder" else {}
        return self.thing(sent, "/drive/v3/files", id) | kind | {"permissions": [owner, *shared]}

    @writes("PATCH (/drive/v3/files)/([^/]+)")
    def change_file(self, sent, path, id):
        return self.update({**sent, "parents": [sent.get("addParents", "first")]}, path, id)

    @writes("POST (/tasks/v1/lists/[^/]+/tasks)/([^/]+)/move")
    def move_task(self, sent, path, id):
        return self.update(sent, path, id)

    @writes("POST /calendar/v3/calendars")
    def create_calendar(self, sent):
        return self.create(sent, "/calendar/v3/users/me/calendarList")

    @writes("POST /v1/people:createContact")
    def create_contact(self, sent):
        names = [{"displayName": " ".join(name.values())} for name in sent["names"]]
        return self.create({"names": names}, "/v1/people/me/connections")

    @writes("POST (/drive/v3/files/[^/]+/comments)/([^/]+)/replies")
    def reply(self, sent, path, id):
        comment, reply = self.lists[path][id], {"id": self.new_id(), **sent}
        comment.update(replies=[*comment.get("replies", ()), reply], resolved="action" in sent)
        return reply

    @reads(f"GET {COLLECTION}")
    def page(self, sent, path):
        records = [*self.lists[path].values()]
        newest_first = sent.get("orderBy") == "createTime desc"
        return {LISTS[path.rpartition("/")[2]]: records[::-1] if newest_first else records}

    @reads(f"GET {COLLECTION}/([^/]+)")
    def thing(self, sent, path, id):
        return self.lists[path][id]

    @writes(f"POST {COLLECTION}")
    def create(self, sent, path):
        id = self.new_id()
        return self.update({"name": f"{path[4:]}/{id}", **sent}, path, id)

    @writes("(?:PUT|PATCH) (/.*)/([^/]+)")
    def update(self, sent, path, id):
        self.lists[path][id].update(sent.get("contactGroup", sent))
        return self.lists[path][id]

    @writes(f"DELETE {COLLECTION}/([^/]+)")
    def delete(self, sent, path, id):
        if path.endswith("/events"):
            self.update({"status": "cancelled"}, path, id)
        else:
            self.lists[path].pop(id, None)
        return 204, None


def _blank(id):
    return {
        **dict.fromkeys(("summary", "title", "name", "content"), "Old"),
        **{edge: {"dateTime": TIME} for edge in ("start", "end")},
        **dict.fromkeys(("createTime", "createdTime", "updated"), TIME),
        **dict.fromkeys(("id", "deploymentId"), id),
        "attendees": [{"email": USER, "self": True, "responseStatus": "needsAction"}],
        "resourceName": f"contactGroups/{id}",
        "mimeType": "application/vnd.google-apps.document",
        "status": "confirmed",
    }


EVENT = {"calendar_id": "c§", "summary": AWKWARD, "start_time": TIME}
EVENT["end_time"] = "2027-01-31T11:00:00+01:00"
NEW, CHANGE, DELETE = ({"action": action} for action in ("create", "update", "delete"))
SAY = {"comment_content": f"{AWKWARD}\nHelp"}
PERMISSION = {"file_id": "f§", "permission_id": "p"}
SHARE = {"file_id": "f§", "action": "grant_batch", "recipients": [{"email": "fire@example.com"}]}
CALLS = {
    "manage_event": NEW | EVENT,
    "manage_event, a change": CHANGE | EVENT | {"event_id": "e", "description": "Two\nlines"},
    "manage_event, a deletion": DELETE | {"event_id": "e§"},
    "manage_event, an RSVP": {
        "action": "rsvp",
        "event_id": "e§",
        "response": "accepted",
        "user_google_email": USER,
    },
    "manage_focus_time": NEW | EVENT,
    "manage_out_of_office": NEW | EVENT,
    "create_calendar": {"summary": "On fire §"},
    "manage_gmail_label": NEW | {"name": "fire§"},
    "manage_gmail_label, a change": CHANGE | {"label_id": "l§", "name": "fire"},
    "manage_gmail_filter": NEW
    | {"criteria": {"subject": "On fire §"}, "filter_action": {"addLabelIds": ["A", "B"]}},
    "manage_gmail_filter, a deletion": DELETE | {"filter_id": "f§"},
    "manage_task_list": NEW | {"title": "On fire §"},
    "manage_task_list, a deletion": DELETE | {"task_list_id": "l§"},
    "manage_task": NEW | {"task_list_id": "l§", "title": "Help", "notes": "On fire\n" * 20},
    "manage_task, a change": CHANGE
    | {"task_list_id": "l§", "task_id": "t", "notes": "On\nfire", "due": TIME},
    "manage_task, a move": {"action": "move", "task_list_id": "l§", "task_id": "t", "parent": "p"},
    "manage_contact": NEW | {"given_name": "fire", "family_name": "No. §"},
    "manage_contact, a change": CHANGE
    | {"contact_id": "c§", "emails": [{"address": "fire@example.com"}], "notes": "Two\nlines"},
    "manage_contact, a deletion": DELETE | {"contact_id": "c§"},
    "manage_contacts_batch": NEW | {"contacts": [{"given_name": "fire §"}, {"family_name": "B§"}]},
    "manage_contacts_batch, a deletion": DELETE | {"contact_ids": ["a§", "people/b§"]},
    "manage_contact_group, members": {
        "action": "modify_members",
        "group_id": "g§",
        "add_contact_ids": ["fire"],
    },
    "manage_script_content": CHANGE
    | {"script_id": "s§", "files": [{"name": "Code", "type": "SERVER_JS", "source": AWKWARD}]},
    "manage_script_version": NEW | {"script_id": "s§", "description": "On fire"},
    "manage_deployment": CHANGE
    | {"script_id": "s§", "deployment_id": "d", "description": "On fire", "version_number": 2},
    "manage_deployment, a deletion": DELETE | {"script_id": "s§", "deployment_id": "d"},
    "manage_contact_group": NEW | {"name": "On fire §"},
    "send_message": {"space_id": "spaces/s§", "message_text": f"{AWKWARD}\nHelp"},
    "modify_sheet_values": {
        "spreadsheet_id": "s§",
        "range_name": "A1:B2",
        "values": [[AWKWARD, "1"], ["Help", ""]],
    },
    "modify_sheet_values, cleared": {
        "spreadsheet_id": "s§",
        "range_name": "A1",
        "clear_values": True,
    },
    "create_sheet": {"spreadsheet_id": "s§", "sheet_name": "On fire"},
    "manage_sheet_tab": {
        "spreadsheet_id": "s§",
        "action": "rename",
        "sheet_name": "Old",
        "new_name": "fire",
    },
    "manage_doc_tab": NEW | {"document_id": "d§", "title": AWKWARD, "index": 1},
    "manage_doc_tab, a change": {
        "action": "rename",
        "document_id": "d§",
        "tab_id": "t.1",
        "title": "On fire",
    },
    "manage_doc_tab, a deletion": DELETE | {"document_id": "d§", "tab_id": "t.1"},
    "find_and_replace_doc": {"document_id": "d§", "find_text": "Old", "replace_text": "On fire"},
    "modify_doc_text": {"document_id": "d" * 30 + "§", "start_index": 1, "text": "On fire"},
    "manage_document_comment": NEW | SAY | {"document_id": "d§"},
    "manage_document_comment, a reply": SAY
    | {"action": "reply", "document_id": "d§", "comment_id": "c"},
    "manage_document_comment, resolved": {
        "action": "resolve",
        "document_id": "d§",
        "comment_id": "c",
    },
    "manage_spreadsheet_comment": NEW | SAY | {"spreadsheet_id": "s§"},
    "manage_presentation_comment": NEW | SAY | {"presentation_id": "p§"},
    "update_drive_file": {"file_id": "f§", "name": "On fire", "trashed": True},
    "update_drive_file, a move": {"file_id": "f§", "add_parents": "folder"},
    "manage_drive_access": {"file_id": "f§", "action": "grant", "share_with": "fire@example.com"},
    "manage_drive_access, a batch": SHARE,
    "manage_drive_access, a role": CHANGE | PERMISSION | {"role": "writer"},
    "manage_drive_access, revoked": PERMISSION | {"action": "revoke"},
    "manage_drive_access, a new owner": {
        "file_id": "f§",
        "action": "transfer_owner",
        "new_owner_email": "fire@example.com",
    },
    "set_drive_file_permissions": {"file_id": "f§", "link_sharing": "reader"},
}


class TestGoogle(suite(Google, "google", CALLS)):
    @pytest.mark.parametrize("tool", ["send_gmail_message", "draft_gmail_message"])
    def test_a_mail_is_found_by_its_stamp_and_a_twin_is_not(self, caller, tool):
        mail = placed({"to": "bob@example.com", "subject": "No. §", "body": "On fire"})
        caller.ends(tool, mail, None, "executed")
        caller.ends(tool, mail, Loss.REQUEST, "unconfirmed")
        caller.ends(tool, {**mail, "to": "eve@example.com"}, Loss.REPLY, "executed")

    def test_a_new_deployment_is_found_and_a_twin_is_not(self, caller):
        arguments = placed(NEW | {"script_id": "s§", "description": "On fire"})
        # Its first request, for a version, would be the one that is lost.
        caller.service.spared = "/versions"
        caller.ends("manage_deployment", arguments, None, "executed")
        caller.ends("manage_deployment", arguments, Loss.REQUEST, "unconfirmed")
        caller.ends("manage_deployment", arguments | {"description": "Out"}, Loss.REPLY, "executed")
        caller.service.spared = None

    def test_a_refused_share_inside_a_success_is_not_executed(self, caller):
        caller.ends("manage_drive_access", placed(SHARE), Loss.REFUSED, "unconfirmed")
