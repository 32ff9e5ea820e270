"""The destination. Its list of tickets is the truth that the ledger is held to."""

import json

from counterfoil.sources.interface import Reply


def _reply(kind, **facts):
    return Reply(kind, json.dumps({"content": [], "structuredContent": facts}).encode())


class Desk:
    def __init__(self, world, *, honours_keys, idempotent):
        self.world = world
        self.honours_keys = honours_keys
        self.idempotent = idempotent
        self.tickets = []
        """The attempt that made each."""
        self.fenced = set()
        self.genuine_errors = set()

    def restarts(self, chance=0.3):
        """It may come back as a version that is no longer idempotent."""
        if self.idempotent and self.world.faults and self.world.random.random() < chance:
            self.idempotent = False

    def receive(self, attempt):
        if attempt.request.name == "create":
            self.world.later(self._commit, attempt)
            return
        key = attempt.arguments["key"]
        if self.world.fault("network"):
            attempt.answer(_reply("tool_error"))
            return
        found = self._has("key", key)
        if attempt.request.name == "fence" and not found:
            self.fenced.add(key)
        attempt.answer(_reply("result", found=found, fenced=key in self.fenced))

    def _has(self, name, value):
        return any(ticket.arguments.get(name) == value for ticket in self.tickets)

    def _commit(self, attempt):
        random, key = self.world.random, attempt.arguments.get("key")
        self.world.note("commit?", attempt.request.operation_id, attempt.cancelled)
        if attempt.cancelled and random.random() < 0.5:
            return
        if key in self.fenced or random.random() < 0.05:
            self.genuine_errors.add(attempt.request.operation_id)
            attempt.answer(_reply("tool_error"))
            return
        if not (self.honours_keys and self._has("key", key)):
            self.tickets.append(attempt)
        self.world.later(self._answer, attempt)

    def _answer(self, attempt):
        # A cancelled server stays silent, answers as usual, or says that it was cancelled.
        manner = self.world.random.randrange(3) if attempt.cancelled else 1
        if manner:
            attempt.answer(_reply("result" if manner == 1 else "tool_error"))
