"""A Python function as a tool. Its reply is lost, and its lookup finds out what happened."""

import asyncio

import counterfoil

outbox: dict[str, str] = {}


def find_email(key: str) -> str | None:
    return outbox.get(key)


@counterfoil.tool(lookup=find_email)
def send_email(to: str, context: counterfoil.ToolContext) -> str:
    """Send the invoice.

    Args:
        to: The recipient's address.
    """
    outbox[context.key] = f"invoice to {to}"
    raise TimeoutError  # the mail server took it, and never answered


async def main() -> None:
    async with counterfoil.open(ledger="calls.db", functions=[send_email]) as tools:
        try:
            await tools.call("send_email", {"to": "ada@example.com"})
        except counterfoil.ExecutedWithoutReplyError as error:
            print(error.operation.outcome, error.found and error.found.data)


asyncio.run(main())
