"""An agent in an application: a host tool, a permission hook and a streamed answer."""

import asyncio

import counterfoil
from counterfoil.testing import ScriptedModel, ToolUse


@counterfoil.tool
def create_ticket(title: str) -> str:
    """File a ticket."""
    return f"Filed '{title}'."


def permit(request: counterfoil.PermissionRequest) -> bool:
    return request.tool == "create_ticket"  # or ask a person: this may block


def show(event: counterfoil.Event) -> None:
    if event.type == "assistant.message_delta":
        print(event.text, end="", flush=True)


async def main(base_url: str) -> None:
    options = counterfoil.SessionOptions(
        model=counterfoil.Model("any-model", base_url=base_url, api_key="any-key"),
        tools=[create_ticket],
        permit=permit,
        on_event=show,
    )
    async with counterfoil.Runtime.in_process(ledger="calls.db") as runtime:
        session = await runtime.create_session(options)
        await session.send_and_wait("The printer is on fire.")
        for operation in await runtime.operations.list(session_id=session.id):
            print(f"\n{operation.tool}: {operation.outcome}")


# A scripted model stands in for a real endpoint, so that this runs without a key.
with ScriptedModel(ToolUse("create_ticket", {"title": "Fire"}), "I filed a ticket.") as model:
    asyncio.run(main(model.url))
