"""`Keys` and `AsyncKeys`: one tool's keys, kept beside its effects."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from counterfoil.destination.drivers import (
    AsyncConnection,
    Connection,
    atomically,
    atomically_async,
    run,
    run_async,
)
from counterfoil.destination.rules import DestinationError, Finding, KeyTable
from counterfoil.operations.policy import ADVERTISED_POLICY
from counterfoil.operations.policy_reader import read_advertised_policy, read_seconds

T = TypeVar("T")

# A pruned key can no longer settle its operation, so keys outlast a long outage.
KEEP = "90d"


class _ToolKeys:
    def __init__(self, tool: str, *, table: str = "counterfoil_keys", lifetime: str = "24h"):
        """`lifetime` is how long after its first use a caller may send a key again."""
        self._table = KeyTable(table, tool)
        self._lifetime = lifetime
        self._lifetime_s = read_seconds(lifetime)

    def advertise(
        self, lookup: str, *, key_argument: str = "operation_id", fences: bool = True
    ) -> dict[str, Any]:
        """The tool's `_meta`. `lookup` names the tool that answers with `fence` or `look_up`."""
        asking = {"tool": lookup, "key_argument": key_argument, "found": "structuredContent.found"}
        if fences:
            asking["final"] = "structuredContent.fenced"
        policy = {
            "effect": "keyed",
            "key_argument": key_argument,
            "key_lifetime": self._lifetime,
            "lookup": asking,
        }
        read_advertised_policy(policy)
        return {ADVERTISED_POLICY: policy}

    def _prunable_after_s(self, older_than: str) -> float:
        seconds = read_seconds(older_than)
        if seconds < self._lifetime_s:
            raise ValueError(
                f"Keys may be sent again for {self._lifetime}, so pruning them after "
                f"{older_than} would allow duplicates. Keep them longer."
            )
        return seconds


class Keys(_ToolKeys):
    """One tool's keys, on a `sqlite3` or `psycopg` connection.

    Every method joins the transaction that is open on the connection. If none is, `once` acts as
    any other write on that connection would, and the rest commit before they return.
    """

    def create_table(self, db: Connection) -> None:
        with atomically(db):
            run(db, self._table.create())

    def once(self, db: Connection, key: str | None, content: object, write: Callable[[], T]) -> T:
        """Run `write` unless this key already has, and return its result as stored in JSON.

        A call that loses a race for the key waits for the winner's transaction. It then gets the
        winner's result, `KeyReusedError` if its `content` differs, or `KeyFencedError`. If `write`
        raises, its changes are undone and the key stays free. With no key, `write` just runs.
        """
        if inspect.iscoroutinefunction(write):
            raise DestinationError("Nothing was written: write is async. Use AsyncKeys for that.")
        with atomically(db, leave_open=True):
            if key is None:
                return write()
            if earlier := run(db, self._table.claim(key, content)):
                return cast(T, earlier["result"])
            return cast(T, run(db, self._table.store(key, write())))

    def look_up(self, db: Connection, key: str) -> Finding:
        """Read only. Finding nothing is no proof: the write may commit a moment later."""
        with atomically(db, write=False):
            return run(db, self._table.look_up(key))

    def fence(self, db: Connection, key: str) -> Finding:
        """Find the key's result, or else refuse the key from now on. Commit before answering."""
        with atomically(db):
            return run(db, self._table.fence(key))

    def prune(self, db: Connection, older_than: str = KEEP) -> int:
        """Forget old results and fences, and return how many."""
        seconds = self._prunable_after_s(older_than)
        with atomically(db):
            return run(db, self._table.prune(seconds))


class AsyncKeys(_ToolKeys):
    """`Keys` for a `psycopg.AsyncConnection`."""

    async def create_table(self, db: AsyncConnection) -> None:
        async with atomically_async(db):
            await run_async(db, self._table.create())

    async def once(
        self,
        db: AsyncConnection,
        key: str | None,
        content: object,
        write: Callable[[], Awaitable[T]],
    ) -> T:
        async with atomically_async(db, leave_open=True):
            if key is None:
                return await write()
            if earlier := await run_async(db, self._table.claim(key, content)):
                return cast(T, earlier["result"])
            return cast(T, await run_async(db, self._table.store(key, await write())))

    async def look_up(self, db: AsyncConnection, key: str) -> Finding:
        async with atomically_async(db):
            return await run_async(db, self._table.look_up(key))

    async def fence(self, db: AsyncConnection, key: str) -> Finding:
        async with atomically_async(db):
            return await run_async(db, self._table.fence(key))

    async def prune(self, db: AsyncConnection, older_than: str = KEEP) -> int:
        seconds = self._prunable_after_s(older_than)
        async with atomically_async(db):
            return await run_async(db, self._table.prune(seconds))
