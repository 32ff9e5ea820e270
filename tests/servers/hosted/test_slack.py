import html
import re
from collections import defaultdict
from pathlib import Path

from tests.servers.hosted.stand_in import NODE_BIN, Loss, StandIn, reads, writes
from tests.servers.hosted.suite import AWKWARD, placed, suite


class Slack(StandIn):
    programs = (NODE_BIN / "mcp-server-slack",)
    refusal = (200, {"ok": False, "error": "channel_not_found"})

    def start(self):
        self.messages = defaultdict(list)
        redirect = Path(__file__).with_name("slack_on_loopback.mjs")
        self.command = ["node", "--import", redirect, self.programs[0]]
        self.env = {"STAND_IN": self.listen(), "SLACK_BOT_TOKEN": "dummy", "SLACK_TEAM_ID": "T1"}

    @writes("POST /api/chat.postMessage")
    def post(self, sent):
        text = re.sub(r"https://\S+", r"<\g<0>>", html.escape(html.unescape(sent["text"]), False))
        message = {"type": "message", "ts": f"1798700000.{self.new_id()}", "bot_id": "B1"}
        self.messages[sent["channel"], sent.get("thread_ts")].append({**message, "text": text})
        return {"ok": True, "channel": sent["channel"], "ts": message["ts"]}

    @reads("GET /api/conversations.history")
    def history(self, sent):
        return _page(self.messages[sent["channel"], None][::-1], int(sent["limit"]))

    @reads("GET /api/conversations.replies")
    def replies(self, sent):
        parent = {"ts": sent["ts"], "user": "U1", "text": "Any news?"}
        return _page([parent, *self.messages[sent["channel"], sent["ts"]]], 15)


def _page(messages, size):
    return {"ok": True, "messages": messages[:size], "has_more": len(messages) > size}


POST = {"channel_id": "C§", "text": f"{AWKWARD} <3 https://example.com/?a=1&b=2"}
REPLY = {"channel_id": "C§", "thread_ts": "1798600000.000100", "text": "The fire is out."}


class TestSlack(
    suite(Slack, "slack", {"slack_post_message": POST, "slack_reply_to_thread": REPLY})
):
    def test_ours_is_found_beside_a_twin_in_a_busy_channel(self, caller):
        arguments = placed(POST)
        for _ in range(20):
            caller.service.post({"channel": arguments["channel_id"], "text": arguments["text"]})
        caller.ends("slack_post_message", arguments, Loss.REPLY, "executed")

    def test_a_thread_longer_than_its_page_settles_nothing(self, caller):
        arguments = placed(REPLY)
        for _ in range(15):
            caller.service.post({**arguments, "channel": arguments["channel_id"]})
        caller.ends("slack_reply_to_thread", arguments, Loss.REPLY, "unconfirmed")

    def test_an_error_after_which_a_part_may_have_succeeded_is_no_refusal(
        self, caller, monkeypatch
    ):
        monkeypatch.setattr(Slack, "refusal", (200, {"ok": False, "error": "fatal_error"}))
        caller.ends("slack_post_message", placed(POST), Loss.REFUSED, "unconfirmed")
