"""A tool that runs only once the program's hook has approved the call."""

import asyncio

import counterfoil


@counterfoil.tool(approve=True)
def pay(euros: int) -> str:
    """Pay the supplier."""
    return f"paid {euros}"


def approve(approval: counterfoil.Approval) -> bool:
    return bool(approval.arguments["euros"] <= 100)  # or ask a person: this may block


async def main() -> None:
    hooks = counterfoil.Hooks(approve=approve)
    async with counterfoil.open(ledger="calls.db", functions=[pay], hooks=hooks) as tools:
        print((await tools.call("pay", {"euros": 40})).text)
        try:
            await tools.call("pay", {"euros": 4000})
        except counterfoil.NotExecutedError as error:
            print(error.operation.outcome)


asyncio.run(main())
