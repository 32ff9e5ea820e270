"""Runs `tests/recipes/tracker.py` behind counterfoil, and reaches into its backend."""

import sys
from pathlib import Path

import counterfoil
from tests.recipes import tracker

RECIPE = Path(tracker.__file__).with_suffix(".toml")


def said(text, *, is_error=True):
    flag = {"isError": True} if is_error else {}
    return {"result": {"content": [{"type": "text", "text": text}], **flag}}


GATEWAY_TIMEOUT = said("The API answered 504 Gateway Timeout")


class Tracker:
    def __init__(self, directory):
        self.file = directory / "backend.json"
        self.ledger = directory / "ledger.db"

    def entry(self, **env):
        arguments = ["-S", tracker.__file__, str(self.file)]
        return {"command": sys.executable, "args": arguments, "env": env}

    def config(self, recipe=str(RECIPE), env=(), **every_tool):
        """With no `settle_after`, nothing is assumed absent while a test runs."""
        policy = {"tools": {"*": {"settle_after": "1h", **every_tool}}, "recipe": recipe}
        if recipe is False:
            del policy["tools"]["*"]["settle_after"]
        servers = {"tracker": self.entry(**dict(env))}
        return {"mcpServers": servers, "counterfoil": {"servers": {"tracker": policy}}}

    def open(self, **options):
        return counterfoil.open(self.config(**options), self.ledger)

    def backend(self):
        return tracker.backend(self.file)

    def __getitem__(self, name):
        with self.backend() as state:
            return state[name]

    def titles(self):
        return [issue["title"] for issue in self["issues"]]

    def called(self):
        return [tool for tool, _ in self["calls"]]

    def add(self, *titles):
        """Somebody else makes these issues."""
        with self.backend() as state:
            for title in titles:
                tracker.add_issue(state, title)

    def fault(self, tool, then=GATEWAY_TIMEOUT, **how):
        with self.backend() as state:
            state["faults"].setdefault(tool, []).append({"then": then, **how})

    def lose_request(self, tool="create_issue"):
        self.fault(tool, times=0)
