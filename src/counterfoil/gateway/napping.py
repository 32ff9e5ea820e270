"""A wrapped server that nobody uses should cost next to nothing, so its gateway naps.

The process replaces itself with `sleeper.py`, and keeps its id, its pipes and its running server.
At the next byte from either side it becomes a gateway again, and goes on from a `Nap`. This happens
only before the first call, so no operation is ever involved.
"""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from counterfoil.config.loading import Config
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.quick_start import NAP_VARIABLE
from counterfoil.gateway.sleeper import STOP_SIGNALS
from counterfoil.ledger.interface import Ledger, LedgerError, Query
from counterfoil.ledger.opening import is_postgres, resolve_location
from counterfoil.sources.mcp.endpoints import StdioEndpoint
from counterfoil.sources.mcp.link import RunningServer
from counterfoil.version import __version__
from counterfoil.wire.messages import Message, Unreadable
from counterfoil.wire.pipes import are_two_pipes

logger = logging.getLogger(__name__)

QUIET_SECONDS = 1.0
BACKOFF = 8
"""Each nap needs this much more quiet than the last, so that regular pings cost few wakings."""
MAX_GREETINGS = 32

_GREETINGS = (
    *("initialize", "notifications/initialized", "server/discover", "logging/setLevel"),
    *("subscriptions/listen", "notifications/cancelled"),
)
"""The client's session is made again by serving these a second time."""
_LEAVING_NO_STATE = (
    *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
    *("ping", "notifications/roots/list_changed", None),
)

_HEADING = f"{__version__}\n".encode()

Stamps = dict[Path, tuple[int, int, int] | None]


class ClientState(NamedTuple):
    next_request_id: int
    profile_title: str


class Nap(NamedTuple):
    """The config is kept too: by the time of waking, its files may be in the middle of an edit."""

    number: int
    config: Config
    stamps: Stamps
    greetings: list[Message]
    client: ClientState
    server: RunningServer


def last_nap(descriptor: int | None) -> Nap | None:
    if descriptor is None:
        return None
    import pickle

    with open(descriptor, "rb") as file:  # noqa: PTH123 - it has no name
        if file.readline() != _HEADING:
            logger.warning("counterfoil was upgraded meanwhile, so its server is started again.")
            return None
        nap: Nap = pickle.load(file)  # This process wrote it, and no other has it open.
    return nap


def may_nap(config: Config, ledger: str | None) -> bool:
    """Only what waking is sure to bring back: one local server, and a ledger in a file."""
    is_local = all(isinstance(each.endpoint, StdioEndpoint) for each in config.servers.values())
    is_plain = config.options.webhook is None and not is_postgres(resolve_location(ledger))
    return sys.platform != "win32" and config.only is not None and is_local and is_plain


class Napping:
    """Watches a client's messages, and naps when they stop."""

    def __init__(self, last: Nap | None, environment: Mapping[str, str]) -> None:
        self.last = last
        self.is_possible = False
        self.loaded: tuple[Config, Stamps] | None = None
        """The config in use, and how its files were when it was read."""
        self._number = last.number + 1 if last else 0
        self._greetings = list(last.greetings) if last else []
        self._environment = environment
        self._has_heard = False
        self._task: asyncio.Task[None] | None = None

    def start(
        self, gateway: Gateway, stdio: tuple[int, int], client: Callable[[], ClientState | None]
    ) -> None:
        """`client` gives None unless the connection to it is at rest."""
        self.is_possible = self.is_possible and are_two_pipes(*stdio)
        if self.is_possible:
            self._task = gateway.directory.background.start(self._wait(gateway, stdio, client))

    def hear(self, message: Message | Unreadable) -> None:
        self._has_heard = True
        if isinstance(message, Message) and len(self._greetings) < MAX_GREETINGS:
            if message.method in _GREETINGS:
                self._greetings.append(message)
                return
            if message.method in _LEAVING_NO_STATE:
                return
        self.give_up()

    def give_up(self) -> None:
        self.is_possible = False
        if self._task is not None:
            self._task.cancel()

    async def _wait(
        self, gateway: Gateway, stdio: tuple[int, int], client: Callable[[], ClientState | None]
    ) -> None:
        while (upstream := gateway.directory.sole) is not None:
            self._has_heard = False
            await asyncio.sleep(QUIET_SECONDS * BACKOFF**self._number)
            if self._has_heard or await _has_open_operations(gateway.engine.ledger, upstream.name):
                continue
            # Nothing is awaited from here on, so no byte is read between the check and the nap.
            is_ready = upstream is gateway.directory.sole and not gateway.stopping.is_set()
            server, state = upstream.source.running_server(), client()
            if is_ready and server and state and self.loaded:
                self._nap(Nap(self._number, *self.loaded, self._greetings, state, server), stdio)
                return

    def _nap(self, nap: Nap, stdio: tuple[int, int]) -> None:
        """Returns only if it could not."""
        import pickle

        child = nap.server.child
        try:
            with _nameless_file() as file:
                file.write(_HEADING)
                pickle.dump(nap, file)
                file.seek(0)
                sleeper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("sleeper.py"))]
                sleeper += [f"{child.stdout},{child.stderr}", str([*nap.stamps.values()])]
                sleeper += [*map(str, nap.stamps), "--", sys.executable, *sys.orig_argv[1:]]
                kept = (file.fileno(), *child.descriptors)
                _become(
                    sleeper, {**self._environment, NAP_VARIABLE: str(file.fileno())}, stdio, kept
                )
        except (OSError, pickle.PickleError, TypeError, AttributeError) as error:
            logger.debug("Staying awake: %s", error)


def _nameless_file() -> IO[bytes]:
    """In memory where the system can, since a config may hold secrets."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("counterfoil-nap"), "w+b")
    import tempfile

    return tempfile.TemporaryFile()


async def _has_open_operations(ledger: Ledger, server: str) -> bool:
    """Those of other processes and earlier runs, which this gateway may have to look up."""
    try:
        return bool(
            await ledger.pending()
            or await ledger.select(Query(server=server, needs_attention=True, limit=1))
        )
    except LedgerError:
        return True


def _become(
    command: list[str],
    environment: Mapping[str, str],
    stdio: tuple[int, int],
    kept: tuple[int, ...],
) -> None:
    for descriptor in kept:
        os.set_inheritable(descriptor, True)
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
    # It asks for a reload, which a changed file brings about anyway.
    on_hang_up = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        os.execve(command[0], command, environment)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        signal.signal(signal.SIGHUP, on_hang_up)
        os.dup2(2, 1)
