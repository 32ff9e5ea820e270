"""The invariants: what is sent, what callers are told, and what the ledger holds at the end."""

import json
from collections import Counter, defaultdict

from counterfoil.ledger.verification import fault_in
from counterfoil.presentation.answers import Verdict


class Checks:
    def __init__(self, world):
        self.world = world
        self.answers, self.approved = [], []
        self.sends, self.listings = Counter(), {}
        """By operation and round."""
        self.places = {}
        self.denials = []
        """Each `not_executed` that was told, and the last attempt that it can speak of."""

    def sending(self, attempt):
        world, request, node = self.world, attempt.request, attempt.node
        world.note("send", request.name, request.operation_id, attempt.request_id)
        stored = world.histories("id = ?", request.operation_id)
        if request.name != "create":
            # A keyed call may be resent, or a question answered, while a fence is on its way.
            wanted = stored[0].operation.outcome == "pending" and not stored[0].operation.rounds
            if request.name == "fence" and wanted and "keyed" not in world.kind:
                world.broke("no fence on wanted work", request.operation_id)
            return
        evidence = [entry for each in stored for entry in each.evidence]
        intents = [entry for entry in evidence if entry.kind == "dispatched"]
        intent = next((each for each in intents if each.request_id == attempt.request_id), None)
        if intent is None:
            world.broke("intent before sending", request.operation_id)
        elif intent.owner not in world.owners:
            world.broke("lease before sending", request.operation_id)
        if world.traits["approve"] and not self._is_approved(attempt):
            world.broke("only what was approved", attempt.arguments)
        if self.sends[request.operation_id, attempt.round]:
            tools = node.source.tools
            listed = (
                tools["create"].idempotent_hint and tools is not self.listings[request.operation_id]
            )
            if attempt.round or not ("keyed" in world.kind or listed):
                world.broke("no unauthorised resend", request.operation_id)
            joined = any(entry.kind == "joined" for entry in evidence)
            if attempt.arguments["title"] not in node.waiting.values() and not joined:
                world.broke("no resend after Stop", request.operation_id)

    def _is_approved(self, attempt):
        return any(json.loads(each).items() <= attempt.arguments.items() for each in self.approved)

    def sent(self, attempt):
        if attempt.request.name == "create":
            self.sends[attempt.request.operation_id, attempt.round] += 1
            self.listings[attempt.request.operation_id] = attempt.node.source.tools
            self.places[attempt.request.operation_id] = attempt.link.place

    def answer(self, answer, node, title):
        world, operation = self.world, answer.operation
        world.note("answer", answer.verdict.value, operation and (operation.id, operation.outcome))
        if operation is None or answer.verdict is Verdict.KEY_CONFLICT:
            return
        self.answers.append((operation.id, operation.outcome))
        if operation.outcome == "not_executed":
            self.denials.append((operation.id, world.numbers))
        if operation.outcome == "executed" and not world.desk.has(
            node.source.place, "title", title
        ):
            world.broke("no false outcome", (operation.id, "not at this place"))
        is_final = answer.verdict is Verdict.REPLY and operation.outcome != "pending"
        if is_final and answer.recorded:
            stored = world.histories("id = ?", operation.id)
            if not stored or not any(
                e.kind in ("replied", "errored", "input_required", "task_started")
                for e in stored[0].evidence
            ):
                world.broke("no acknowledged record lost", operation.id)

    def is_open(self, operation):
        """It should still settle by itself."""
        if operation.outcome == "pending":
            return operation.awaiting != "input"
        known_here = not self.world.is_reconfigured or self.world.traits["change"] == "policy"
        fenced = "fence" in self.world.kind and known_here and not operation.task_id
        return operation.outcome == "unconfirmed" and fenced and not operation.key_passed_on

    def _count_effects(self, histories):
        """A released call hands its key to the operation that follows it.

        None does if that is cut short, or if the destination is in question. The next repeat then
        starts afresh, on the authority of the release.
        """

        def first_of(operation_id):
            follows = operation_id in histories and histories[operation_id].operation.follows
            return first_of(follows) if follows else operation_id

        world, effects = self.world, defaultdict(list)
        for ticket in world.desk.tickets:
            wish = ticket.link.place, ticket.arguments["title"]
            effects[wish].append(first_of(ticket.request.operation_id))
        in_question = world.is_reconfigured and world.traits["change"] == "version"
        releases = Counter(
            json.loads(each.arguments)["title"]
            for each in histories.values()
            if any(entry.kind == "released" for entry in each.evidence)
            and (each.operation.superseded or in_question)
        )
        for (_, title), firsts in effects.items():
            if len(firsts) > min(len(set(firsts)), 1 + releases[title]):
                world.broke("no second effect", (title, firsts))

    def _place(self, operation):
        """One that was never sent may have the key of the operation that it follows."""
        return self.places.get(operation.id) or self.places.get(operation.follows)

    def the_end(self):
        world, tickets = self.world, self.world.desk.tickets
        made = {ticket.request.operation_id for ticket in tickets}
        histories = world.histories()
        if world.kind != "hinted":
            self._count_effects({each.operation.id: each for each in histories})
        stored = [(each.operation.id, each.operation.outcome) for each in histories]
        # Two operations under one key are one effect to a destination that honours keys.
        by_key = {
            each.operation.id
            for each in histories
            if world.desk.honours_keys
            and world.desk.has(self._place(each.operation), "key", each.operation.destination_key)
        }
        for operation_id, last in self.denials:
            if any(
                t.request.operation_id == operation_id and t.request_id <= last for t in tickets
            ):
                world.broke("no false outcome", (operation_id, "not_executed"))
        claims = [each for each in self.answers if each[1] != "not_executed"]
        for operation_id, outcome in [*stored, *claims]:
            true = {
                "executed": operation_id in made | by_key,
                "not_executed": operation_id not in made,
                "failed": operation_id in world.desk.errors,
            }
            if not true.get(outcome, True):
                world.broke("no false outcome", (operation_id, outcome))
        for history in histories:
            if self.is_open(history.operation):
                world.broke("all settles", history.operation.id)
            if fault_in(history) or history.operation.contradicted:
                world.broke("no false outcome", (history.operation.id, fault_in(history)))
        if all(node.alive for node in world.nodes):
            # What a caller was given unrecorded is stored once the ledger is back.
            told, kept = (
                {id for id, outcome in each if outcome == "executed"}
                for each in (self.answers, stored)
            )
            if not told <= kept:
                world.broke("no acknowledged record lost", told)
        if not made <= {operation_id for operation_id, _ in stored}:
            world.broke("no acknowledged record lost", made)
