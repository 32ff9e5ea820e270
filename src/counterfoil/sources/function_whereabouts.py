"""Tells one program's function from another program's function of the same name."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from counterfoil.operations.destinations import FUNCTION_FILE, Whereabouts
from counterfoil.operations.identity import digest


def whereabouts_of(function: Callable[..., Any], program: str, *, is_named: bool) -> Whereabouts:
    """A function is known by its file, so that editing or importing it changes nothing.

    `is_named` says that its program or its server has a name, which then stands in for the file.
    """
    plain = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(plain, "__module__", ""))
    # A plug-in that is loaded by its path, or with `runpy`, is not among the modules.
    file = getattr(module, "__file__", None) or getattr(plain, "__globals__", {}).get("__file__")
    path = Path(file).resolve() if file else None
    project = str(path or f"an interactive session in {Path.cwd()}")
    if is_named:
        return Whereabouts({}, project, program=program)
    likeness = ""
    with suppress(OSError):
        likeness = digest(os.fsencode(path.name) + path.read_bytes()) if path else ""
    return Whereabouts({FUNCTION_FILE: project}, project, likeness)
