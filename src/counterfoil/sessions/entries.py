"""How events and records are spelled in the ledger.

An event starts with its id and a record with its type, so the store finds either by its first
bytes. A record is otherwise a whole event, because an older counterfoil hands it to its clients.
"""

import uuid
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import Message, read
from counterfoil.protocols.copilot.events import Event
from counterfoil.protocols.copilot.table import EVENTS
from counterfoil.rawjson import Raw
from counterfoil.sessions.records import RECORD_NAMES, RECORDS, Checkpoint, MessageEnded

_RECORD_START = b'{"type":'
_SHAPES = {name: kind.data for name, kind in EVENTS.items()} | RECORDS

CHECKPOINT_START = _RECORD_START + rawjson.dumps(RECORD_NAMES[Checkpoint])


class _Envelope(Event):
    data: Raw


def encode_record(record: Message, at: str, last_event_id: str | None) -> bytes:
    envelope = {"id": str(uuid.uuid4()), "timestamp": at, "parentId": last_event_id}
    return rawjson.dumps({"type": RECORD_NAMES[type(record)], "data": record, **envelope})


def is_event(entry: bytes) -> bool:
    return not entry.startswith(_RECORD_START)


def event_start(event_id: str) -> bytes:
    return b'{"id":' + rawjson.dumps(event_id.lower())


def ending_start(message_id: str) -> bytes:
    start = {"type": RECORD_NAMES[MessageEnded], "data": MessageEnded(message_id)}
    return rawjson.dumps(start).removesuffix(b"}}")


def last_event_id(entry: bytes) -> str | None:
    """The id of the last event, given the last entry."""
    envelope = _decoder(_Envelope).decode(entry)
    found: str | None = envelope.id if is_event(entry) else envelope.parent_id
    return found


def decode_entries(entries: Iterable[bytes]) -> Iterator[Event]:
    """Each with its typed data. Types that a newer counterfoil stored are left out."""
    for entry in entries:
        envelope = _decoder(_Envelope).decode(entry)
        if (shape := _SHAPES.get(envelope.type)) is not None:
            try:
                data = _decoder(shape).decode(envelope.data)
            except (msgspec.DecodeError, UnicodeError):
                data = read(bytes(envelope.data), shape)
            yield Event(envelope.id, envelope.timestamp, envelope.parent_id, envelope.type, data)


@cache
def _decoder(shape: type[Message]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape, float_hook=_exact_number)


def _exact_number(text: str) -> float | Raw:
    """A call that is made after a resume must have every digit that the model wrote."""
    number = float(text)
    return number if rawjson.dumps(number) == text.encode() else Raw(text.encode())
