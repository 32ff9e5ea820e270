"""A scriptable MCP server on the standard library alone. Tests drive it through `upstream.py`.

Run as `raw_server.py DIRECTORY [--http]`. It reads DIRECTORY/settings.json anew for each message
and appends what it receives and does to DIRECTORY/log.jsonl.

A call runs the steps in its `script` argument, or else those in the setting `scripts[tool]`, or
else `["effect", "reply"]`. A step is a name, or a list of a name and arguments: see `Call`.
"""

import itertools
import json
import os
import queue
import signal
import sys
import threading
import time

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
DEFAULTS = {
    "eras": ["legacy"],
    "tools": [{"name": "write"}, {"name": "read", "annotations": {"readOnlyHint": True}}],
    "capabilities": {"tools": {"listChanged": True}, "resources": {}, "logging": {}},
    "page_size": 1000,
    "scripts": {},  # by tool name, or by method for any other request
    "start_seconds": 0,  # before it reads anything
    "stubborn": False,  # ignore SIGTERM and the end of stdin
    "framing": "sse",  # over HTTP: "json", "sse", "resumable", or "legacy_sse" for 2024-11-05
    "token": None,  # the bearer token that HTTP requests need
    "epoch": 0,  # raise it to forget all HTTP sessions
    "forgotten": [404],  # the status, and maybe the body, for a session of an earlier epoch
    "cookie": None,  # set at the handshake, and needed from then on
    "redirect": None,  # where /moved points
}

directory = sys.argv[1]
question_ids = itertools.count(1)
answers = {}
listeners = []


def settings():
    with open(f"{directory}/settings.json") as file:  # noqa: PTH123 (pathlib is slow to import)
        return {**DEFAULTS, **json.load(file)}


def record(event, **fields):
    line = json.dumps({"event": event, "pid": os.getpid(), **fields}) + "\n"
    log = os.open(f"{directory}/log.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(log, line.encode())
    os.close(log)


def encode(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


class Call:
    """One request. Each public method but `run` is a step."""

    def __init__(self, message, outlet):
        self.id, self.method = message["id"], message["method"]
        self.params = message.get("params") or {}
        self.meta = self.params.get("_meta") or {}
        self.arguments = self.params.get("arguments") or {}
        self.modern = META + "protocolVersion" in self.meta
        self.outlet = outlet
        self.answers = []

    def run(self):
        key = self.params["name"] if self.method == "tools/call" else self.method
        script = self.arguments.get("script", settings()["scripts"].get(key))
        for step in ["serve"] if script is None else script:
            name, *arguments = [step] if isinstance(step, str) else step
            getattr(self, name)(*arguments)

    def serve(self):
        """Do what an ordinary server would."""
        now = settings()
        about = {"capabilities": now["capabilities"], "instructions": "Mind the gap."}
        info = {"name": "raw", "version": "1"}
        if ("modern" if self.modern else "legacy") not in now["eras"]:
            self.error(-32601 if self.modern else -32022, "Not in this era")
        elif self.method == "initialize":
            version = self.params["protocolVersion"]
            self.result({"protocolVersion": version, "serverInfo": info, **about})
        elif self.method == "server/discover":
            meta = {META + "serverInfo": info}
            self.result({"supportedVersions": [MODERN], "_meta": meta, **about})
        elif self.method == "tools/list":
            start = int(self.params.get("cursor", 0))
            end = start + now["page_size"]
            tools = [{"inputSchema": {"type": "object"}, **t} for t in now["tools"][start:end]]
            more = {"nextCursor": str(end)} if end < len(now["tools"]) else {}
            kept = {"ttlMs": 0, "cacheScope": "private"} if self.modern else {}
            self.result({"tools": tools, **more, **kept})
        elif self.method == "subscriptions/listen":
            self._listen()
        elif self.method != "tools/call":
            self.result({"echo": self.params})
        elif any(tool["name"] == self.params["name"] for tool in now["tools"]):
            self.effect()
            self.reply()
        else:
            self.error(-32602, f"Unknown tool: {self.params['name']}")

    def _listen(self):
        meta = {META + "subscriptionId": self.id}
        listeners[:] = [(self.outlet, {"_meta": meta})]
        self.notify("notifications/subscriptions/acknowledged", {**self.params, "_meta": meta})
        self.wait("end-listen")

    def effect(self):
        record("effect", tool=self.params.get("name"), arguments=self.arguments)

    def wait(self, gate):
        """Block until the test opens the gate."""
        record("waiting", gate=gate)
        while not os.access(f"{directory}/gate-{gate}", os.F_OK):
            time.sleep(0.005)

    def result(self, result):
        kind = {"resultType": "complete"} if self.modern else {}
        self.outlet.send(encode(id=self.id, result={**kind, **result}))

    def reply(self, text="done"):
        seen = {"arguments": self.arguments, "answers": self.answers, "pid": os.getpid()}
        self.result({"content": [{"type": "text", "text": text}], "structuredContent": seen})

    def error(self, code=-32603, message="It broke"):
        self.outlet.send(encode(id=self.id, error={"code": code, "message": message}))

    def sized(self, size):
        """Reply with a message of exactly `size` bytes, with the id last as Node puts it."""
        head = b'{"result":{"content":[{"type":"text","text":"'
        tail = b'"}]},"jsonrpc":"2.0","id":%b}' % json.dumps(self.id).encode()
        self.outlet.send(head + b"x" * (size - len(head) - len(tail)) + tail)

    def raw(self, text, times=1):
        """Send `text` as a message, with $ID replaced."""
        self.outlet.send(b"\n".join([text.replace("$ID", json.dumps(self.id)).encode()] * times))

    def cp1252(self, text):
        result = {"content": [{"type": "text", "text": text}]}
        message = json.dumps(
            {"jsonrpc": "2.0", "id": self.id, "result": result}, ensure_ascii=False
        )
        self.outlet.send(message.encode("cp1252"))

    def stderr(self, text, times=1):
        sys.stderr.write(text * times)
        sys.stderr.flush()

    def notify(self, method, params):
        self.outlet.send(encode(method=method, params=params))

    def progress(self, value):
        token = self.meta["progressToken"]
        self.notify("notifications/progress", {"progressToken": token, "progress": value})

    def announce(self, method, params=None):
        """Notify on the stream that belongs to no call."""
        while not listeners:
            time.sleep(0.005)
        outlet, extra = listeners[-1]
        outlet.send(encode(method=method, params={**(params or {}), **extra}))

    def ask(self, method, params=None):
        """Send a request. Its answer appears in the reply."""
        question = f"q{next(question_ids)}"
        answers[question] = queue.Queue()
        self.outlet.send(encode(id=question, method=method, params=params or {}))
        self.answers.append(answers[question].get())

    def environment(self):
        self.result({"content": [], "structuredContent": dict(os.environ)})

    def spawn(self):
        """Start a grandchild that ignores SIGTERM and holds our stdout."""
        import subprocess

        child = subprocess.Popen(["/bin/sh", "-c", "trap '' TERM; exec sleep 600"])
        record("spawned", child=child.pid)

    def exit(self, code=1):
        os._exit(code)

    def status(self, code, body="", headers=None):
        self.outlet.status(code, body.replace("$ID", json.dumps(self.id)).encode(), headers or {})

    def hang_up(self):
        self.outlet.hang_up()


def receive(message, outlet, **details):
    """Log a message. Returns the call if it is a request."""
    record("received", message=message, **details)
    if "method" not in message:
        answers.get(message["id"], queue.Queue()).put(message)
    return Call(message, outlet) if "method" in message and "id" in message else None


class Stdout:
    lock = threading.Lock()

    def send(self, data):
        with self.lock:
            sys.stdout.buffer.write(data + b"\n")
            sys.stdout.buffer.flush()


def serve_stdio():
    stubborn = settings()["stubborn"]
    if stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    outlet = Stdout()
    listeners.append((outlet, {}))
    for line in sys.stdin.buffer:
        if call := receive(json.loads(line), outlet):
            threading.Thread(target=call.run, daemon=True).start()
    record("eof")
    while stubborn:
        time.sleep(60)
    os._exit(0)


if __name__ == "__main__":
    record("started")
    time.sleep(settings()["start_seconds"])
    if "--http" in sys.argv:
        import raw_server_http

        raw_server_http.serve(sys.modules[__name__])
    else:
        serve_stdio()
