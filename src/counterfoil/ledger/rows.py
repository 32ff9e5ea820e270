"""The stored form of an operation, the same in every ledger. Bad bytes raise ValueError."""

from collections.abc import Sequence

import msgspec

from counterfoil import rawjson
from counterfoil.ledger.interface import Change, History
from counterfoil.operations.evidence import Evidence, Outcome
from counterfoil.operations.operation import Operation

_OUTCOME_NAMES = {outcome: outcome.value for outcome in Outcome}  # `value` is a slow property
_encode = msgspec.json.Encoder().encode
_decode_operation = msgspec.json.Decoder(Operation).decode
_decode_evidence = msgspec.json.Decoder(list[Evidence]).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_KNOWN_FIELDS = frozenset(Operation.__struct_fields__)


def change_for(
    operation: Operation, evidence: Sequence[Evidence], payloads: Sequence[tuple[int, bytes]] = ()
) -> Change:
    """Describe the latest `evidence`, which `operation` already includes.

    Each payload comes with the index of its entry in `evidence`.
    """
    expected = operation.sequence - len(evidence)
    guard = slot = None
    if operation.guarding:
        guard, slot = operation.fingerprint, "" if operation.exclusive else operation.id
    bodies = b""
    for index, body in payloads:
        bodies += b'"%d":%b,' % (expected + index + 1, body)
    return Change(
        operation.id,
        expected,
        operation.sequence,
        _OUTCOME_NAMES[operation.outcome],
        operation.outcome_at,
        operation.owner,
        operation.needs_attention,
        operation.stopped or operation.doubted,
        guard,
        slot,
        None if operation.key_passed_on else operation.key_digest,
        _encode(operation) if operation.newer_fields is None else state_of(operation),
        _encode(evidence)[1:-1] + b",",
        bodies,
        operation,
    )


def state_of(operation: Operation) -> bytes:
    known = _decode_fields(_encode(msgspec.structs.replace(operation, newer_fields=None)))
    return _encode(known | (operation.newer_fields or {}))


def read_operation(state: bytes) -> Operation:
    operation, fields = _decode_operation(state), _decode_fields(state)
    if not _KNOWN_FIELDS.issuperset(fields):
        operation.newer_fields = {n: value for n, value in fields.items() if n not in _KNOWN_FIELDS}
    return operation


def read_history(state: bytes, evidence: bytes, payloads: bytes | None) -> History:
    bodies = rawjson.members(b"{%b}" % payloads[:-1]) if payloads else {}
    return History(
        read_operation(state),
        _decode_evidence(b"[%b]" % evidence[:-1]),
        {int(sequence): bytes(body) for sequence, body in bodies.items()},
        evidence,
    )


def read_evidence_after(evidence: bytes, sequence: int) -> list[Evidence | None]:
    entries = msgspec.json.decode(b"[%b]" % evidence[:-1], type=list[msgspec.Raw])
    return [_read_if_known(entry) for entry in entries[sequence:]]


def _read_if_known(entry: msgspec.Raw) -> Evidence | None:
    try:
        return msgspec.json.decode(entry, type=Evidence)
    except msgspec.ValidationError:
        return None
