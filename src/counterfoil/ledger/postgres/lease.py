"""An owner lives while its lease runs by the database's clock. A lease that ended stays ended."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Self

from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.postgres.database import Database

log = logging.getLogger(__name__)

LEASE_S = 15.0
_RENEW_S = 3.0
# We stop trusting the lease a little before anybody else may take it for ended.
_MARGIN_S = 1.0

_TAKE = """
    WITH ended AS (DELETE FROM counterfoil.owners WHERE lease_ends < now() - interval '1 hour')
    INSERT INTO counterfoil.owners
    VALUES (nextval('counterfoil.epochs') || '-' || left(md5(random()::text), 8),
            clock_timestamp() + make_interval(secs => %s))
    RETURNING id
"""
_RENEW = """
    UPDATE counterfoil.owners SET lease_ends = clock_timestamp() + make_interval(secs => %s)
    WHERE id = %s AND lease_ends > clock_timestamp() RETURNING 1
"""
_RUNS = "SELECT lease_ends > clock_timestamp() FROM counterfoil.owners WHERE id = %s"
# Deleting takes the row's lock, so it cannot cross a renewal that is about to commit.
_END = "DELETE FROM counterfoil.owners WHERE id = %s AND lease_ends <= clock_timestamp()"


class Lease:
    def __init__(self, database: Database) -> None:
        self.owner = ""
        self._database = database
        self._renewed_at = (0.0, 0.0)
        self._due = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    @classmethod
    async def take(cls, database: Database) -> Self:
        lease = cls(database)
        await lease._renew()
        lease._keeper = asyncio.create_task(lease._keep(), name="counterfoil-lease")
        return lease

    def holds(self, owner: str) -> bool:
        # The monotonic clock stands still while a machine sleeps, and the wall clock may be set.
        age_s = max(time.monotonic() - self._renewed_at[0], time.time() - self._renewed_at[1])
        return owner == self.owner and age_s < LEASE_S - _MARGIN_S

    def has_ended(self, owner: str) -> None:
        """The database says so, whatever our own clocks think."""
        if owner == self.owner:
            self._renewed_at = (0.0, 0.0)
            self._due.set()

    async def is_alive(self, owner: str) -> bool:
        rows = await self._database.read(_RUNS, owner)
        if rows and not rows[0][0]:
            await self._database.read(_END, owner)
            rows = await self._database.read(_RUNS, owner)
        return bool(rows)

    async def release(self) -> None:
        if self._keeper is not None:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        self.has_ended(self.owner)
        with suppress(LedgerError):
            await self._database.read("DELETE FROM counterfoil.owners WHERE id = %s", self.owner)

    async def _keep(self) -> None:
        while True:
            timer = asyncio.get_running_loop().call_later(_RENEW_S, self._due.set)
            try:
                await self._due.wait()
            finally:
                timer.cancel()
            self._due.clear()
            try:
                await self._renew()
            except LedgerError as error:
                log.warning("The lease could not be renewed: %s", error)

    async def _renew(self) -> None:
        asked_at = time.monotonic(), time.time()
        if not (self.owner and await self._database.read(_RENEW, LEASE_S, self.owner)):
            if self.owner:
                log.warning("This node's lease ran out, so others may have recovered its calls")
            self.owner = (await self._database.read(_TAKE, LEASE_S))[0][0]
        self._renewed_at = asked_at
