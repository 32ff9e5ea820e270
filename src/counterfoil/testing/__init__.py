"""Instruments for testing tool calls under faults. Each is imported when it is first used.

From the bottom up:

- `journal` and `barriers` order events across processes.
- `desk` and `proxy` are the destination and the faults, and `tap` is what the proxy sees.
- `links`, `client`, `launch` and `gateway` are the caller. `told` reads what it hears.
- `evidence` checks one call, and `plugin` offers all of the above to pytest.
- `trial` and `scenarios` play faults out. `audit` counts the results and `story` tells them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterfoil.testing.barriers import Barrier as Barrier
    from counterfoil.testing.barriers import Barriers as Barriers
    from counterfoil.testing.desk import TicketDesk as TicketDesk
    from counterfoil.testing.evidence import EvidenceError as EvidenceError
    from counterfoil.testing.evidence import EvidenceRecord as EvidenceRecord
    from counterfoil.testing.gateway import Call as Call
    from counterfoil.testing.gateway import Gateway as Gateway
    from counterfoil.testing.journal import KitError as KitError
    from counterfoil.testing.proxy import FaultProxy as FaultProxy
    from counterfoil.testing.scripted_model import ModelFailure as ModelFailure
    from counterfoil.testing.scripted_model import ModelRequest as ModelRequest
    from counterfoil.testing.scripted_model import Pause as Pause
    from counterfoil.testing.scripted_model import ScriptedModel as ScriptedModel
    from counterfoil.testing.scripted_model import ToolUse as ToolUse
    from counterfoil.testing.told import Told as Told

_MODULES = {
    "Barrier": "barriers",
    "Barriers": "barriers",
    "Call": "gateway",
    "EvidenceError": "evidence",
    "EvidenceRecord": "evidence",
    "FaultProxy": "proxy",
    "Gateway": "gateway",
    "KitError": "journal",
    "ModelFailure": "scripted_model",
    "ModelRequest": "scripted_model",
    "Pause": "scripted_model",
    "ScriptedModel": "scripted_model",
    "TicketDesk": "desk",
    "Told": "told",
    "ToolUse": "scripted_model",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
