import re

from tests.servers.hosted.stand_in import NODE_BIN, Loss, Places, StandIn, reads, writes
from tests.servers.hosted.suite import AWKWARD, placed, suite

TIME = "2026-01-31T09:00:00Z"


def members(value, names):
    return dict.fromkeys(names.split(), value)


# One object with every member that the server's client demands of any kind of object.
BLANK = {
    **members("Old", "name content query"),
    **members("", "description email full_name karma_trend lang start_page"),
    **members("1", "user_id posted_uid notify_uid"),
    **members(TIME, "added_at updated_at created_at posted_at"),
    **members(None, "section_id parent_id added_by_uid assigned_by_uid deadline duration due"),
    **members(None, "completed_at archived_at file_attachment uids_to_notify reactions"),
    **members(None, "business_account_id folder_id is_invite_only role"),
    **members(False, "checked is_deleted is_collapsed is_archived is_favorite is_frozen is_shared"),
    **members(False, "can_assign_tasks is_premium is_link_sharing_enabled"),
    **members(1, "priority child_order day_order default_order section_order item_order order"),
    **members(1, "date_format time_format weekly_goal daily_goal completed_count completed_today"),
    **members(1, "karma next_week start_day weekend_start_day"),
    "labels": [],
    "days_off": [],
    "color": "red",
    "view_style": "list",
    "responsible_uid": "7",
    "premium_status": "not_premium",
    "inbox_project_id": "in",
    "status": "IN_PROGRESS",
    "collaborator_role_default": "READ_WRITE",
    "tz_info": {"gmt_string": "+00:00", "hours": 0, "is_dst": 0, "minutes": 0, "timezone": "UTC"},
}
KINDS = "(tasks|projects|sections|comments|labels|reminders|location_reminders)"


class Todoist(StandIn):
    programs = (NODE_BIN / "todoist-mcp",)
    refusal = (403, {"error": "Maximum number of items exceeded", "http_code": 403})

    def start(self):
        self.things = Places(self._blank)
        self.command = [self.programs[0]]
        self.env = {"TODOIST_BASE_URL": self.listen(), "TODOIST_API_KEY": "dummy"}

    def _blank(self, key):
        kind, id = key
        thing = {**BLANK, "id": id, "checked": id.startswith("done")}
        if kind == "reminders":
            del thing["due"]
            return thing | {"type": "relative", "minute_offset": 5, "item_id": "t"}
        due = {"date": "2027-01-01", "string": "Jan 1", "is_recurring": id.startswith("daily")}
        return thing | {"project_id": "in", "due": due}

    def listed(self, kind):
        return [thing for (each, _), thing in self.things.items() if each == kind]

    def prepare(self, arguments):
        for letter, number in re.findall(r"'id': '([lf])(\d+)'", str(arguments)):
            self.update({}, "labels" if letter == "l" else "filters", letter + number)

    def is_write(self, sent):
        return "resource_types" not in sent

    @reads("GET /api/v1/user")
    def user(self, sent):
        return {**BLANK, "id": "1"}

    @reads("GET /api/v1/labels/shared")
    def shared_labels(self, sent):
        return {"results": [], "next_cursor": None}

    @reads(f"GET /api/v1/{KINDS}")
    def page(self, sent, kind):
        size = int(sent.pop("limit", 50))
        found = [each for each in self.listed(kind) if sent.items() <= each.items()]
        return {"results": found[:size], "next_cursor": "more" if found[size:] else None}

    @reads(f"GET /api/v1/{KINDS}/([^/]+)")
    def thing(self, sent, kind, id):
        return self.things[kind, id]

    @writes("POST /api/v1/projects/move_to_workspace")
    def move_project(self, sent):
        id = sent.pop("project_id")
        return {"project": self.update(sent, "projects", id)}

    @writes(f"POST /api/v1/{KINDS}")
    def create(self, sent, kind):
        thing = self.update(sent, kind, self.new_id())
        if "task_id" in sent:
            thing["item_id"] = sent["task_id"]
            thing.pop("project_id", None)
        return thing

    @writes(f"POST /api/v1/{KINDS}/([^/]+)(?:/move)?")
    def update(self, sent, kind, id):
        self.things[kind, id].update(sent, responsible_uid=sent.get("assignee_id", "7"))
        return self.things[kind, id]

    @writes(f"POST /api/v1/{KINDS}/([^/]+)/(close|reopen|archive)")
    def act(self, sent, kind, id, action):
        return self.update(
            {"checked": action == "close", "is_archived": action == "archive"}, kind, id
        )

    @writes(f"DELETE /api/v1/{KINDS}/([^/]+)")
    def delete(self, sent, kind, id):
        self.things.pop((kind, id), None)
        return 204, None

    @writes("POST /api/v1/sync")
    def sync(self, sent):
        made = {}
        for command in sent.get("commands", ()):
            kind = re.sub("^item", "task", command["type"].partition("_")[0]) + "s"
            for change in command["args"].get("projects", [command["args"]]):
                thing = self.update(change, kind, change.get("id") or self.new_id())
                made[command.get("temp_id", "")] = thing["id"]
        status = {command["uuid"]: "ok" for command in sent.get("commands", ())}
        return {"sync_status": status, "temp_id_mapping": made, "filters": self.listed("filters")}


TASK = {"content": f"{AWKWARD} §", "projectId": "p§", "priority": "p2", "labels": ["a"]}
CALLS = {
    "add-tasks": {"tasks": [TASK]},
    "add-tasks, several": {"tasks": [{"content": "No. §"}, {"content": "fire", "sectionId": "s§"}]},
    "update-tasks": {"tasks": [{"id": "t§", "content": AWKWARD, "dueString": "tomorrow"}]},
    "update-tasks, a move": {"tasks": [{"id": "t§", "projectId": "fire"}]},
    "complete-tasks": {"ids": ["t§"]},
    "uncomplete-tasks": {"ids": ["done§"]},
    "reschedule-tasks": {"tasks": [{"id": "t§", "date": "2027-02-03"}]},
    "manage-assignments": {"operation": "unassign", "taskIds": ["t§"]},
    "add-projects": {"projects": [{"name": "On fire §"}]},
    "update-projects": {"projects": [{"id": "p§", "name": "On fire"}]},
    "project-management": {"action": "archive", "projectId": "p§"},
    "project-move": {"action": "move-to-workspace", "projectId": "p§", "workspaceId": "9"},
    "reorder-objects": {"type": "project", "items": [{"id": "p§", "order": 3}]},
    "add-sections": {"sections": [{"name": "On fire", "projectId": "p§"}]},
    "update-sections": {"sections": [{"id": "s§", "name": "On fire"}]},
    "add-comments": {"comments": [{"taskId": "t§", "content": AWKWARD}]},
    "update-comments": {"comments": [{"id": "c§", "content": AWKWARD}]},
    "add-reminders": {"reminders": [{"type": "relative", "taskId": "t§", "minuteOffset": 30}]},
    "update-reminders": {"reminders": [{"type": "relative", "id": "r§", "minuteOffset": 30}]},
    "add-labels": {"labels": [{"name": "fire§"}]},
    "update-labels": {"labels": [{"labelType": "personal", "id": "l§", "name": "fire"}]},
    "add-filters": {"filters": [{"name": "No. §", "query": "@fire"}]},
    "update-filters": {"filters": [{"id": "f§", "query": "@fire"}]},
    "delete-object": {"type": "label", "id": "l§"},
}


class TestTodoist(suite(Todoist, "todoist", CALLS)):
    def test_a_move_whose_second_request_was_never_sent_is_not_executed(self, caller):
        task = placed({"id": "t§", "projectId": "p§", "dueString": "tomorrow"})
        caller.ends("update-tasks", {"tasks": [task]}, Loss.REPLY, "unconfirmed")

    def test_a_status_in_the_tasks_own_text_is_no_refusal(self, caller):
        task = placed({"content": "Fix it (HTTP 404)", "projectId": "p§"})
        caller.ends("add-tasks", {"tasks": [task]}, Loss.REPLY, "executed")

    def test_a_refusal_without_is_error_is_not_executed(self, caller):
        caller.ends("complete-tasks", placed({"ids": ["t§"]}), Loss.REFUSED, "unconfirmed")
