"""Turns a `Query` into SQL that SQLite and PostgreSQL both answer from their indexes."""

import json
import re
from collections.abc import Iterable, Iterator

from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Outcome

# By placeholder: whether a column of JSON has a pattern. Neither can fail on invalid UTF-8.
_JSON_LIKE = {
    "?": "CAST({} AS TEXT) LIKE ? ESCAPE '!'",
    "%s": "encode({}, 'escape') COLLATE \"C\""
    " ILIKE encode(convert_to(%s, 'UTF8'), 'escape') ESCAPE '!'",
}
# The start of the state's `destination` member, without parsing JSON that may be damaged.
DESTINATION = {
    "?": """substr(state, nullif(instr(state, CAST('"destination":' AS BLOB)), 0), 24)""",
    "%s": """substr(state, nullif(position('"destination":'::bytea IN state), 0), 24)""",
}
_AMONG = {
    "?": "{} IN (SELECT value FROM json_each(?))",
    "%s": "{} = ANY (ARRAY(SELECT json_array_elements_text(%s::json)))",
}
_NAMES_LIKE = (
    "lower(replace(server || '.' || tool, '__', '_') || ' ' || principal) LIKE lower({}) ESCAPE '!'"
)
_LITERALLY = str.maketrans({special: f"!{special}" for special in "!%_"})
_WORD = re.compile(r'"([^"]+)"|([^\s"]+)')
_MAX_WORDS = 20

_Test = tuple[str, list[str]]
"""A condition, and the values for its placeholders."""


def where_clause(query: Query, placeholder: str) -> _Test:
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
    if query.interrupted and query.principal is None:
        # Their index begins with the principal. Without one, all the ids would be walked.
        conditions.append("principal IN (SELECT principal FROM operations WHERE interrupted)")
    tests = [(" AND ".join(conditions) or "TRUE", list(given.values()))]
    if query.ids is not None:
        tests.append(_among("id", query.ids, placeholder))
    if query.follows is not None:
        tests.append(_json_has("state", f'"follows":"{query.follows}"', placeholder))
    if query.text is not None:
        tests.append(_joined("OR", _text_tests(query.text, query.key_digests, placeholder)))
    return _joined("AND", tests)


def _text_tests(text: str, key_digests: tuple[str, ...], placeholder: str) -> Iterator[_Test]:
    words = [quoted or bare for quoted, bare in _WORD.findall(text)][:_MAX_WORDS] or [text]
    yield _joined("AND", (_joined("OR", _word_tests(word, placeholder)) for word in words))
    # Only a whole value of the state, such as a key or a trace id: its field names would match too.
    yield _json_has("state", f":{json.dumps(text, ensure_ascii=False)}", placeholder)
    if key_digests:
        yield _among("key", key_digests, placeholder)


def _word_tests(word: str, placeholder: str) -> Iterator[_Test]:
    # Clients show one tool as desk__create, desk-create or mcp_desk_create. In a pattern, `_`
    # stands for any one character.
    parts = re.split("__|[_-]", re.sub("^mcp__?(?=.)", "", word))
    name = "_".join(part.translate(_LITERALLY) for part in parts)
    yield _NAMES_LIKE.format(placeholder), [f"%{name}%"]
    # Some writers of JSON escape what is not ASCII, and some do not.
    for spelling in {json.dumps(word, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}:
        yield _json_has("payloads", spelling, placeholder)


def _json_has(column: str, text: str, placeholder: str) -> _Test:
    return _JSON_LIKE[placeholder].format(column), [f"%{text.translate(_LITERALLY)}%"]


def _among(column: str, values: tuple[str, ...], placeholder: str) -> _Test:
    return _AMONG[placeholder].format(column), [json.dumps(values)]


def _joined(operator: str, tests: Iterable[_Test]) -> _Test:
    conditions, values = zip(*tests, strict=True)
    return f"({f' {operator} '.join(conditions)})", [value for each in values for value in each]
