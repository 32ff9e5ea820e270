"""A whole ledger as JSON Lines, which is how one moves between SQLite and PostgreSQL.

The first line names the format and the last counts the lines between, so a cut file is noticed.
Payloads and events are JSON inside text, which keeps them byte for byte.
"""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.ledger.interface import Change, History, Ledger, LedgerError, newer_format
from counterfoil.ledger.pruning import PRUNING_NOTE, note_pruning
from counterfoil.ledger.rows import change_for, read_history, state_of
from counterfoil.ledger.sessions import StoredSession

FORMAT = 1
_PAGE = 200


class _Line(msgspec.Struct, tag_field="type"):
    pass


class _Start(_Line, tag="counterfoil-ledger"):
    format: int


class _Operation(_Line, tag="operation"):
    """Plain JSON, so that the fields of a newer release come along."""

    operation: dict[str, Any]
    evidence: list[dict[str, Any]]
    payloads: dict[int, str]

    def history(self) -> History:
        """Without the payloads. Raises ValueError for what a ledger could not read back."""
        evidence = msgspec.json.encode(self.evidence)[1:-1] + b","
        return read_history(msgspec.json.encode(self.operation), evidence, None)


class _Note(_Line, tag="note"):
    name: str
    text: str


class _Session(_Line, tag="session"):
    id: str
    created_at: float
    modified_at: float
    summary: str | None
    settings: str
    events: list[str]


class _End(_Line, tag="end"):
    entries: int


Entry = _Operation | _Note | _Session


class Stored(msgspec.Struct):
    """What became of an export's entries."""

    added: int = 0
    present: int = 0
    differing: list[str] = []
    """The ledger has these too, but not all that the export knows of them."""

    def count(self, is_new: bool) -> None:
        self.added += is_new
        self.present += not is_new

    def compare(self, name: str, kept: Sequence[object], offered: Sequence[object]) -> None:
        if kept[: len(offered)] == offered:
            self.present += 1
        else:
            self.differing.append(name)


async def each_history(ledger: Ledger) -> AsyncIterator[History]:
    after_id = ""
    while page := await ledger.histories(after_id, _PAGE):
        for history in page:
            yield history
        after_id = page[-1].operation.id


async def entries_of(ledger: Ledger) -> AsyncIterator[Entry]:
    async for history in each_history(ledger):
        payloads = {sequence: _text(body) for sequence, body in history.payloads.items()}
        evidence = msgspec.json.decode(b"[%b]" % history.stored_evidence[:-1])
        yield _Operation(msgspec.json.decode(state_of(history.operation)), evidence, payloads)
    for name, text in (await ledger.notes()).items():
        yield _Note(name, text)
    for session in await ledger.sessions.all():
        events = [_text(event) for event in await ledger.sessions.events(session.id)]
        times = session.created_at, session.modified_at
        yield _Session(session.id, *times, session.summary, _text(session.settings), events)


async def as_lines(entries: AsyncIterable[Entry]) -> AsyncIterator[bytes]:
    yield rawjson.dumps(_Start(FORMAT)) + b"\n"
    count = 0
    async for entry in entries:
        count += 1
        yield rawjson.dumps(entry) + b"\n"
    yield rawjson.dumps(_End(count)) + b"\n"


def from_lines(lines: Iterable[str], name: str) -> Iterator[Entry]:
    """Raises `LedgerError`, naming the line, where the text is not a whole export."""
    count, ended = None, False
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        line = _read_line(text, f"{name}, line {number},")
        if isinstance(line, _Start) and count is None:
            if line.format > FORMAT:
                raise newer_format(name, line.format, FORMAT)
            count = 0
        elif count is None or ended or isinstance(line, _Start):
            raise LedgerError(f"{name}, line {number}, is out of place. Export the ledger again.")
        elif isinstance(line, _End):
            ended = True
            if line.entries != count:
                raise LedgerError(f"{name} has {count} of {line.entries} entries. Export it again.")
        else:
            count += 1
            yield line
    if not ended:
        raise LedgerError(f"{name} is cut short: its last line is missing. Export it again.")


async def store(ledger: Ledger, entries: AsyncIterable[Entry]) -> Stored:
    """Add what the ledger lacks, and change no operation or session that it has."""
    stored = Stored()
    page: list[_Operation] = []
    async for entry in entries:
        if isinstance(entry, _Operation):
            page.append(entry)
        elif isinstance(entry, _Note):
            stored.count(await _store_note(ledger, entry))
        elif await _store_session(ledger, entry):
            stored.added += 1
        else:
            events = await ledger.sessions.events(entry.id)
            stored.compare(f"Session {entry.id}", [*map(_text, events)], entry.events)
        if len(page) == _PAGE:
            await _store_operations(ledger, page, stored)
            page = []
    await _store_operations(ledger, page, stored)
    return stored


async def _store_operations(ledger: Ledger, page: list[_Operation], stored: Stored) -> None:
    changes = [*map(_change, page)]
    for entry, change, won in zip(page, changes, await ledger.commit(changes), strict=True):
        name = f"Operation {change.id}"
        if won:
            stored.added += 1
        elif history := await ledger.history(change.id):
            stored.compare(name, history.evidence, entry.history().evidence)
        else:
            raise LedgerError(
                f"{name} has a key that another operation in {ledger.location} has."
                " Import into a ledger that has not served the same calls."
            )


async def _store_note(ledger: Ledger, entry: _Note) -> bool:
    is_new = await ledger.note(entry.name) is None
    if entry.name == PRUNING_NOTE:  # The gaps of both ledgers are now this one's.
        await note_pruning(ledger, float(entry.text))
    elif is_new:
        await ledger.set_note(entry.name, entry.text)
    return is_new


def _change(entry: _Operation) -> Change:
    history = entry.history()
    # Exclusiveness only decides a race between two creations, and this one's is long over.
    history.operation.exclusive = False
    payloads = [(sequence - 1, _bytes(text)) for sequence, text in entry.payloads.items()]
    change = change_for(history.operation, history.evidence, payloads)
    return msgspec.structs.replace(change, evidence=history.stored_evidence)


async def _store_session(ledger: Ledger, entry: _Session) -> bool:
    sessions, owner = ledger.sessions, ledger.owner
    times = entry.created_at, entry.modified_at
    session = StoredSession(entry.id, *times, owner, entry.summary, _bytes(entry.settings))
    if not await sessions.create(session):
        # An import that was cut off may have left the record without its events.
        stored = await sessions.get(entry.id)
        if (
            stored is None
            or stored.created_at != entry.created_at
            or await sessions.events(entry.id)
        ):
            return False
        await sessions.replace(session, expected_owner=stored.owner)
    await sessions.append(entry.id, owner, [*map(_bytes, entry.events)], entry.modified_at)
    await sessions.replace(msgspec.structs.replace(session, owner=None), expected_owner=owner)
    return True


def _read_line(text: str, place: str) -> Any:
    try:
        line = msgspec.convert(rawjson.loads(_bytes(text)), _Start | Entry | _End, str_keys=True)
        if isinstance(line, _Operation):
            if not 0 < line.history().operation.sequence == len(line.evidence):
                raise ValueError("its evidence is incomplete")
            for payload in line.payloads.values():
                rawjson.elements(b"[%b]" % _bytes(payload))
        elif isinstance(line, _Note) and line.name == PRUNING_NOTE:
            float(line.text)
    except (ValueError, msgspec.ValidationError) as error:
        raise LedgerError(
            f"{place} is not part of a ledger export ({error})."
            " Use a file that `counterfoil ledger export` wrote."
        ) from error
    return line


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
