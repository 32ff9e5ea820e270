"""Plays the engine's part towards a source: sends one attempt and records how it ends."""

import asyncio
import json

from counterfoil import rawjson
from counterfoil.sources.interface import Caller, ToolRequest
from tests.support.upstream import PATIENCE_SECONDS, eventually

LEGACY = Caller(protocol_version="2025-11-25")
MODERN = Caller(protocol_version="2026-07-28")


class Inbox:
    """A channel that keeps what it is told, and answers requests with `answer`."""

    def __init__(self, answer=None):
        self.notifications, self.requests = [], []
        self.answer = answer or {}

    def notify(self, method, params):
        self.notifications.append((method, json.loads(params)))

    async def request(self, method, params):
        self.requests.append((method, json.loads(params)))
        if isinstance(self.answer, Exception):
            raise self.answer
        return json.dumps(self.answer).encode()

    async def ask(self, question, *, offer_always):
        return None

    async def hears(self, method):
        found = await eventually(lambda: [n for n in self.notifications if n[0] == method])
        return found[0][1]


class Sent:
    """An attempt and its listener. Awaiting it waits for its end."""

    def __init__(self, source, tool, arguments, caller, extra, channel):
        self.channel = channel
        self.ends, self.replies = [], []
        self.cause = self.retry = None
        self._ended = asyncio.Event()
        raw = arguments if isinstance(arguments, bytes) else json.dumps(arguments).encode()
        request = ToolRequest(tool, raw, rawjson.members(json.dumps(extra).encode()), caller, "op")
        self.attempt = source.prepare(request, self)

    def __await__(self):
        yield from asyncio.wait_for(self._ended.wait(), PATIENCE_SECONDS).__await__()
        return self

    @property
    def result(self):
        assert self.replies, f"{self.ends}: {self.cause}"
        return json.loads(self.replies[0].body)

    @property
    def text(self):
        return self.result["content"][0]["text"]

    def replied(self, reply):
        if reply.awaited:
            return
        self.replies.append(reply)
        self._end(reply.kind)

    def refused(self, cause, *, retry, reply=None):
        self.cause, self.retry = cause, retry
        self.replies += [reply] if reply else []
        self._end("refused")

    def lost(self, cause):
        self.cause = cause
        self._end("lost")

    def ended(self):
        self._end("ended")

    def _end(self, how):
        self.ends.append(how)
        self._ended.set()


def send(
    source, script=None, *, tool="write", arguments=None, caller=LEGACY, channel=None, **extra
):
    """Send one attempt now, without connecting first."""
    arguments = arguments or ({} if script is None else {"script": script})
    sent = Sent(source, tool, arguments, caller, extra, channel)
    sent.attempt.send()
    return sent


async def call(source, script=None, *, caller=LEGACY, **options):
    """Connect, send one attempt and wait for its end."""
    await source.connect(caller)
    return await send(source, script, caller=caller, **options)
