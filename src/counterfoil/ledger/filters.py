"""Turns a `Query` into SQL that SQLite and PostgreSQL both answer from their indexes."""

from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Outcome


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
    return " AND ".join(conditions) or "TRUE", list(given.values())
