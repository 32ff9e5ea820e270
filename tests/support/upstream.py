"""Drives `raw_server.py`: sets it up, opens its gates and reads what it did."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("raw_server.py")
PATIENCE_SECONDS = 60


async def eventually(check):
    """Wait until `check()` gives something true, and return that."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (found := check()):
            await asyncio.sleep(0.005)
    return found


class RawServer:
    """One server's directory. Over stdio whoever uses `entry` starts it; over HTTP, `listen`."""

    def __init__(self, directory, **settings):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "log.jsonl").touch()
        self.command = sys.executable
        self.args = ("-S", str(SCRIPT), str(self.directory))
        self.port = 0
        self._settings = {}
        self._process = None
        self.configure(**settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    @property
    def entry(self):
        """Its entry in a client's config."""
        return {"url": self.url} if self.port else {"command": self.command, "args": [*self.args]}

    def configure(self, **settings):
        """Change settings (see `raw_server.DEFAULTS`), also while it runs."""
        self._settings.update(settings)
        draft = self.directory / "settings.new"
        draft.write_text(json.dumps(self._settings))
        draft.replace(self.directory / "settings.json")

    def listen(self):
        """Serve HTTP, on the same port as before if it was stopped."""
        command = [self.command, *self.args, "--http", str(self.port)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.port = int(self._process.stdout.readline())
        return self

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def open(self, gate):
        (self.directory / f"gate-{gate}").touch()

    async def reaches(self, gate, times=1):
        await eventually(lambda: [e["gate"] for e in self.events("waiting")].count(gate) >= times)

    def events(self, kind):
        lines = (self.directory / "log.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def received(self, method):
        """The messages of one method that reached it."""
        messages = (event["message"] for event in self.events("received"))
        return [message for message in messages if message.get("method") == method]

    @property
    def effects(self):
        return self.events("effect")

    @property
    def pids(self):
        """One for each time that it was started."""
        return [event["pid"] for event in self.events("started")]
