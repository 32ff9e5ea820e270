"""Where a tracer takes part in a call. An observer cannot: it hears only after the commit."""

from collections.abc import Callable
from typing import Protocol

from counterfoil.engine.calls import Call
from counterfoil.engine.core import Core
from counterfoil.engine.server import Server
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.operation import Operation
from counterfoil.presentation.answers import Answer
from counterfoil.sources.interface import Attempt, Listener, ToolRequest


class Tracer(Protocol):
    """Each member stands in for a step of the engine's, and must behave as that step does."""

    waiter: Callable[[Core, Server, Call, Callable[[Answer], None], set[Waiter]], Waiter]

    def prepare(
        self, waiter: Waiter, operation: Operation, request: ToolRequest, listener: Listener
    ) -> Attempt: ...

    def prepare_lookup(
        self, server: Server, operation: Operation, request: ToolRequest, listener: Listener
    ) -> Attempt: ...
