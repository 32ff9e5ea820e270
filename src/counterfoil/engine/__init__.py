"""Runs calls by the rules of `operations`. Other packages import it through this file alone."""

from counterfoil.engine.calls import LOCAL, NO_EXTRA, Call, StopReason
from counterfoil.engine.core import Core
from counterfoil.engine.engine import Engine, OperationError, Settings, Stoppable, wait_for_answer
from counterfoil.engine.journal import Observer, Record
from counterfoil.engine.payloads import reply_to_store, to_store
from counterfoil.engine.repeats import standing_release
from counterfoil.engine.server import Server, Treatment
from counterfoil.engine.toolbox import Naming, Offer, Toolbox
from counterfoil.engine.waiter import Waiter

__all__ = [
    "LOCAL",
    "NO_EXTRA",
    "Call",
    "Core",
    "Engine",
    "Naming",
    "Observer",
    "Offer",
    "OperationError",
    "Record",
    "Server",
    "Settings",
    "StopReason",
    "Stoppable",
    "Toolbox",
    "Treatment",
    "Waiter",
    "reply_to_store",
    "standing_release",
    "to_store",
    "wait_for_answer",
]
