"""Fills in the variables of a config, as the client that it was written for would."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from counterfoil.config.dialects import Dialect, project_of
from counterfoil.config.documents import Document, Place
from counterfoil.config.env_files import parse_env_file
from counterfoil.config.errors import MissingInputError
from counterfoil.config.text import read_text

_VARIABLE = re.compile(r"\$\{(?P<braced>[^{}]*+)\}|\$(?P<bare>[A-Za-z_][A-Za-z0-9_]*)")
_OPENCODE_VARIABLE = re.compile(r"\{(env|file):([^{}]++)\}")
_CONTINUE_SECRET = re.compile(r"\$\{\{\s*secrets\.([\w.-]++)\s*\}\}")
_NAME_AND_DEFAULT = re.compile(r"([A-Za-z_][A-Za-z0-9_()]*)(?::-(.*))?", re.DOTALL)
_EDITOR_ONLY = ("command", "config", "workspaceFolder")

_WITHOUT_VARIABLES = (Dialect.CLAUDE_DESKTOP, Dialect.CODEX, Dialect.RESOLVED)
_WITH_BARE_NAMES = (Dialect.COPILOT, Dialect.GEMINI)
_WITH_ENV_PREFIX = (Dialect.CURSOR, Dialect.VS_CODE, Dialect.WINDSURF)


def variable_name(prefix: str, name: str) -> str:
    """The environment variable that carries a named value."""
    return prefix + re.sub(r"[^A-Z0-9]", "_", name.upper())


class Variables:
    """What the variables of one document stand for. A value is never expanded a second time."""

    def __init__(
        self, document: Document, dialect: Dialect, directory: Path, files_read: list[Path]
    ) -> None:
        self.dialect = dialect
        self.directory = directory
        self.project = project_of(document.path)
        self._document = document
        self._files_read = files_read
        self.base = self.project or (document.path.parent if document.path else directory)
        in_an_editor = dialect in _WITH_ENV_PREFIX and self.project is None
        workspace = directory if in_an_editor else self.base
        self._built_in = {
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
            "cwd": str(directory),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def text(self, place: Place, own_names: Collection[str] = ()) -> str:
        """The text at a place, expanded. A server may expand its `own_names` for itself."""
        text = _scalar_text(place)
        if self.dialect is Dialect.OPENCODE:
            text = _OPENCODE_VARIABLE.sub(lambda found: self._for_opencode(found, place), text)
        elif self.dialect is Dialect.CONTINUE:
            text = _CONTINUE_SECRET.sub(lambda found: self._secret(found[1], place), text)
        elif self.dialect not in _WITHOUT_VARIABLES:
            text = _VARIABLE.sub(lambda found: self._expand(found, place, own_names), text)
        if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
            raise place.error("holds a NUL or half of a surrogate pair; remove it")
        return text

    def expanded(self, place: Place) -> Place:
        """An object with the variables in its texts filled in."""
        fields = {
            name: self.text(member) if isinstance(member.value, str) else member.value
            for name, member in place.members()
        }
        return Place(place.document, place.keys, fields)

    def path(self, place: Place) -> Path:
        """The path at a place. A relative one starts at the project, or else beside the file."""
        return self._locate(self.text(place))

    def file_text(self, path: Path, place: Place) -> str:
        self._files_read.append(path)
        with place.blamed():
            return read_text(path).text

    def _locate(self, text: str) -> Path:
        return self.base / os.path.expanduser(text)  # noqa: PTH111 - it never raises

    def _expand(self, found: re.Match[str], place: Place, own_names: Collection[str]) -> str:
        if bare := found["bare"]:
            if self.dialect not in _WITH_BARE_NAMES:
                return found[0]
            # Outside a header or a variable, `$word` is as likely to be part of a script.
            if bare not in os.environ and (bare in own_names or not _is_whole(found, place)):
                return found[0]
            return _from_environment(bare, None, place)
        inside = found["braced"]
        if inside in self._built_in:
            return self._built_in[inside]
        if plain := _NAME_AND_DEFAULT.fullmatch(inside):
            name, default = plain.groups()
            left_to_server = name in own_names or self.dialect in _WITH_ENV_PREFIX
            if left_to_server and name not in os.environ and default is None:
                return found[0]
            return _from_environment(name, default, place)
        return self._expand_prefixed(found, place)

    def _expand_prefixed(self, found: re.Match[str], place: Place) -> str:
        kind, _, rest = found["braced"].partition(":")
        if kind == "env" and rest:
            name, has_default, default = rest.partition(":-")
            return _from_environment(name, default if has_default else None, place)
        if kind == "input" and rest:
            return self._input(rest, place)
        if kind == "file" and rest:
            return self.file_text(self._locate(rest), place).strip()
        if kind in _EDITOR_ONLY:
            raise place.error(
                f"only the editor knows ${{{kind}:...}}. Write its value, or run `counterfoil wrap`"
                " on this file so that the editor fills it in"
            )
        return found[0]

    def _for_opencode(self, found: re.Match[str], place: Place) -> str:
        kind, name = found.groups()
        if kind == "env":
            return os.environ.get(name, "")
        return self.file_text(self._locate(name), place).strip()

    def _secret(self, name: str, place: Place) -> str:
        """From the `.env` files in which Continue looks, and then the environment."""
        project = self.project or self.directory
        for path in (project / ".env", project / ".continue/.env", Path.home() / ".continue/.env"):
            secrets = parse_env_file(self.file_text(path, place), path) if path.is_file() else {}
            if name in secrets:
                return secrets[name]
        if name not in os.environ:
            raise place.error(f"the secret {name} is not set. Add it to ~/.continue/.env")
        return os.environ[name]

    def _input(self, name: str, place: Place) -> str:
        variable = variable_name("COUNTERFOIL_INPUT_", name)
        if variable in os.environ:
            return os.environ[variable]
        root = self._document.root
        for declared in (*root["inputs"].elements(), *root["mcp"]["inputs"].elements()):
            if declared["id"].value == name and declared["default"].value:
                return _scalar_text(declared["default"])
        raise MissingInputError(
            f"{place.describe()}: the editor keeps what was typed for ${{input:{name}}}. Set"
            f" {variable}, or run `counterfoil wrap` on this file so that the editor fills it in",
            variable,
        )


def _is_whole(found: re.Match[str], place: Place) -> bool:
    text = found.string
    return found[0] == text or ("headers" in place.keys[-2:] and text.endswith(" " + found[0]))


def _from_environment(name: str, default: str | None, place: Place) -> str:
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise place.error(
            f"the environment variable {name} is not set. Set it, or write ${{{name}:-default}}"
        )
    return os.environ[name]


def _scalar_text(place: Place) -> str:
    value = place.value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        node = place.node  # 3.10 is a version, and must not become 3.1
        return place.document.text[node.start : node.end] if node else str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str):
        return value
    hint = ", not an object" if isinstance(value, Mapping) else ""
    raise place.error(f"expected a text in quotes{hint}")
