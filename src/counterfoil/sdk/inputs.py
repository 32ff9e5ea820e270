"""The ways in which a program may give a config."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from counterfoil.sources.function_context import UsageError

OneConfig: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
ConfigInput: TypeAlias = OneConfig | Sequence[OneConfig] | None


def config_inputs(config: ConfigInput) -> list[OneConfig]:
    one = (str, os.PathLike, Mapping)
    given: list[Any] = list(config) if isinstance(config, list | tuple) else [config]
    if not all(each is None or isinstance(each, one) for each in given):
        raise UsageError("config takes a path, a mapping, or a list of those.")
    return [each for each in given if each is not None and each != {}]
