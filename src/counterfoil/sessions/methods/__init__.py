"""What each method of `protocols.copilot.table` does. Importing a module registers its methods."""

from counterfoil.sessions.connection import ClientLine
from counterfoil.sessions.methods import (
    answers,
    context,
    history,
    lifecycle,
    messages,
    models,
    notices,
    operations,
    server,
    servers,
)

__all__ = [
    "ClientLine",
    "answers",
    "context",
    "history",
    "lifecycle",
    "messages",
    "models",
    "notices",
    "operations",
    "server",
    "servers",
]
