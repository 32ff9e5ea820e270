"""Operation ids: version 7 UUIDs, so that they sort by time and indexes grow at one end."""

import os

_RANDOM_BITS = (1 << 62) - 1
_MARKS = 0x7 << 76 | 0b10 << 62  # the version and the variant


def operation_id_at(now: float, entropy: bytes | None = None) -> str:
    """An id for an operation that begins at this Unix time. It resolves a quarter microsecond."""
    ticks = int(now * 4096000)
    random = int.from_bytes(entropy or os.urandom(8)) & _RANDOM_BITS
    number = ticks >> 12 << 80 | (ticks & 0xFFF) << 64 | _MARKS | random
    text = number.to_bytes(16).hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def first_id_at(now: float) -> str:
    """Every id made before this time sorts lower."""
    return operation_id_at(max(now, 0.0), bytes(8))


def time_of(operation_id: str) -> float:
    """The Unix time that an id begins with, to the millisecond."""
    return int(operation_id.replace("-", "")[:12], 16) / 1000
