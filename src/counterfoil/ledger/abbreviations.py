"""SQLite's format 2: in a state or evidence, one control character stands for a common phrase.

JSON has no bare control characters, so nothing is lost, and plain JSON reads as itself. SQL does
the work, since it runs without the GIL. Any change to the phrases or their order is a new format.

`filters` searches the state as it is stored, so no phrase has a part of a key, a trace id,
`follows` or `destination`.
"""

import re
from collections.abc import Iterable

# JSON may have a tab, a line feed or a carriage return between values.
_CODES = [chr(code) for code in range(1, 32) if chr(code) not in "\t\n\r"]

# `$name` is that column of the same row. What only a pending call has stays long: that leaves room
# for its reply, and a row that grows splits pages.
_PHRASES = {
    "state": (
        '{"id":"$id","server":"$server","tool":"$tool","principal":"$principal","scope":"$scope",',
        ',"owner":"$owner","attempts":1,"exposed":1,"reply":"result","reply_sequence":3,'
        '"handed_over":true,"told":true',
        ',"owner":"$owner","exclusive":true,"attempts":1,"exposed":1,"waiting":1,"reply":"result",'
        '"reply_sequence":3',
        ',"outcome":"executed","fingerprint":"',
        '"effect":"write","created_at":',
        ',"outcome_at":',
    ),
    "evidence": (
        ',"outcome":"executed","ends_wait":true,"with_reply":true},',
        ',"protocol_version":"2025-11-25"',
        ',"protocol_version":"2026-07-28"',
        '},{"kind":"dispatched","at":',
        '{"kind":"requested","at":',
        '{"kind":"replied","at":',
        '{"kind":"told","at":',
        ',"request_id":',
        ',"owner":"',
    ),
}


def abbreviated(column: str) -> str:
    """SQL that shortens a trigger's new value of this column."""
    return _replaced(f"new.{column}", _phrases_and_codes(column, "new"))


def spelled_out(column: str) -> str:
    """SQL that reads this column of `operations` as JSON."""
    pairs = reversed(_phrases_and_codes(column, "operations"))
    return _replaced(column, ((code, phrase) for phrase, code in pairs))


def _phrases_and_codes(column: str, row: str) -> list[tuple[str, str]]:
    """As SQL. The phrase `a$id` becomes `'a' || ifnull(new.id, '') || ''`."""
    value = rf"' || ifnull({row}.\1, '') || '"
    phrases = (re.sub(r"\$(\w+)", value, phrase) for phrase in _PHRASES[column])
    return [(f"'{phrase}'", f"'{_CODES[number]}'") for number, phrase in enumerate(phrases)]


def _replaced(sql: str, pairs: Iterable[tuple[str, str]]) -> str:
    for old, new in pairs:
        sql = f"replace({sql}, {old}, {new})"
    return f"CAST({sql} AS BLOB)"
