"""The server under which the commands of every client's shell are recorded."""

from pathlib import Path

from counterfoil.engine import Engine, Server
from counterfoil.operations.lookups import RECIPE_SETTLE_AFTER_S
from counterfoil.operations.policy import Lookup, PolicyFields, RecipeFile, ServerPolicy
from counterfoil.sources.shell import source
from counterfoil.sources.shell.source import PUSH, PUSH_LOOKUP, ShellSource

SHELL_ORIGIN = "counterfoil hook"

_RECIPE = Path(source.__file__).with_name("client-shell.toml")
_TOOLS: dict[str, PolicyFields] = {
    "*": {
        "effect": "write",
        "identity": ("words", "directory", "input", "masked"),
    },
    PUSH: {
        # Not the directory: `git -C app push` and `cd app && git push` are one push.
        "identity": ("words", "masked", "remote", "pushes", "follows_new_work"),
        "key_argument": "operation",
        "lookup": Lookup(tool=PUSH_LOOKUP, found="structuredContent.found"),
        "settle_after": RECIPE_SETTLE_AFTER_S,
    },
}


def shell_server(engine: Engine) -> Server:
    async def arguments_of(operation_id: str) -> bytes | None:
        history = await engine.history(operation_id)
        return history.arguments if history else None

    recipe = RecipeFile(str(_RECIPE), _RECIPE.read_text("utf-8"))
    policy = ServerPolicy(tools=_TOOLS, recipe=recipe)
    return Server(ShellSource(arguments_of), policy, origin=SHELL_ORIGIN)
