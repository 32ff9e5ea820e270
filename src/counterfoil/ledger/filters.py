"""Turns a `Query` into SQL that SQLite and PostgreSQL both answer from their indexes."""

import json

from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Outcome

# By placeholder: whether the JSON in a column has a pattern. Neither can fail on invalid UTF-8.
_HAS_PATTERN = {
    "?": "CAST({} AS TEXT) LIKE ? ESCAPE '!'",
    "%s": "encode({}, 'escape') COLLATE \"C\""
    " ILIKE encode(convert_to(%s, 'UTF8'), 'escape') ESCAPE '!'",
}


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
        places = [(c, p) for c in ("payloads", "state") for p in _patterns(query.text)]
        tests = (_HAS_PATTERN[placeholder].format(column) for column, _ in places)
        conditions.append(f"({' OR '.join(tests)})")
        values += [pattern for _, pattern in places]
    return " AND ".join(conditions) or "TRUE", values


def _patterns(text: str) -> set[str]:
    """The text as JSON spells it. Some writers escape what is not ASCII, and some do not."""
    escapes = str.maketrans({special: f"!{special}" for special in "!%_"})
    spellings = (json.dumps(text, ensure_ascii=escaped)[1:-1] for escaped in (True, False))
    return {f"%{spelling.translate(escapes)}%" for spelling in spellings}
