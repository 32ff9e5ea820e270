"""With no lookup, a lost reply is unconfirmed, and a repeat is held until a person decides."""

import asyncio

import counterfoil


async def refund(order: int) -> None:
    """Refund an order."""
    raise ConnectionResetError


async def main() -> None:
    async with counterfoil.open(ledger="calls.db", functions=[refund]) as tools:
        try:
            await tools.call("refund", {"order": 17})
        except counterfoil.UnconfirmedError as error:
            print(error.operation.outcome, repr(error.__cause__))

        try:
            await tools.call("refund", {"order": 17})
        except counterfoil.HeldError as error:
            operation = await error.resolve("not_executed", why="The bank shows no refund.")
            print("held, then resolved as", operation.outcome)


asyncio.run(main())
