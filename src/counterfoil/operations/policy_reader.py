"""Reads a tool's policy from JSON values, whether an operator or a server wrote them."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar, get_args

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.operations.policy import Effect, EffectWhen, Lookup, Policy, PolicyFields

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|sec|min|s|m|h|d)\s*")

# A server may describe its own key and lookup. It has no say in holds, approval or redaction.
_ADVERTISABLE = ("effect", "key_argument", "key_lifetime", "lookup")


class PolicyError(CounterfoilError, ValueError):
    """A policy that cannot be used. `place` is the path of keys to the fault."""

    def __init__(self, problem: str, *place: str) -> None:
        super().__init__(f"{'.'.join(place)}: {problem}" if place else problem)
        self.problem = problem
        self.place = place


def read_policy(entry: object) -> PolicyFields:
    """Check one tool entry and convert its values to those of `Policy`."""
    return read_object(entry, _POLICY_READERS)


def read_advertised_policy(entry: object) -> PolicyFields:
    """Like `read_policy`, keeping only what a server may say about itself."""
    if isinstance(entry, Mapping):
        entry = {name: entry[name] for name in _ADVERTISABLE if name in entry}
    fields = read_policy(entry)
    check_policy(Policy(**fields))
    return fields


def check_policy(policy: Policy, *, may_have_recipe: bool = False) -> None:
    """Refuse fields that make no sense together."""
    effects = {policy.effect, *(rule.effect for rule in policy.effect_when)}
    if "keyed" in effects and policy.key_argument is None:
        raise PolicyError("a keyed tool needs key_argument: the argument for its key", "effect")
    if policy.lookup is not None and policy.key_argument is None:
        raise PolicyError("a lookup needs the tool's key_argument to look for", "lookup")
    if policy.settle_after is not None and policy.lookup is None and not may_have_recipe:
        raise PolicyError("it applies to a lookup; add one, or remove it", "settle_after")


def unread(value: object) -> object:
    """For a value that is read where its place is known."""
    return value


def read_object(entry: object, readers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    """Convert each member with its reader. A misspelt name is refused with a suggestion."""
    if not isinstance(entry, Mapping):
        raise PolicyError("expected an object")
    fields = {}
    for name, value in entry.items():
        if name not in readers:
            raise PolicyError(f"unknown key; {suggest(name, readers)}", name)
        try:
            fields[name] = readers[name](value)
        except PolicyError as error:
            raise PolicyError(error.problem, name, *error.place) from None
    return fields


def suggest(word: str, choices: Collection[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean '{close[0]}'?" if close else f"use one of: {', '.join(choices)}"


def read_seconds(value: object) -> float:
    """Read a number of seconds, a text such as `90s` or `1h30m`, or `forever`."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
        with suppress(OverflowError):
            return float(value)
    if isinstance(value, str):
        text = value.strip().lower()
        if text == "forever":
            return math.inf
        if text and not _DURATION.sub("", text):
            return float(sum(float(n) * _SECONDS[unit] for n, unit in _DURATION.findall(text)))
    raise PolicyError('expected a time such as "500ms", "90s", "15m", "24h", "7d" or "forever"')


def _typed(kind: type[T], expected: str) -> Callable[[object], T]:
    """msgspec checks the value. Its own errors speak of types, so the words are ours."""

    def read(value: object) -> T:
        try:
            return msgspec.convert(value, kind)
        except (msgspec.ValidationError, UnicodeError):
            raise PolicyError(f"expected {expected}") from None

    return read


_Name = Annotated[str, msgspec.Meta(min_length=1)]
read_flag = _typed(bool, "true or false, without quotes")
read_name = _typed(_Name, "a text that is not empty")
read_names = _typed(tuple[str, ...], 'a list of names, such as ["title"]')


def one_of(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise PolicyError(f"unknown value {value!r}; {suggest(str(value), choices)}")
        return value

    return read


def _read_jmespath(value: object) -> str:
    import jmespath

    expression = read_name(value)
    try:
        jmespath.compile(expression)
    except jmespath.exceptions.JMESPathError:
        raise PolicyError('expected JMESPath, such as "structuredContent.found"') from None
    return expression


def _read_expression(value: object) -> str:
    expression = read_name(value)
    try:
        re.compile(expression)
    except re.error as error:
        raise PolicyError(f"not a regular expression: {error}") from None
    return expression


def _read_struct(value: object, kind: type[S], **readers: Callable[[Any], Any]) -> S:
    given = read_object(value, readers)
    fields = msgspec.structs.fields(kind)
    if missing := [field.name for field in fields if field.required and field.name not in given]:
        raise PolicyError(f"add {' and '.join(missing)}")
    return kind(**given)


def _read_lookup(value: object) -> Lookup:
    names = {"tool": read_name, "key_argument": read_name}
    arguments = _typed(dict[Any, Any], "an object of arguments")
    return _read_struct(
        value, Lookup, **names, found=_read_jmespath, final=_read_jmespath, arguments=arguments
    )


def _read_effect_when(value: object) -> tuple[EffectWhen, ...]:
    readers = {"argument": read_name, "matches": _read_expression, "effect": _read_effect}
    rules = value if isinstance(value, list | tuple) else [value]
    return tuple(_read_struct(rule, EffectWhen, **readers) for rule in rules)


def _read_identity(value: object) -> tuple[str, ...]:
    names = read_names(value)
    if not names:
        raise PolicyError("name at least one argument, or remove it to compare them all")
    return names


def _read_redact(value: object) -> tuple[str, ...]:
    """Fields match by name at any depth, so a path such as `headers.Cookie` adds its last name."""
    names = read_names(value)
    paths = ([step for step in re.split("[./]", name) if step.strip("*")] for name in names)
    return tuple(dict.fromkeys([*names, *(steps[-1] for steps in paths if steps)]))


def _read_timeout(value: object) -> float | None:
    seconds = read_seconds(value)
    if seconds == 0:
        raise PolicyError('a timeout of 0 would stop every call; use "forever" for none')
    return None if seconds == math.inf else seconds


_read_effect = one_of(*get_args(Effect))

_POLICY_READERS: dict[str, Callable[[Any], Any]] = {
    "effect": _read_effect,
    "effect_when": _read_effect_when,
    "key_argument": read_name,
    "key_lifetime": read_seconds,
    "lookup": _read_lookup,
    "settle_after": read_seconds,
    "on_stop": one_of("cancel", "detach"),
    "on_repeat": one_of("hold", "warn", "run"),
    "identity": _read_identity,
    "repeat_window": read_seconds,
    "hold": read_seconds,
    "timeout": _read_timeout,
    "hide": read_flag,
    "approve": read_flag,
    "redact": _read_redact,
    "stamp": read_flag,
    "fence": read_flag,
}
