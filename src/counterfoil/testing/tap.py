"""What the fault proxy makes of the messages that pass it, on either transport."""

import json
from dataclasses import dataclass
from typing import Any

from counterfoil.testing.barriers import Barriers, Passage
from counterfoil.testing.journal import trace_id_of

DROP, CUT, KILL = "drop", "cut", "kill"
_DELAY = "delay "


def delay_action(seconds: float) -> str:
    return f"{_DELAY}{float(seconds)}"


def delay_s(action: str) -> float:
    return float(action.removeprefix(_DELAY)) if action.startswith(_DELAY) else 0.0


def read_message(data: bytes) -> dict[str, Any]:
    """A JSON-RPC message, or an empty one for whatever else passes."""
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def event_data(lines: list[bytes]) -> bytes:
    """The data of one server-sent event."""
    return b"\n".join(line[5:].strip() for line in lines if line.startswith(b"data:"))


@dataclass
class TappedCall:
    arrival: int
    tool: str
    request_id: str | int
    protocol_version: str | None
    trace_id: str | None
    point: str = "request"
    """How far it has come: `request`, `server`, `reply` or `end`."""


class Tap:
    """Follows tool calls, writes their steps in the journal, and finds the faults set for them."""

    def __init__(self, barriers: Barriers, name: str) -> None:
        self._barriers = barriers
        self._name = name
        self._version: str | None = None
        self._calls: dict[tuple[str | None, object], TappedCall] = {}

    def from_client(
        self, message: dict[str, Any], session: str | None = None, version: str | None = None
    ) -> TappedCall | None:
        """Return the call that this message starts, if it starts one."""
        params, request_id = message.get("params"), message.get("id")
        if not isinstance(params, dict):
            return None
        cancelled = params.get("requestId")
        if message.get("method") == "notifications/cancelled" and isinstance(cancelled, str | int):
            if call := self._calls.get((session, cancelled)):
                self.cancelled(call)
            return None
        if message.get("method") != "tools/call" or not isinstance(request_id, str | int):
            return None
        meta = params.get("_meta")
        if isinstance(meta, dict):
            version = meta.get("io.modelcontextprotocol/protocolVersion", version)
        seen: dict[str, Any] = {
            "tool": str(params.get("name")),
            "request_id": request_id,
            "protocol_version": version or self._version,
            "trace_id": trace_id_of(meta),
        }
        call = TappedCall(self._barriers.journal.add("proxy", "arrived", **seen), **seen)
        self._calls[session, request_id] = call
        return call

    def from_server(self, message: dict[str, Any]) -> TappedCall | None:
        """On stdio, return the call that this message answers."""
        result, request_id = message.get("result"), message.get("id")
        if isinstance(result, dict) and "serverInfo" in result:
            self._version = result.get("protocolVersion")
        if "method" in message or not isinstance(request_id, str | int):
            return None
        call = self._calls.get((None, request_id))
        return call if call and call.point == "server" else None

    def at_request(self, call: TappedCall) -> Passage | None:
        return self._reach(call)

    def forwarded(self, call: TappedCall) -> None:
        call.point = "server"
        self._note(call, "forwarded")

    def at_reply(self, call: TappedCall) -> Passage | None:
        call.point = "reply"
        self._note(call, "ended", ended="finished")
        return self._reach(call)

    def cancelled(self, call: TappedCall) -> None:
        self._note(call, "cancelled", cancelled_at=call.point)

    def _reach(self, call: TappedCall) -> Passage | None:
        point = f"{self._name}.{call.point}"
        about = {"arrival": call.arrival, "trace_id": call.trace_id}
        return self._barriers.reach("proxy", point, call.tool, **about)

    def _note(self, call: TappedCall, kind: str, **data: Any) -> None:
        about = {"arrival": call.arrival, "trace_id": call.trace_id}
        self._barriers.journal.add("proxy", kind, **about, **data)
