"""The stored form of an operation, the same in every ledger."""

from collections.abc import Sequence

import msgspec

from counterfoil import rawjson
from counterfoil.ledger.interface import Change, History, LedgerError
from counterfoil.operations.evidence import Evidence, Outcome
from counterfoil.operations.operation import Operation

_OUTCOME_NAMES = {outcome: outcome.value for outcome in Outcome}  # `value` is a slow property
_encode = msgspec.json.Encoder().encode
_decode_operation = msgspec.json.Decoder(Operation).decode
_decode_evidence = msgspec.json.Decoder(list[Evidence]).decode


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
        _encode(operation),
        _encode(evidence)[1:-1] + b",",
        bodies,
        operation,
    )


def read_operation(state: bytes) -> Operation:
    try:
        return _decode_operation(state)
    except (msgspec.DecodeError, ValueError) as error:
        raise _damaged(state, error) from error


def read_history(state: bytes, evidence: bytes, payloads: bytes | None) -> History:
    try:
        bodies = rawjson.members(b"{%b}" % payloads[:-1]) if payloads else {}
        return History(
            _decode_operation(state),
            _decode_evidence(b"[%b]" % evidence[:-1]),
            {int(sequence): bytes(body) for sequence, body in bodies.items()},
        )
    except (msgspec.DecodeError, ValueError) as error:
        raise _damaged(state, error) from error


def _damaged(state: bytes, error: Exception) -> LedgerError:
    # The state begins with the operation's id, and holds no payload.
    start = state[:45].decode(errors="replace")
    return LedgerError(f"The ledger's record {start}... is damaged ({error}). Restore a backup.")
