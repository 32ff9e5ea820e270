"""Turns a `Query` into SQL that SQLite and PostgreSQL both answer from their indexes."""

import json
from collections.abc import Iterator

from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Outcome

# By placeholder: whether a column of JSON has a pattern. Neither can fail on invalid UTF-8.
_JSON_LIKE = {
    "?": "CAST({} AS TEXT) LIKE ? ESCAPE '!'",
    "%s": "encode({}, 'escape') COLLATE \"C\""
    " ILIKE encode(convert_to(%s, 'UTF8'), 'escape') ESCAPE '!'",
}
_NAMES_LIKE = "lower(server || '.' || tool || ' ' || principal) LIKE lower({}) ESCAPE '!'"
_LITERALLY = str.maketrans({special: f"!{special}" for special in "!%_"})


def where_clause(query: Query, placeholder: str) -> tuple[str, list[str]]:
    """The condition, and the values for its placeholders."""
    prefix_end = None if query.id_prefix is None else query.id_prefix + "~"
    comparisons = {
        "outcome =": query.outcome and query.outcome.value,
        "server =": query.server,
        "tool =": query.tool,
        "principal =": query.principal,
        "scope =": query.scope,
        "id >=": query.id_prefix,
        "id <=": prefix_end,
        "id <": query.before_id,
        "id >": query.after_id,
    }
    given = {comparison: value for comparison, value in comparisons.items() if value is not None}
    conditions = [f"{comparison} {placeholder}" for comparison in given]
    # A partial index is used only when its own condition is spelled out.
    if query.outcome not in (None, Outcome.EXECUTED):
        conditions.append("outcome <> 'executed'")
    if query.needs_attention:
        conditions.append("attention")
    if query.interrupted:
        conditions.append("interrupted")
    values = list(given.values())
    if query.text is not None:
        tests, patterns = zip(*_text_tests(query.text, placeholder), strict=True)
        conditions.append(f"({' OR '.join(tests)})")
        values += patterns
    return " AND ".join(conditions) or "TRUE", values


def _text_tests(text: str, placeholder: str) -> Iterator[tuple[str, str]]:
    literal, json_like = text.translate(_LITERALLY), _JSON_LIKE[placeholder]
    yield _NAMES_LIKE.format(placeholder), f"%{literal}%"
    # Some writers of JSON escape what is not ASCII, and some do not.
    for spelling in {json.dumps(literal, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}:
        yield json_like.format("payloads"), f"%{spelling}%"
    # Only a whole value of the state, such as a key or a trace id: its field names would match too.
    yield json_like.format("state"), f"%:{json.dumps(literal, ensure_ascii=False)}%"
