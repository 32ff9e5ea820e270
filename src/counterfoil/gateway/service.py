"""The life of `counterfoil serve`: start, reload while serving, drain, and record what is left."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Protocol

from counterfoil.app.assembly import Assembly, assemble
from counterfoil.config.loading import Config
from counterfoil.engine import Observer
from counterfoil.errors import CounterfoilError
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.napping import Napping, Stamps
from counterfoil.gateway.remembered import RememberedAnswers
from counterfoil.gateway.sleeper import stamp_of

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
"""How often the config's files are looked at. Polling also sees renames and swapped symlinks."""


class Door(Protocol):
    """A transport on which callers arrive."""

    @property
    def observer(self) -> Observer | None: ...

    async def open(self, gateway: Gateway, on_end: Callable[[], None]) -> None:
        """Start serving. `on_end` is called if no caller can come any more."""

    def configure(self, config: Config) -> None:
        """Take on a config's settings, or raise `CounterfoilError` and keep the old ones."""

    async def close(self) -> None:
        """Write what is left, and stop."""


class Service:
    """The first reason to stop starts the drain. A second signal cuts it short."""

    def __init__(
        self,
        door: Door,
        read_config: Callable[[], Config],
        remembered: RememberedAnswers,
        napping: Napping,
    ) -> None:
        self._napping = napping
        self._door = door
        self._remembered = remembered
        self._read_config = read_config
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()
        self._reload = asyncio.Event()

    async def run(self, config: Config, ledger: str | None) -> None:
        nap = self._napping.last
        loaded = nap.stamps if nap else _stamps(config.files)
        self._handle_signals()
        self._door.configure(config)
        assembling = assemble(config, ledger, observer=self._door.observer)
        # The door closes last, as closing the engine gives unfinished calls their answers.
        async with AsyncExitStack() as closing, assembling as assembly:
            gateway = Gateway(assembly, self._remembered)
            await self._door.open(gateway, self._stop.set)
            closing.push_async_callback(self._door.close)
            closing.callback(gateway.close)
            reloading = asyncio.create_task(self._follow_config(assembly, gateway, loaded))
            await self._stop.wait()
            reloading.cancel()
            await self._drain(gateway)

    async def _drain(self, gateway: Gateway) -> None:
        waits = [asyncio.create_task(gateway.drain()), asyncio.create_task(self._hurry.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        handlers = {
            "SIGINT": self._interrupt,
            "SIGTERM": self._interrupt,
            "SIGHUP": self._reload.set,
        }
        for name, handle in handlers.items():
            if number := getattr(signal, name, None):
                try:
                    loop.add_signal_handler(number, handle)
                except NotImplementedError:  # Windows
                    signal.signal(number, lambda *_, h=handle: loop.call_soon_threadsafe(h))

    def _interrupt(self) -> None:
        (self._hurry if self._stop.is_set() else self._stop).set()

    async def _follow_config(self, assembly: Assembly, gateway: Gateway, loaded: Stamps) -> None:
        """A file is read once it has stayed as it is for one poll: an editor may be mid-way."""
        before = loaded
        while True:
            self._napping.loaded = assembly.config, loaded
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reload.wait(), POLL_SECONDS)
            now = _stamps(assembly.config.files)
            if self._reload.is_set() or (now != loaded and now == before):
                self._reload.clear()
                self._napping.loaded = None
                await self._load_again(assembly, gateway)
                latest = _stamps(assembly.config.files)
                loaded = {file: now.get(file, stamp) for file, stamp in latest.items()}
            before = now

    async def _load_again(self, assembly: Assembly, gateway: Gateway) -> None:
        try:
            config = await asyncio.to_thread(self._read_config)
            _refuse_newly_broken(assembly.config, config)
            self._door.configure(config)
            await assembly.reload(config)
        except CounterfoilError as error:
            logger.error("The config was not reloaded, and the old one stays. %s", error)
            return
        except Exception:  # the next edit must still be seen
            logger.exception("The config was not reloaded.")
            return
        gateway.servers_changed()
        logger.info("The config was reloaded.")


def _refuse_newly_broken(old: Config, new: Config) -> None:
    """A slip while editing an entry must not take its working server away."""
    if causes := [cause for name, cause in new.broken.items() if name in old.servers]:
        raise CounterfoilError("\n".join(causes))


def _stamps(files: Iterable[Path]) -> Stamps:
    return {file: stamp_of(file) for file in files}
