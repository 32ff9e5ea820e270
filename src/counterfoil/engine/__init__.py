"""Runs calls by the rules of `operations`. Other packages import it through this file alone."""

from counterfoil.engine.asking import standing_release
from counterfoil.engine.calls import LOCAL, NO_EXTRA, Call
from counterfoil.engine.core import Core, Settings
from counterfoil.engine.decisions import OperationError
from counterfoil.engine.engine import Engine, Stoppable, wait_for_answer
from counterfoil.engine.journal import Observer, Record
from counterfoil.engine.naming import Naming
from counterfoil.engine.payloads import reply_to_store, to_store
from counterfoil.engine.server import Server
from counterfoil.engine.toolbox import Offer, Toolbox
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.conditions import StopReason
from counterfoil.operations.policy import Treatment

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
