"""The `tool` decorator, and the object that it makes of a function."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from counterfoil.operations.policy import Effect, Policy, PolicyFields
from counterfoil.operations.policy_reader import check_policy, read_policy
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.function_signature import Signature

P = ParamSpec("P")
R = TypeVar("R")

KEY_ARGUMENT = "counterfoil/key"
"""Where the engine puts the key. No parameter can have this name; it becomes `context.key`."""

# The names that every model provider accepts.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolOptions(TypedDict, total=False):
    """The options of `tool`. From `effect` on, they are the config file's keys for a tool."""

    name: str
    description: str
    lookup: Callable[[str], object]
    """Given a key, returns what was made under it, or something false. It changes nothing."""
    fence: Callable[[str], object]
    """A lookup that, on finding nothing, makes the destination refuse that key for good."""
    failures: tuple[type[Exception], ...]
    """Exceptions that count as `Failed`. Any other leaves the outcome of a write unconfirmed."""
    effect: Effect
    effect_when: Mapping[str, str] | Sequence[Mapping[str, str]]
    key_lifetime: float | str
    settle_after: float | str
    on_stop: Literal["cancel", "detach"]
    on_repeat: Literal["hold", "warn", "run"]
    identity: Sequence[str]
    repeat_window: float | str
    hold: float | str
    timeout: float | str
    approve: bool
    redact: Sequence[str]


class FunctionTool(Generic[P, R]):
    """A function with its schema and policy. Calling it directly bypasses counterfoil."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = _checked_name(function, options.pop("name", None))
        self.signature = Signature(function, self.name)
        self.description = options.pop("description", self.signature.description)
        self.failures = _checked_failures(options.pop("failures", ()))
        self.fences = "fence" in options
        if self.fences and "lookup" in options:
            raise UsageError(f"Give '{self.name}' a lookup or a fence: a fence is a lookup too.")
        self.lookup = options.pop("fence", None) or options.pop("lookup", None)
        if self.lookup is not None and not callable(self.lookup):
            raise UsageError(f"The lookup of '{self.name}' must be a function that takes the key.")
        self.policy = self._read_policy(dict(options))

    @property
    def input_schema(self) -> dict[str, Any]:
        return self.signature.schema

    @property
    def lookup_name(self) -> str:
        """The hidden tool that runs `lookup`. No function's own name has a dot."""
        return f"{self.name}.lookup"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<counterfoil tool {self.name}>"

    def _read_policy(self, entry: dict[str, Any]) -> PolicyFields:
        if self.lookup is not None:
            entry["lookup"] = {
                "tool": self.lookup_name,
                "key_argument": "key",
                "found": "structuredContent.found",
            }
            if self.fences:
                entry["lookup"]["final"] = "structuredContent.fenced"
        fields = dict(read_policy(entry))
        effects = {fields.get("effect"), *(rule.effect for rule in fields.get("effect_when", ()))}
        if self.lookup is not None or "keyed" in effects:
            fields.setdefault("key_argument", KEY_ARGUMENT)
        check_policy(Policy(**fields))
        for argument in fields.get("identity", ()):
            if argument not in self.input_schema["properties"]:
                raise UsageError(f"identity: '{self.name}' has no parameter '{argument}'.")
        return fields


def _checked_name(function: Callable[..., Any], name: str | None) -> str:
    if not callable(function):
        raise UsageError("tool() takes a function. To name it, write @tool(name=...).")
    name = name or getattr(function, "__name__", "")
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"'{name}' cannot name a tool. Pass name= with 1 to 64 letters, digits, '_' or '-'."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"'{name}' is a generator. Return a value, and use context.progress().")
    return name


def _checked_failures(failures: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(failures) if isinstance(failures, tuple | list) else (failures,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise UsageError("failures takes exception classes, such as (ValueError,).")
    return kinds


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a sync or async function. Its hints and docstring give the schema."""
    if function is None:
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)


def as_tool(function: Callable[..., Any]) -> FunctionTool[..., Any]:
    """The tool itself, or a plain function as a tool with the default options."""
    return function if isinstance(function, FunctionTool) else FunctionTool(function)
