"""The recipes that ship with counterfoil, and which of them is for a given server."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from counterfoil.operations.policy_reader import suggest
from counterfoil.recipes.errors import RecipeError

if TYPE_CHECKING:
    from counterfoil.recipes.recipe import Recipe

TESTED_WITH = {
    "backend": "tested with the real backend",
    "stand-in": "tested with a stand-in backend",
    "no": "not tested with the server",
}

_SHIPPED = Path(__file__).with_name("shipped")


def names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def is_path(name: str) -> bool:
    return name.lower().endswith(".toml") or "/" in name or "\\" in name


def known(name: str) -> str:
    if name not in names():
        fix = suggest(name, names())
        raise RecipeError(f"there is no recipe '{name}' (a file's name ends in .toml); {fix}")
    return name


@cache
def shipped(name: str) -> "Recipe":
    from counterfoil.recipes.recipe import Recipe

    path = _SHIPPED / f"{known(name)}.toml"
    return Recipe(name, path.read_text("utf-8"), str(path))


@lru_cache(maxsize=64)
def from_file(path: str, text: str) -> "Recipe":
    """A user's own recipe, checked whole."""
    from counterfoil.recipes.recipe import Recipe

    return Recipe(Path(path).stem, text, path).check()


def matching(command: Sequence[str] = (), url: str = "", server_name: str = "") -> str | None:
    """The recipe for a server. What the user wrote counts before what the server calls itself."""
    line = "\n".join(command).replace("\\", "/")
    for name, match in signs().items():
        if any(_runs(line, package) for package in match.get("packages", ())):
            return name
        if any(
            _is_at(word, address) for address in match.get("urls", ()) for word in (url, *command)
        ):
            return name
    called = (name for name, match in signs().items() if server_name in match.get("names", ()))
    return next(called, None)


@cache
def signs() -> Mapping[str, Mapping[str, Sequence[str]]]:
    """The `match` keys of each recipe. They are in its first lines, so the rest is not parsed."""
    found = {}
    for name in names():
        with (_SHIPPED / f"{name}.toml").open(encoding="utf-8") as lines:
            head = takewhile(lambda line: not line.startswith("["), lines)
            found[name] = tomllib.loads("".join(head)).get("match", {})
    return found


def _runs(line: str, package: str) -> bool:
    """A package counts as a whole word, or inside `node_modules` or `bin`.

    A folder of its name that is given to another server does not.
    """
    if package not in line:
        return False
    package = re.escape(package)
    whole = rf"(^|/\.?bin/|/Scripts/){package}($|[@=:\[]|\.(exe|cmd)$)|/node_modules/{package}/"
    return re.search(whole, line, re.MULTILINE) is not None


def _is_at(url: str, address: str) -> bool:
    """A command's words count too, since a bridge such as `mcp-remote` is given the URL."""
    host, _, path = address.partition("/")
    try:
        parts = urlsplit(url if host in url.lower() else "")
    except ValueError:
        return False
    return parts.hostname == host and parts.path.lstrip("/").startswith(path)
