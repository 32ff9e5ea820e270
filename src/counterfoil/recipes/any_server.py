"""Reads a reply from any server, by the signs in `any_server.toml`.

An error is a failure only if it is a refusal. A needless hold costs less than a duplicate, so an
error that could be either leaves the effect open.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from counterfoil import rawjson
from counterfoil.operations.evidence import Reading
from counterfoil.recipes.answers import ServerReply, parse_json

# A reply that only says that it failed is short. A longer one is a result.
MAX_BODY_BYTES = 64 * 1024
_HINT_WITHIN_BYTES = 400
# An error gives its cause first, or last after a traceback.
_READ_AT_EACH_END = 2000
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})|_|\\n")


def may_report_failure(body: bytes) -> bool:
    """A quick test of a result's bytes, so that most results are never parsed."""
    size, search = len(body), _hint().search
    if size <= 2 * _HINT_WITHIN_BYTES:
        return search(body) is not None
    at_an_end = search(body, 0, _HINT_WITHIN_BYTES) or search(body, size - _HINT_WITHIN_BYTES)
    return size <= MAX_BODY_BYTES and at_an_end is not None


def read_reply(arguments: Mapping[str, Any], reply: ServerReply) -> Reading:
    text = reply.text.strip()
    if not reply.error and not _says_that_it_failed(arguments, reply):
        return "succeeded"
    if reply.data is not None and parse_json(text) is None:
        text += f"\n{rawjson.dumps(reply.data).decode()}"
    return "unknown" if _leaves_doubt(arguments, text, reply.code) else "failed"


def only_waits(tool: str) -> bool:
    words = re.sub(r"\W", " ", _words(tool))
    return _has("waiting", "names", words) and not _has("waiting", "unless", words)


def _leaves_doubt(arguments: Mapping[str, Any], text: str, code: object) -> bool:
    if len(text) > 2 * _READ_AT_EACH_END:
        text = f"{text[:_READ_AT_EACH_END]}\n{text[-_READ_AT_EACH_END:]}"
    if _pattern("error", "refused_unrun").match(text):
        return False
    # A refusal may quote the call: "timeout must be positive", "'Socket error' already exists".
    unquoted = text
    for echo in sorted({each for each in _texts(arguments) if each in text}, key=len, reverse=True):
        if len(echo) > 2:
            unquoted = re.sub(rf"(?<!\w){re.escape(echo)}(?!\w)", "", unquoted)
    if _has("error", "refusal", _words(unquoted)):
        return _has("error", "doubt", _words(unquoted))
    signs = (_has("error", key, _words(text)) for key in ("doubt", "doubt_unless_refused"))
    return code in _signs()["error"]["doubt_codes"] or any(signs)


def _says_that_it_failed(arguments: Mapping[str, Any], reply: ServerReply) -> bool:
    text = reply.text.strip()
    bodies = [body for body in (parse_json(text), reply.data) if isinstance(body, dict)]
    if any(_reports_failure(arguments, body) for body in bodies):
        return True
    opening = _pattern("body", "openings").match(text.lstrip("❌⚠️*# ")[:_READ_AT_EACH_END])
    # A tool may answer with what it stored, and a title may begin with "Error:".
    echoed = (text.startswith(each) for each in _texts(arguments) if " " in each)
    return opening is not None and not any(echoed)


def _reports_failure(arguments: Mapping[str, Any], body: Mapping[str, Any]) -> bool:
    signs = _signs()["body"]
    if list(body) == ["result"] and isinstance(body["result"], dict):
        body = body["result"]
    # What the call itself set is no news: `set_status(status="failed")` returns that status.
    news = {
        _words(name).replace(" ", "_"): value
        for name, value in body.items()
        if name not in arguments or arguments[name] != value
    }
    flags = [news[name] for name in signs["flags"] if isinstance(news.get(name), bool)]
    if flags:
        return not any(flags)
    states = {
        str(news[name]).lower() for name in signs["states"] if isinstance(news.get(name), str)
    }
    has_error = any(news.get(name) for name in signs["errors"])
    # A record with an id may be a failed build that the call has just recorded.
    usual = {*signs["states"], *signs["errors"], *signs["about_the_error"]}
    if not usual.issuperset(news):
        return "error" in states and "id" not in news and (has_error or "message" in news)
    if states:
        return not states.isdisjoint(signs["failed_states"])
    return has_error and not news.get("data")


def _texts(value: Any) -> Iterator[str]:
    """The names and texts in a call's arguments."""
    left = [value]
    while left:
        value = left.pop()
        if isinstance(value, dict):
            left += [*value, *value.values()]
        elif isinstance(value, list):
            left += value
        elif isinstance(value, str):
            yield value


def _words(text: str) -> str:
    return _WORD_BREAK.sub(" ", text).lower()


def _has(table: str, key: str, words: str) -> bool:
    return _pattern(table, key, whole_words=True).search(words) is not None


@cache
def _pattern(table: str, key: str, *, whole_words: bool = False) -> re.Pattern[str]:
    choices = "|".join(_signs()[table][key])
    return re.compile(rf"\b(?:{choices})\b" if whole_words else choices, re.IGNORECASE)


@cache
def _hint() -> re.Pattern[bytes]:
    return re.compile(_signs()["body"]["hint"].encode())


@cache
def _signs() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
