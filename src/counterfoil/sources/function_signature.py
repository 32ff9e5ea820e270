"""Turns a function's type hints and docstring into a JSON Schema and a check of arguments."""

import inspect
from collections.abc import Callable
from typing import Any, get_args

import docstring_parser
import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from counterfoil.sources.function_context import NotRun, ToolContext, UsageError

# Parameters may be called `schema`, `copy` or `_id`, which a pydantic field may not.
_FIELD_PREFIX = "parameter_"

# A model that sent a long list of bad items learns enough from the first few.
_PROBLEMS_SHOWN = 5


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """The arguments that one function takes."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name = name
        self._parameters = _read_parameters(function, name)
        docstring = docstring_parser.parse(inspect.getdoc(_documented(function)) or "")
        self.description = (docstring.description or "").strip()
        try:
            self._model = _model_of(self._parameters)
            self.schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except pydantic.PydanticUserError as error:
            raise UsageError(
                f"A parameter of the tool '{name}' has a type that JSON cannot carry. Use plain "
                "types, dataclasses or pydantic models, and close over other objects."
            ) from error
        del self.schema["title"]
        for documented in docstring.params:
            described = self.schema["properties"].get(documented.arg_name)
            if described is not None and documented.description:
                described.setdefault("description", documented.description)

    def bind(self, arguments: bytes, context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        """The values to call the function with. Raises `NotRun` if they do not fit."""
        try:
            checked = self._model.model_validate_json(arguments)
        except pydantic.ValidationError as error:
            raise NotRun(f"The arguments do not fit '{self._name}': {_problems(error)}") from None
        positional, named = [], {}
        for parameter in self._parameters:
            value = context if _wants_context(parameter) else _value_of(parameter, checked)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return positional, named


def _documented(function: Callable[..., Any]) -> Any:
    return getattr(function, "func", function)  # a partial has the docstring of its class


def _read_parameters(function: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    except (NameError, ValueError) as error:
        raise UsageError(
            f"The signature of the tool '{name}' cannot be read: {error}. Define the types that "
            "it names above it, at the top level of the module."
        ) from error
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise UsageError(f"The tool '{name}' takes {parameter}. Name each parameter instead.")
    if parameters and parameters[0].name == "self":
        raise UsageError(
            f"'{name}' is a method. Make the tool from an instance: tool(instance.{name})."
        )
    bound = getattr(function, "keywords", {})  # what a partial has fixed is not the model's to set
    return [parameter for parameter in parameters if parameter.name not in bound]


def _wants_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    return annotation is ToolContext or ToolContext in get_args(annotation)


def _model_of(parameters: list[inspect.Parameter]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {
        _FIELD_PREFIX + parameter.name: (
            Any if parameter.annotation is parameter.empty else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in parameters
        if not _wants_context(parameter)
    }
    config = pydantic.ConfigDict(
        extra="forbid", alias_generator=lambda field: field.removeprefix(_FIELD_PREFIX)
    )
    return pydantic.create_model("Arguments", __config__=config, **fields)


def _value_of(parameter: inspect.Parameter, checked: pydantic.BaseModel) -> Any:
    field = _FIELD_PREFIX + parameter.name
    plain_default = parameter.default is not parameter.empty and not isinstance(
        parameter.default, FieldInfo
    )
    if plain_default and field not in checked.model_fields_set:
        return parameter.default  # the function's own object, where pydantic holds a copy
    return getattr(checked, field)


def _problems(error: pydantic.ValidationError) -> str:
    """Where and what, never the value: the text goes into evidence."""
    problems = [
        f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
        for problem in error.errors(include_input=False)[:_PROBLEMS_SHOWN]
    ]
    return "; ".join(problems) + "."
