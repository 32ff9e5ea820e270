"""An agent that wants one ticket, and the person who decides what it cannot."""

import asyncio
import json
import re
from contextlib import suppress

from counterfoil.engine import Call, OperationError
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.actions import Decision
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.ids import operation_id_at
from counterfoil.presentation.answers import Verdict
from counterfoil.rawjson import Raw

DEFINITE = (Verdict.REPLY, Verdict.REPLAYED, Verdict.SETTLED)


class Agent:
    """Calls until it gets a definite answer. It never means to have a second ticket."""

    def __init__(self, world, title):
        self.world, self.random, self.title = world, world.random, title
        self.key = self.random.choice([None, title])
        self.arguments = {"title": title, "note": "urgent"}
        self.gives_two_keys = bool(self.key) and "," in world.kind and self.random.random() < 0.4
        if self.gives_two_keys:
            self.arguments["key"] = f"order {title}"
        self.extra = {"task": Raw(b"{}")} if self.random.random() < 0.7 else {}
        self.answer = None

    async def run(self):
        pinned = None
        for _ in range(6):
            node = pinned or await self._some_node()
            if not node.alive:
                return
            # Without a key, a copy that comes after the answer is rightly a new call.
            twin = await self._some_node() if self.key else node
            nodes = [node, twin] if self.random.random() < 0.3 else [node]
            self.answer = None
            endings = await asyncio.gather(*(self._call(each) for each in nodes))
            # A program with a key may be run again at any time.
            if "definite" in endings and not (self.key and self.random.random() < 0.3):
                return
            # Only the node that saw a cancellation cross its reply is sure to know of it yet.
            pinned = node if "crossed" in endings and not self.key else pinned
            if self.answer is not None and "definite" not in endings:
                await self._react(self.answer)
            self.world.stir()
            await asyncio.sleep(self.random.choice([0, self.world.delay_s()]))

    async def _react(self, answer):
        operation, world = answer.operation, self.world
        self.extra.pop("requestState", None)
        self.extra.pop("inputResponses", None)
        if answer.verdict is Verdict.REPLY and answer.reply.kind == "input_required":
            state = json.dumps(json.loads(answer.reply.body)["requestState"]).encode()
            self.extra |= {"requestState": Raw(state), "inputResponses": Raw(b"{}")}
        elif asked := re.search(r"ops destination (\S+)", answer.text):
            is_new = world.traits["change"] == "place"
            await self._decide(asked[1], "new_destination" if is_new else "same_destination")
        elif operation is not None and operation.awaiting == "approval":
            world.checks.approved.append(world.histories("id = ?", operation.id)[0].arguments)
            await self._decide(operation.id, "approve")
            if self.gives_two_keys and not world.checks.sends and self.random.random() < 0.5:
                self.arguments["key"] = f"order {world.new_number()}"
        elif answer.verdict is Verdict.HELD and "keyed" in world.kind:
            # Its key must make that harmless, unless it has been settled meanwhile.
            await self._decide(operation.id, "release", seen=Outcome.UNCONFIRMED)

    async def _decide(self, operation_id, action, seen=None):
        node = await self._some_node()
        self.world.note("a person decides", action, operation_id)
        decision = Decision(action=action, by="a person", seen=seen)
        deciding = asyncio.ensure_future(_decide(node.engine, operation_id, decision))
        self.world.tasks.append(deciding)
        await asyncio.wait([deciding], timeout=5)  # The node may die meanwhile.

    async def _some_node(self):
        while not (ready := [node for node in self.world.nodes if node.alive and node.engine]):
            await asyncio.sleep(0.05)
        return self.random.choice(ready)

    async def _call(self, node):
        if not node.alive:
            return "died"
        world = self.world
        ended, number = world.loop.create_future(), world.new_number()

        def end(how):
            if not ended.done():
                world.note("call", number, how)
                del node.waiting[on_death]
                ended.set_result(how)

        def on_death():
            end("died")

        def stop(reason):
            if not ended.done():
                end("stopped")
                waiter.stop(reason)

        def deliver(answer):
            if not ended.done():
                world.checks.answer(answer, node, self.title)
                if self.random.random() < 0.1:
                    end("crossed")
                    world.later(crossed.set_result, None)
                    crossed.add_done_callback(lambda _: node.alive and waiter.stop())
                else:
                    self.answer = answer
                    end("definite" if _is_definite(answer) else answer.verdict.value)

        crossed = world.loop.create_future()
        node.waiting[on_death] = self.title
        world.note(
            "call", number, self.arguments.copy(), self.key, [*self.extra], node.ledger.owner
        )
        call = Call(
            "create",
            json.dumps(self.arguments).encode(),
            key=self.key,
            request_id=number,
            extra=dict(self.extra),
            operation_id=operation_id_at(world.wall(), number.to_bytes(8)),
        )
        waiter = node.engine.submit(node.server, call, deliver)
        node.stops.append(stop)
        if self.random.random() < 0.35:
            reason = self.random.choice(["stop", "stop", "dropped"])
            world.loop.call_later(world.delay_s() * 3, stop, reason)
        world.loop.call_later(
            30, lambda: ended.done() or (world.broke("answers", number), stop("stop"))
        )
        if await ended == "crossed":
            await crossed
        return ended.result()


def _is_definite(answer):
    """A model takes a question for what it is, and tries again after a timeout's error."""
    if answer.verdict not in DEFINITE:
        return False
    if answer.verdict is Verdict.SETTLED or answer.operation.outcome == "executed":
        return True
    return answer.reply.kind != "input_required" and b"504" not in answer.reply.body


async def _decide(engine, operation_id, decision):
    with suppress(OperationError, LedgerError):
        await engine.decide(operation_id, decision)
