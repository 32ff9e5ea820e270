"""What wrapping changes in one entry, and the exact way back.

The server's command moves behind ours, where the client goes on expanding its variables.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from counterfoil.clients import profile_named
from counterfoil.config.dialects import Dialect
from counterfoil.config.documents import Place
from counterfoil.config.entries import (
    command_words,
    forwarded_names,
    is_remote,
    read_env_file,
    refuse_unsupported,
    variables_of,
)
from counterfoil.config.errors import ConfigError
from counterfoil.config.variables import Variables
from counterfoil.config.wrap.editors import Edit, Editor
from counterfoil.config.wrap.own_variables import missing_variables, pass_on, take_back
from counterfoil.config.wrap.remote_entries import unwrap_remote, wrap_remote
from counterfoil.config.wrapping import (
    Wrapping,
    serve_position,
)


def own_launcher() -> list[str]:
    """How a client starts this installation. Desktop clients have no PATH to find it on.

    A PYTHONHOME, a PYTHONPATH and the working directory are meant for the server, not for us.
    """
    return [sys.executable, "-E", "-P", "-m", "counterfoil"]


def wrap_entry(
    entry: Place, wrapping: Wrapping, launcher: Sequence[str], variables: Variables
) -> Edit:
    """Raises `ConfigError` for an entry that would not work as before."""
    refuse_unsupported(entry)
    if is_remote(entry):
        return wrap_remote(entry, wrapping, launcher, variables.dialect)
    program, *_ = command_words(entry)
    profile, configured = profile_named(variables.dialect), _configured_names(entry, variables)
    own = missing_variables(profile, configured, is_remote=False)
    was = "args" if entry["args"].value == [] else None  # some clients require the key
    arguments = replace(wrapping, env=configured, own_env=own, was=was).arguments()
    words = [*launcher, *arguments, program.text()]

    def edit(editor: Editor) -> None:
        _replace_start(editor, entry, 1, words)
        pass_on(editor, profile, own, entry["env_vars"].given)

    return edit


def update_entry(
    entry: Place, wrapping: Wrapping, launcher: Sequence[str] | None, variables: Variables
) -> tuple[Edit, str] | None:
    """Bring a wrapped entry up to date, if it is not. Also gives the reason."""
    profile, configured = profile_named(variables.dialect), _configured_names(entry, variables)
    known = (*wrapping.env, *wrapping.own_env)
    new = [] if wrapping.remote else [name for name in configured if name not in known]
    own = missing_variables(profile, (*configured, *known), is_remote=bool(wrapping.remote))
    words = [str(place.value) for place in command_words(entry)]
    written = words[: serve_position(words)]
    # Our script dies under another Python's settings. Earlier versions wrote its path.
    is_script = written == [str(Path(sys.executable).with_name("counterfoil"))]
    meets_settings = len(written) == 1 and {"PYTHONHOME", "PYTHONPATH"} & {*configured}
    is_gone = Path(words[0]).is_absolute() and not Path(words[0]).exists()
    if launcher is None:
        launcher = own_launcher() if is_script or meets_settings or is_gone else written
    launcher = list(launcher)
    if not new and not own and launcher == written:
        return None
    options = [["--env", ",".join(new)] if new else [], ["--own-env", ",".join(own)] if own else []]

    def edit(editor: Editor) -> None:
        _replace_start(editor, entry, len(written) + 1, [*launcher, "serve", *chain(*options)])
        pass_on(editor, profile, own, entry["env_vars"].given)

    if is_gone:
        return edit, "the counterfoil that it starts is gone"
    return edit, "it has new variables" if new else "it starts counterfoil in an older way"


def unwrap_entry(entry: Place, wrapping: Wrapping, start: int, dialect: Dialect) -> Edit:
    """`start` is where the server's own command is among the entry's words."""
    if wrapping.remote:
        return unwrap_remote(entry, wrapping, dialect)
    words = command_words(entry)

    def edit(editor: Editor) -> None:
        _replace_start(editor, entry, start + 1, [words[start].value])
        if entry["args"].given and start + 1 == len(words) and wrapping.was != "args":
            editor.remove(["args"])
        take_back(editor, entry, wrapping.own_env)

    return edit


def _replace_start(editor: Editor, entry: Place, count: int, words: Sequence[str]) -> None:
    """Put `words` in place of the first of the command line. The rest keep their comments."""
    key = "command"
    if not isinstance(entry[key].value, list):
        editor.put([key], words[0])
        key, count, words = "args", count - 1, words[1:]
    if not entry[key].given or 0 < count == len(entry[key].value):
        editor.put([key], list(words), after="command")
        return
    if count:
        editor.drop_first(key, count)
    if words:
        editor.prepend(key, words)


def _configured_names(entry: Place, variables: Variables) -> tuple[str, ...]:
    names: list[str] = []
    with suppress(ConfigError):  # the file may not exist yet, and the client reads it, not we
        names += read_env_file(entry, variables)
    names += [*forwarded_names(entry), *(name for name, _ in variables_of(entry).members())]
    return tuple(dict.fromkeys(names))
