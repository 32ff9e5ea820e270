"""A gateway process in front of one server, driven as an agent would drive it."""

import itertools
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from counterfoil.ledger.interface import History
from counterfoil.protocols.mcp.names import KEY_META
from counterfoil.testing.barriers import Barriers
from counterfoil.testing.client import LEGACY, RawClient
from counterfoil.testing.closing import Closing
from counterfoil.testing.evidence import EvidenceRecord, find_history, gather_evidence
from counterfoil.testing.journal import DEADLINE_S, KitError, KitJournal
from counterfoil.testing.launch import COUNTERFOIL, DIRECT, launch
from counterfoil.testing.told import Told, read_status, read_told

STATUS_TOOL = "counterfoil_status"

# Each question to the status tool is recorded, so it is asked at a person's pace.
_ASK_EVERY_S = 0.05


class HasEntry(Protocol):
    @property
    def entry(self) -> Mapping[str, Any]: ...


class Call:
    """A tool call that has been sent. Each has a request id and a trace of its own."""

    def __init__(self, client: RawClient, journal: KitJournal, params: dict[str, Any]) -> None:
        self._client = client
        self._journal = journal
        self.request_id = client.next_id()
        self.trace_id = secrets.token_hex(16)
        self.told: Told | None = None
        """The last thing that the caller heard about this call."""
        self._replayed_from: str | None = None
        self._stopped = False
        self._note("called", tool=params["name"], protocol_version=client.version)
        params["_meta"]["traceparent"] = f"00-{self.trace_id}-{secrets.token_hex(8)}-01"
        self._reply = client.request(self.request_id, "tools/call", params)

    @property
    def answered(self) -> bool:
        return self._reply.done()

    def wait(self, timeout: float = DEADLINE_S) -> Told:
        if self._stopped:
            raise KitError("A call that was stopped gets no answer. Ask gateway.status(call).")
        try:
            told = read_told(self._reply.result(timeout))
        except TimeoutError:
            raise KitError(f"The call was not answered within {timeout:g} s.") from None
        self._replayed_from = told.operation_id if told.replayed else None
        return told if told == self.told else self.hear(told, "answer")

    def stop(self) -> None:
        """Press Stop, and return once the gateway has read it."""
        self._stopped = True
        self._note("stopped")
        self._client.cancel(self.request_id)

    def hear(self, told: Told, source: str) -> Told:
        self.told = told
        self._note("told", source=source, claim=told.claim, text=told.text, replayed=told.replayed)
        return told

    def _note(self, kind: str, **data: Any) -> None:
        about = {"request_id": self.request_id, "trace_id": self.trace_id}
        self._journal.add("caller", kind, **about, **data)


class Gateway(Closing):
    """`counterfoil serve`, or any `command`, with its config and state in `directory`."""

    def __init__(
        self,
        barriers: Barriers,
        directory: str | Path,
        server: HasEntry | Mapping[str, Any],
        policy: Mapping[str, Any] | None = None,
        *,
        protocol_version: str = LEGACY,
        command: Sequence[str] = COUNTERFOIL,
        ledger: str | Path | None = None,
    ) -> None:
        """`server` is a desk, a fault proxy or an `mcpServers` entry. `policy` applies to it."""
        self.directory = Path(directory).resolve()
        self.ledger = str(ledger or self.directory / "ledger.db")
        self._journal = barriers.journal
        entry = server if isinstance(server, Mapping) else getattr(server, "entry", None)
        if entry is None:
            raise KitError(
                "A gateway takes a fault proxy, a desk or an mcpServers entry."
                " Give a command or a URL to fault_proxy() first."
            )
        self._may_add_prefix = tuple(command) not in (COUNTERFOIL, DIRECT)
        self._launch = partial(launch, command, self.directory, entry, policy, self.ledger)
        self._version = protocol_version
        self._ids = itertools.count(1)
        self._start()

    @property
    def connected(self) -> bool:
        return not self._client.lost

    def start(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> Call:
        """Send a call without waiting. `key` is the caller's explicit key."""
        meta = {} if key is None else {KEY_META: key}
        params = {"name": self._offered(tool), "arguments": dict(arguments or {}), "_meta": meta}
        return Call(self._client, self._journal, params)

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> Told:
        return self.start(tool, arguments, key=key).wait()

    def status(self, call: Call, *, settle: float = 0) -> Told:
        """Ask the status tool. With `settle`, ask for that many seconds while it is unconfirmed."""
        history = self._history(call)
        arguments = {"operation_id": history.operation.id} if history else {}
        deadline = time.monotonic() + settle
        while True:
            told = read_status(self.ask(STATUS_TOOL, arguments))
            if told.claim != "unconfirmed" or time.monotonic() >= deadline:
                return call.hear(told, "status")
            time.sleep(_ASK_EVERY_S)

    def ask(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
        """Make a call that is no part of the story, and return the JSON-RPC reply."""
        params = {"name": self._offered(tool), "arguments": dict(arguments)}
        try:
            return self._client.request(next(self._ids), "tools/call", params).result(DEADLINE_S)
        except TimeoutError:
            raise KitError(f"{tool} did not answer within {DEADLINE_S:g} s.") from None

    def evidence(
        self,
        call: Call,
        *,
        effects: Callable[[], int] | None = None,
        timeout: float = DEADLINE_S / 4,
    ) -> EvidenceRecord:
        """Write the call's evidence record, and fail if it is incomplete or the status untrue.

        `effects` counts the call's effects at the destination. The ticket desk needs none.
        """
        if not (effects is None or callable(effects)):
            raise KitError("effects= takes a function that counts: it may be asked again.")
        if call.told is None:
            self.status(call)
        path = self.directory / f"evidence-{call.request_id}.json"
        history = partial(self._history, call)
        return gather_evidence(self._journal, history, call.trace_id, effects, path, timeout)

    def kill(self) -> None:
        """`kill -9`."""
        self._journal.add("caller", "killed")
        if self._program:
            self._program.kill()
        self._client.close()

    def restart(self) -> None:
        """Start a new process on the same config and ledger."""
        self.close()
        self._start()
        self._journal.add("caller", "restarted")

    def close(self) -> None:
        self._client.close()
        if self._program:
            self._program.close()

    def _history(self, call: Call) -> History | None:
        return find_history(self.ledger, call.trace_id, call._replayed_from)

    def _start(self) -> None:
        self._program, target = self._launch()
        self._client = RawClient(target, self._ids)
        try:
            self._client.open(self._version)
            self.tools = self._client.list_tools()
        except BaseException as error:
            self.close()
            if not isinstance(error, KitError):
                raise
            raise KitError(f"The gateway did not start. {error}{self._last_words()}") from None

    def _offered(self, tool: str) -> str:
        """Others' gateways put all sorts of prefixes before a name."""
        fits = str.endswith if self._may_add_prefix else str.__eq__
        matching = sorted((name for name in self.tools if fits(name, tool)), key=len)
        if not matching:
            offered = ", ".join(self.tools) or "nothing"
            raise KitError(f"The gateway has no {tool}. It offers {offered}.{self._last_words()}")
        return matching[0]

    def _last_words(self) -> str:
        words = self._program.last_words() if self._program else ""
        return f" Its last output was:\n{words}" if words else ""
