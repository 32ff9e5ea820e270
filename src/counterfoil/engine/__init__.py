"""Runs calls by the rules of `operations`. Other packages import it through this file alone."""

from counterfoil.engine.asking import standing_release as standing_release
from counterfoil.engine.calls import LOCAL as LOCAL
from counterfoil.engine.calls import NO_EXTRA as NO_EXTRA
from counterfoil.engine.calls import Call as Call
from counterfoil.engine.clock import Clock as Clock
from counterfoil.engine.core import Core as Core
from counterfoil.engine.core import Settings as Settings
from counterfoil.engine.decisions import OperationError as OperationError
from counterfoil.engine.engine import Engine as Engine
from counterfoil.engine.engine import Stoppable as Stoppable
from counterfoil.engine.engine import wait_for_answer as wait_for_answer
from counterfoil.engine.guides import Guide as Guide
from counterfoil.engine.journal import Observer as Observer
from counterfoil.engine.journal import Record as Record
from counterfoil.engine.naming import Naming as Naming
from counterfoil.engine.notices import Notices as Notices
from counterfoil.engine.payloads import reply_to_store as reply_to_store
from counterfoil.engine.payloads import to_store as to_store
from counterfoil.engine.rehearsal import Rehearsal as Rehearsal
from counterfoil.engine.rehearsal import rehearse as rehearse
from counterfoil.engine.server import Server as Server
from counterfoil.engine.toolbox import Offer as Offer
from counterfoil.engine.toolbox import Toolbox as Toolbox
from counterfoil.engine.waiter import Waiter as Waiter
from counterfoil.operations.conditions import StopReason as StopReason
from counterfoil.operations.policy import Treatment as Treatment
