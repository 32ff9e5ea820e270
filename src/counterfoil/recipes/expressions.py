"""A recipe's expressions: JMESPath, checked when read, and bounded in time when run."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jmespath
import regex
from jmespath.exceptions import JMESPathError

from counterfoil.operations.policy_reader import PolicyError, suggest
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.functions import TAKE_A_PATTERN, RecipeFunctions, is_true

# Expressions run on the event loop. Real ones take milliseconds for a page of records.
MAX_CPU_S = 1.0
MAX_CHARACTERS = 4000

_OF_THE_ANSWER = ("result", "text", "data", "error", "code")
NAMES = (
    "arguments",
    "item",
    "record",
    "records",
    "new",
    "state",
    "missing",
    "key",
    *_OF_THE_ANSWER,
)

_QUOTED_OR_NAME = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?:\\.|[^`\\])*`)|\$(\w+)""")
_ARGUMENT = re.compile(r'\barguments\.(?:(\w+)|"([^"]+)")')
# After their first part, these nodes look at that part's value, and no longer at the names.
_STEPS = {"subexpression", "index_expression", "pipe", "flatten"}
_PROJECTIONS = {"projection", "value_projection", "filter_projection"}


class Expression:
    """Raises `PolicyError` for a mistake. `key` is where in its recipe it stands."""

    def __init__(self, source: str, key: str) -> None:
        if len(source) > MAX_CHARACTERS:
            raise PolicyError(f"over {MAX_CHARACTERS} characters; move parts of it to [define]")
        self.source = source
        self.key = key
        self.names = {name for _, name in _QUOTED_OR_NAME.findall(source) if name}
        """What it refers to as `$name`."""
        self.arguments = {bare or quoted for bare, quoted in _ARGUMENT.findall(source)}
        spelled = _QUOTED_OR_NAME.sub(lambda found: found[1] or f"value_of('{found[2]}')", source)
        try:
            self.compiled = jmespath.compile(spelled)
            _check(self.compiled.parsed, at_top=True)
        except (JMESPathError, RecursionError) as error:
            cause = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":")
            raise PolicyError(
                f"not JMESPath ({cause}). Write text as 'a', numbers as `1`"
            ) from None


class Scope:
    """The values that expressions see. Scopes made from one another share one limit of time."""

    def __init__(self, definitions: Mapping[str, Expression], **values: Any) -> None:
        self._definitions = definitions
        self._values = values
        self._deadline = time.thread_time() + MAX_CPU_S

    def having(self, **values: Any) -> "Scope":
        scope = Scope(self._definitions, **{**self._values, **values})
        scope._deadline = self._deadline
        return scope

    def get(self, name: str) -> Any:
        """JMESPath reads the names through this, so a reply is parsed only if it is asked for."""
        if name in self._definitions:
            return self.value(self._definitions[name])
        answer: ServerReply | None = self._values.get("answer")
        if name in _OF_THE_ANSWER and answer is not None:
            return getattr(answer, name)
        return self._values.get(name)

    def value(self, expression: Expression) -> Any:
        options = jmespath.Options(custom_functions=RecipeFunctions(self.get, self._seconds_left))
        try:
            return expression.compiled.search(self, options)
        except TimeoutError:
            raise ReadError(f"{expression.key} took over {MAX_CPU_S:g} s") from None
        except ReadError:
            raise
        except Exception:
            # JMESPath's own message quotes the data, which must not reach the evidence.
            raise ReadError(f"{expression.key} met a value of another type") from None

    def holds(self, expression: Expression | None) -> bool:
        return expression is not None and is_true(self.value(expression))

    def _seconds_left(self) -> float:
        left = self._deadline - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left


def reach(expression: Expression, definitions: Mapping[str, Expression]) -> Iterator[Expression]:
    """An expression, and each definition that it rests on. Raises for an unknown or a circle."""
    seen: set[str] = set()

    def follow(each: Expression, path: tuple[str, ...]) -> Iterator[Expression]:
        yield each
        for name in sorted(each.names.difference(NAMES)):
            if name in path:
                raise PolicyError(f"${name} is defined by itself; break the circle", each.key)
            if name not in definitions:
                fix = suggest(name, [*definitions, *NAMES])
                raise PolicyError(f"${name} is not in [define]; {fix}", each.key)
            if name not in seen:
                seen.add(name)
                yield from follow(definitions[name], (*path, name))

    return follow(expression, ())


def _check(node: Any, *, at_top: bool) -> None:
    """Refuse what JMESPath would take for null in silence, or refuse only during a call."""
    kind, name = node["type"], node.get("value")
    if kind == "field" and at_top and name not in NAMES:
        raise PolicyError(
            f"{name} is not known here: {suggest(name, NAMES)}"
            f" (a text is written '{name}', and a definition ${name})"
        )
    if kind == "field" and not at_top and name == "arguments":
        raise PolicyError("a filter or a projection cannot see arguments; write $arguments")
    if kind == "current" and at_top:
        raise PolicyError("@ is nothing here; name a value, such as record or data")
    children = [child for child in node["children"] if isinstance(child, dict)]
    if kind == "function_expression":
        _check_call(name, children)
    steps_in = kind in _STEPS or kind in _PROJECTIONS
    for position, child in enumerate(children):
        _check(child, at_top=at_top and kind != "expref" and not (steps_in and position > 0))


def _check_call(name: str, given: list[Any]) -> None:
    table: Any = RecipeFunctions.FUNCTION_TABLE
    if name not in table:
        raise PolicyError(f"there is no function {name}(); {suggest(name, table)}")
    taken = table[name]["signature"]
    if len(given) != len(taken) and not (taken[-1].get("variadic") and len(given) > len(taken)):
        raise PolicyError(f"{name}() takes {len(taken)} arguments, not {len(given)}")
    if name in TAKE_A_PATTERN and given[1]["type"] == "literal":
        try:
            regex.compile(given[1]["value"])
        except (regex.error, TypeError) as error:
            raise PolicyError(f"{name}() needs a regular expression ({error})") from None
