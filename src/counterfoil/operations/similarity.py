"""Whether a model's call looks like an earlier one said anew: reworded, or with a fresh id or time.

This is a guess, so all that it ever leads to is one warning. It must not take the calls of a batch
for each other. They differ in a number, a name or an id, or in one place of the same sentence.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

# Longer texts are documents, which a model does not retype.
_MAX_CHARACTERS = 8000
_MAX_DEPTH = 20
# The share of their words that two wordings of one thing have in common.
_MIN_SHARED = 0.6
# How far apart two times may be, and both still be "now" for a try and its retry.
_STAMPS_APART_S, _OTHER_TIMES_APART_S = 3600, 300


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLERS = _words(
    "a an the is are was were be been being am has have had do does did will would can could"
    " should on in at of to for from by with about as and or but so that this these those it its s"
    " there here i we you me us my our your please just now currently again when while which"
    " hi hello hey dear thanks"
)
_OPPOSITES = _words("not no never without before after off up down")
_NUMBERS = {
    word: str(number)
    for names in (
        "one two three four five six seven eight nine ten eleven twelve",
        "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth",
    )
    for number, word in enumerate(names.split(), start=1)
}
# In the name of an argument
_OF_A_TRY = _words(
    "request req idempotency idempotent idem nonce trace traceparent span correlation attempt try"
    " retry dedup dedupe deduplication operation op call invocation"
)
_OF_ANY_ID = _words("id uuid guid uid ulid ref reference token key tag client unique msg")
_OF_A_STAMP = _words(
    "timestamp ts stamp time datetime date now at on client current created sent requested"
    " submitted reported issued generated logged updated request ms unix epoch utc"
)
_OF_A_PLAN = _words("start end due from until begin deadline scheduled remind run expires")
_OF_CODE = _words("sql query command cmd script code path file filename url expression args")
# In the name of a tool
_MAKING = _words("create add new send post insert submit make file open place write publish log")

_WORD = re.compile(
    r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+(?:[-./@:][^\W\u3040-\u9fff]+)*|[-+](?=\d)|[<>=$€£]"
)
_NEGATED = re.compile(r"\b(cannot|\w+n['\u2019]t)\b", re.I)
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RANDOM = re.compile(rf"(?:[a-z]+[-_:])*(?:{_UUID}|(?=\w*\d[a-z])[a-z\d]{{8,}})", re.I)
_MARKED_UUID = re.compile(
    rf"(?:[(\[]|\b(?:ref|request|req|trace|attempt)\w*)[\w:#= ]{{0,12}}?{_UUID}", re.I
)


def is_similar(tool: str, earlier: Mapping[str, Any], later: Mapping[str, Any]) -> bool:
    """Equal arguments are not similar: they are a repeat, which has its own rules."""
    return earlier != later and _Comparison(tool).objects(earlier, later, 0)


class _Comparison:
    def __init__(self, tool: str) -> None:
        self._tool = words = _parts(tool)
        # `id` of `send_message`, and `ticket_id` of `create_ticket`, name the thing that is made.
        # `id` of `update_ticket`, and `ticket_id` of `add_ticket_comment`, name another thing.
        self._of_what_it_makes = frozenset() if words.isdisjoint(_MAKING) else _OF_ANY_ID
        if len(words) == 2 and words & {"create", "send", "post"}:
            self._of_what_it_makes |= words

    def objects(self, one: Mapping[str, Any], other: Mapping[str, Any], depth: int) -> bool:
        names = [name for name in {**one, **other} if _given(one, name) or _given(other, name)]
        kept = [name for name in names if not self._is_fresh(name, one.get(name), other.get(name))]
        shared = [name for name in kept if _given(one, name) and _given(other, name)]
        if not shared:
            return depth > 0 and not kept
        # A retry may add or drop an option. Only its sentence then shows that it is a retry.
        if len(shared) < len(kept) and not any(_is_prose(name, one[name]) for name in shared):
            return False
        return all(self._values(name, one[name], other[name], depth) for name in shared)

    def _values(self, name: str, one: Any, other: Any, depth: int) -> bool:
        if one == other or depth > _MAX_DEPTH:
            return bool(one == other)
        if isinstance(one, dict) and isinstance(other, dict):
            return self.objects(one, other, depth + 1)
        if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
            if all(isinstance(each, str) for each in (*one, *other)) and set(one) == set(other):
                return _parts(name).isdisjoint(_OF_CODE)
            pairs = zip(one, other, strict=True)
            return all(self._values(name, *pair, depth + 1) for pair in pairs)
        if not (isinstance(one, str) and isinstance(other, str)):
            return False
        if one.split() == other.split():
            return True
        return _is_prose(name, one) and _is_prose(name, other) and _is_reworded(one, other)

    def _is_fresh(self, name: str, one: Any, other: Any) -> bool:
        """Whether it is a value that a caller makes anew for each try."""
        values, parts = [each for each in (one, other) if each is not None], _parts(name)
        if one == other or not parts:
            return False
        if all(map(_looks_random, values)):
            of_a_try = not parts.isdisjoint(_OF_A_TRY) and parts.isdisjoint(self._tool)
            return of_a_try or parts <= self._of_what_it_makes
        is_stamp = parts <= _OF_A_STAMP
        times = [_seconds(each, as_number=is_stamp) for each in values]
        if None in times or not parts.isdisjoint(_OF_A_PLAN):
            return False
        return _are_both_now([time or 0 for time in times], is_stamp=is_stamp and parts != {"time"})


def _looks_random(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= 100 and _RANDOM.fullmatch(value) is not None


def _given(arguments: Mapping[str, Any], name: str) -> bool:
    return arguments.get(name) not in (None, "", [], {})


def _parts(name: str) -> frozenset[str]:
    return frozenset(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _seconds(value: Any, *, as_number: bool) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(value, str) and re.fullmatch(_TIME, value):
            time = datetime.fromisoformat(value)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        if as_number and 1e9 < (number := float(value)) < 1e13:
            return number / 1000 if number > 1e11 else number
    return None


def _are_both_now(times: list[float], *, is_stamp: bool) -> bool:
    """A clock seldom reads a whole minute, and a plan nearly always does."""
    apart_s = max(times) - min(times)
    if all(time % 60 == 0 for time in times):
        return is_stamp and apart_s <= _OTHER_TIMES_APART_S
    return apart_s <= (_STAMPS_APART_S if is_stamp else _OTHER_TIMES_APART_S)


def _is_prose(name: str, value: Any) -> bool:
    if not isinstance(value, str) or len(value) > _MAX_CHARACTERS:
        return False
    return len(_WORD.findall(value)) > 1 and _parts(name).isdisjoint(_OF_CODE)


def _is_reworded(one: str, other: str) -> bool:
    times = [_seconds(each, as_number=False) for each in re.findall(_TIME, f"{one} {other}")]
    if times and None not in times and _are_both_now([t or 0 for t in times], is_stamp=False):
        one, other = re.sub(_TIME, "", one), re.sub(_TIME, "", other)
    origins = [re.findall(r"\bfrom (?:the )?(\w+)", text.lower()) for text in (one, other)]
    if all(origins) and origins[0] != origins[1]:
        return False
    (ours, our_marks), (theirs, their_marks) = _meaning(one), _meaning(other)
    differing = set(ours) ^ set(theirs)
    if not ours or not theirs or differing & (our_marks | their_marks):
        return False
    if differing and _fills_a_form(ours, theirs):
        return False
    shared = len(set(ours) & set(theirs))
    in_common = 2 * shared / (len(set(ours)) + len(set(theirs)))
    return not differing or (shared > 2 and in_common >= _MIN_SHARED)


def _meaning(text: str) -> tuple[list[str], set[str]]:
    """The stems of its words, and those that pick out a thing: numbers, names, opposites."""
    text = _NEGATED.sub(" not", _MARKED_UUID.sub("", text))
    stems, marks = [], set()
    in_title_case = text.istitle() or text.isupper()
    for found in _WORD.finditer(text):
        word = found[0]
        is_label = len(word) == 1 and word.isupper() and word != "I" and found.start() > 0
        if word.lower() in _FILLERS and not is_label:
            continue
        stem = _NUMBERS.get(word.lower()) or _stem(word.lower())
        begins_sentence = text[: found.start()].rstrip(" \"'([*-")[-1:] in ("", *".!?:\n")
        is_name = word.istitle() and not (begins_sentence or in_title_case)
        if is_label or is_name or word.lower() in _OPPOSITES or not stem.isalpha():
            marks.add(stem)
        stems.append(stem)
    return stems, marks


def _stem(word: str) -> str:
    if not word.isalpha():
        return re.sub(r"^(\d+)(st|nd|rd|th)$", r"\1", word)
    stem = re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", re.sub("ies$", "y", word))
    return re.sub(r"(\w)\1$", r"\1", stem)


def _fills_a_form(ours: list[str], theirs: list[str]) -> bool:
    """The same sentence with other words in its blanks, such as staging for production."""
    shared = set(ours) & set(theirs)

    def form(words: list[str]) -> list[str | None]:
        return [word for word, _ in groupby(each if each in shared else None for each in words)]

    return form(ours) == form(theirs)
