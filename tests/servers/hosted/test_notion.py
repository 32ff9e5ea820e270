import json
from collections import defaultdict

from tests.servers.hosted.stand_in import NODE_BIN, Loss, Places, StandIn, reads, writes
from tests.servers.hosted.suite import AWKWARD, placed, suite


def rich(text):
    return [{"type": "text", "text": {"content": text}}]


def paragraph(text):
    return {"type": "paragraph", "paragraph": {"rich_text": rich(text)}}


class Notion(StandIn):
    programs = (NODE_BIN / "notion-mcp-server",)
    refusal = (
        400,
        {"object": "error", "status": 400, "code": "validation_error", "message": "No."},
    )

    def start(self):
        self.lists = defaultdict(list)
        self.things = Places(
            lambda id: {
                "id": id,
                "in_trash": False,
                "parent": {"type": "workspace", "workspace": True},
                "properties": {"Name": {"type": "title", "title": rich("Old")}, "Tags": {}},
                "markdown": "Old text\nEnd",
                **paragraph("Old"),
            }
        )
        self.command = [self.programs[0]]
        self.env = {"BASE_URL": self.listen(), "NOTION_TOKEN": "dummy"}

    def add(self, listing, **members):
        self.lists[listing].append(made := {"id": self.new_id(), **members})
        return made

    @reads("GET /v1/(?:pages|blocks|data_sources)/([^/]+)(?:/markdown)?")
    def thing(self, sent, id):
        return self.things[id]

    @reads("GET /v1/databases/([^/]+)")
    def database(self, sent, id):
        return {"object": "database", "id": id, "data_sources": self.lists[id]}

    @reads("GET /v1/blocks/([^/]+)/children")
    def children(self, sent, id):
        return _page(self.lists[id], sent)

    @reads("GET /v1/comments")
    def comments(self, sent):
        return _page(self.lists["comments", sent["block_id"]], sent)

    @reads("POST /v1/data_sources/([^/]+)/query")
    def query(self, sent, id):
        title = sent["filter"]["title"]["equals"]
        return _page([row for row in self.lists[id] if _title(row["properties"]) == title], sent)

    @writes("POST /v1/pages")
    def create_page(self, sent):
        if parent := sent["parent"].get("page_id"):
            return self.add(
                parent, type="child_page", child_page={"title": _title(sent["properties"])}
            )
        return self.add(sent["parent"]["data_source_id"], properties=sent["properties"])

    @writes("PATCH /v1/blocks/([^/]+)/children")
    def append(self, sent, id):
        return {"object": "list", "results": [self.add(id, **block) for block in sent["children"]]}

    @writes("POST /v1/comments")
    def comment(self, sent):
        return self.add(("comments", sent["parent"]["page_id"]), rich_text=sent["rich_text"])

    @writes("POST /v1/data_sources")
    def create_data_source(self, sent):
        return self.add(sent["parent"]["database_id"], name=sent["title"][0]["text"]["content"])

    @writes("(?:PATCH|POST) /v1/(?:pages|blocks|data_sources)/([^/]+)(?:/move)?")
    def update(self, sent, id):
        thing = self.things[id]
        properties = thing["properties"] | sent.pop("properties", {})
        thing.update(sent.pop("type", {}), **sent)
        thing["properties"] = {name: each for name, each in properties.items() if each is not None}
        return thing

    @writes("DELETE /v1/blocks/([^/]+)")
    def delete(self, sent, id):
        return self.update({"in_trash": True}, id)

    @writes("PATCH /v1/pages/([^/]+)/markdown")
    def update_markdown(self, sent, id):
        text, change = self.things[id]["markdown"], sent[sent["type"]]
        for update in change.get("content_updates", ()):
            text = text.replace(update["old_str"], update["new_str"])
        text = change.get("new_str", f"{text}\n{change.get('content', '')}")
        return self.update({"markdown": text.replace("\n\n", "\n")}, id)


def _title(properties):
    (title,) = (each for each in properties.values() if "title" in each or isinstance(each, list))
    return (title if isinstance(title, list) else title["title"])[0]["text"]["content"]


def _page(results, sent):
    size = int(sent["page_size"])
    return {"object": "list", "results": results[:size], "has_more": len(results) > size}


def markdown(kind, **change):
    return {"page_id": "p§", "type": kind, kind: change}


ROW = {
    "Name": {"title": rich("Printer")},
    "State": {"select": {"name": "On fire"}},
    "Floor": {"number": 0},
    "Due": {"date": {"start": "2027-01-31"}},
    "Tags": {"multi_select": [{"name": "b"}, {"name": "a"}]},
}
BLOCKS = [paragraph("Next"), {"divider": {}}, paragraph(AWKWARD), paragraph("Next")]
CALLS = {
    "API-post-page": {"parent": {"page_id": "p§"}, "properties": {"title": rich(AWKWARD)}},
    "API-post-page, a row": {"parent": {"data_source_id": "d§"}, "properties": ROW},
    "API-post-page, as JSON text": {
        "parent": '{"page_id": "p§"}',
        "properties": json.dumps({"title": {"title": rich("On fire")}}),
    },
    "API-patch-page": {"page_id": "p§", "properties": ROW, "icon": {"emoji": "🖨"}},
    "API-patch-page, to the trash": {"page_id": "p§", "in_trash": True},
    "API-move-page": {"page_id": "p§", "parent": {"type": "page_id", "page_id": "fire"}},
    "API-patch-block-children": {"block_id": "b§", "children": BLOCKS},
    "API-update-a-block": {"block_id": "b§", "type": {"paragraph": {"rich_text": rich(AWKWARD)}}},
    "API-delete-a-block": {"block_id": "b§"},
    "API-create-a-comment": {"parent": {"page_id": "p§"}, "rich_text": rich(AWKWARD)},
    "API-update-page-markdown": markdown("replace_content", new_str="# On fire\n\nHelp"),
    "API-update-page-markdown, a part": markdown(
        "update_content", content_updates=[{"old_str": "Old", "new_str": "On fire"}]
    ),
    "API-update-page-markdown, more": markdown("insert_content", content="On fire\n\nHelp"),
    "API-create-a-data-source": {
        "parent": {"database_id": "d§"},
        "properties": {},
        "title": rich("On fire"),
    },
    "API-update-a-data-source": {
        "data_source_id": "d§",
        "title": rich("Printers"),
        "properties": {"Tags": None, "On fire": {"checkbox": {}}},
    },
}


class TestNotion(suite(Notion, "notion", CALLS)):
    def test_a_page_with_more_blocks_than_one_read_shows_settles_nothing(self, caller):
        arguments = placed({"block_id": "b§", "children": [paragraph("Next")]})
        caller.service.append({"children": [paragraph("Old")] * 101}, arguments["block_id"])
        caller.ends("API-patch-block-children", arguments, Loss.REPLY, "unconfirmed")
        assert "the read before it failed" in caller.heard
