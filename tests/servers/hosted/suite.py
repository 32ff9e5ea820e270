"""Runs a table of calls through counterfoil and a real server, in front of a stand-in.

Each `§` in a call becomes a fresh number, which gives the call a place of its own.
"""

import itertools
import json

import pytest

import counterfoil
from benchmarks.servers.agent import WrappedAgent
from counterfoil.operations.lookups import may_search
from counterfoil.recipes import shelf
from counterfoil.testing.journal import DEADLINE_S, wait_until
from tests.servers.hosted.stand_in import Loss
from tests.support.programs import require_servers

AWKWARD = 'it\'s on fire &amp; "ü" 🖨, Error: 504 timeout'

_numbers = itertools.count(101)


def placed(arguments):
    text = json.dumps(arguments, ensure_ascii=False)
    return json.loads(text.replace("§", str(next(_numbers))))


class Caller:
    def __init__(self, service, agent, operations):
        self.service, self.agent, self._operations = service, agent, operations
        self.heard = ""

    def call(self, tool, arguments, loss=None):
        """The outcome after one lookup, and how many writes the service committed."""
        before, known = self.service.commits, self.agent.histories(limit=1)
        self.service.lose(loss)
        self.heard = self.agent.call(tool, arguments).text
        self.service.lose(None)
        wait_until(self._has_looked, "a lookup")
        operation, commits = self._latest.operation, self.service.commits - before
        assert operation.id not in known, f"it was not sent: {self.heard}"
        self.heard += f"\n{[entry.detail for entry in self._latest.evidence if entry.detail]}"
        if operation.outcome.value == "unconfirmed":
            # Or its lookups would go on, and use most of these tests' time.
            finding = "executed" if commits else "not_executed"
            self._operations.resolve(operation.id, finding, why="Counted.", by="test")
        return operation.outcome.value, commits

    def _has_looked(self):
        (self._latest,) = self.agent.histories(limit=1).values()
        operation = self._latest.operation
        return operation.lookups or not may_search(operation)

    def ends(self, tool, arguments, loss, outcome):
        """Makes a call, and checks its outcome against the count at the service."""
        ended, commits = self.call(tool, arguments, loss)
        assert ended == outcome, self.heard
        assert bool(commits) == (loss not in (Loss.REQUEST, Loss.REFUSED)), self.heard


def suite(service_class, recipe_name, calls, not_run=()):
    """`calls` has arguments by tool. A second row for a tool is named "tool, how it differs"."""
    first = next(iter(calls))
    with_text = [name for name in calls if "fire" in json.dumps(calls[name])]

    def row(caller, name):
        arguments = placed(calls[name])
        caller.service.prepare(arguments)
        return name.partition(",")[0], arguments

    class Suite:
        @pytest.fixture(scope="class")
        @staticmethod
        def caller():
            require_servers(service_class.programs)
            with service_class() as service, WrappedAgent(service) as agent:
                agent.connect()
                with counterfoil.open_blocking(ledger=agent.ledger) as tools:
                    yield Caller(service, agent, tools.operations)

        @pytest.mark.parametrize("name", calls)
        def test_a_lost_reply_is_found(self, caller, name):
            caller.ends(*row(caller, name), Loss.REPLY, "executed")

        @pytest.mark.parametrize("name", calls)
        def test_an_older_twin_is_not_taken_for_a_lost_request(self, caller, name):
            tool, arguments = row(caller, name)
            caller.ends(tool, arguments, None, "executed")
            # The server may see the twin by itself, and refuse.
            outcome, commits = caller.call(tool, arguments, Loss.REQUEST)
            assert (outcome in ("unconfirmed", "failed"), commits) == (True, 0), caller.heard

        @pytest.mark.parametrize("name", with_text)
        def test_another_text_is_not_taken_for_ours(self, caller, name):
            caller.ends(*row(caller, name), Loss.ALTERED, "unconfirmed")

        def test_a_504_after_the_commit_is_found(self, caller):
            caller.ends(*row(caller, first), Loss.TIMEOUT, "executed")

        def test_a_refusal_has_failed(self, caller):
            caller.ends(*row(caller, first), Loss.REFUSED, "failed")

        def test_the_recipe_speaks_of_every_write_and_each_lookup_is_run(self, caller):
            client, recipe = caller.agent.client, shelf.shipped(recipe_name).check()
            reply = client.request(client.next_id(), "tools/list", {}).result(DEADLINE_S)
            tools = {tool["name"]: tool for tool in reply["result"]["tools"]}
            assert recipe.misfits({name: each["inputSchema"] for name, each in tools.items()}) == {}
            looked_up = set()
            for name in set(tools) - recipe.harmless:
                rules = recipe.rules(name)
                if not tools[name].get("annotations", {}).get("readOnlyHint"):
                    assert rules and all(rule.lookup or rule.why for rule in rules), name  # noqa: PT018
                if any(rule.lookup for rule in rules):
                    looked_up.add(name)
            assert looked_up == {*not_run, *(name.partition(",")[0] for name in calls)}

    return Suite
