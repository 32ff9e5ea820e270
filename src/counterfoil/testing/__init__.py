"""Instruments for testing tool calls under faults. Each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterfoil.testing.barriers import Barrier as Barrier
    from counterfoil.testing.barriers import Barriers as Barriers
    from counterfoil.testing.desk import TicketDesk as TicketDesk
    from counterfoil.testing.journal import KitError as KitError
    from counterfoil.testing.scripted_model import ScriptedModel as ScriptedModel

_MODULES = {
    "Barrier": "barriers",
    "Barriers": "barriers",
    "KitError": "journal",
    "ScriptedModel": "scripted_model",
    "TicketDesk": "desk",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
