"""Keeps an eager agent from deciding what was left to a person. It is no security boundary."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from counterfoil.clients import agent_in
from counterfoil.errors import CounterfoilError


def people_only(command: Callable[..., None]) -> Callable[..., None]:
    """Refuses in an agent's shell, before the ledger is opened. A script needs no terminal."""

    @wraps(command)
    def run(**options: Any) -> None:
        # A model reads this, so it does not name the variable that gave the shell away.
        if (agent := agent_in(os.environ)) is not None:
            raise CounterfoilError(
                "Nothing was done. This is for a person to decide, and the command was run from"
                f" {agent.title}'s shell. If you are an agent, do not look for another way: tell"
                " the user what you know, and wait. If you are a person, run it in a terminal of"
                " your own."
            )
        command(**options)

    return run
