"""The event loop of the commands."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_loop(work: Coroutine[Any, Any, T]) -> T:
    """On uvloop where there is one. It is faster, and it works in Codex's sandbox.

    That forbids `send`, even within a process. asyncio's own loop is woken by one, so it would
    wait for the ledger's thread for ever.
    """
    try:
        from uvloop import new_event_loop
    except ImportError:
        return asyncio.run(work)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(work)
