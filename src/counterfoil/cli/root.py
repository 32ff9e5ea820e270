"""The `counterfoil` command, which finds the others by name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from counterfoil.cli.exits import reporting_errors
from counterfoil.version import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The summaries are here so that `--help` and completion import no command.
_COMMANDS = {
    "demo": "Watch calls being stopped, lost and repeated. Needs no set-up.",
    "wrap": "Put counterfoil in front of each server in a client's config.",
    "doctor": "Say whether each client's servers are wrapped and work, and how to mend them.",
    "check": "Show what a config says, how each tool is treated, and what is wrong.",
    "recipe": "List, show, draft and test the recipes that settle lost calls.",
    "serve": "Serve the tools of your MCP servers, recording every call.",
    "hook": "Guard a client's own shell. `wrap --hooks` has the client run it.",
    "ops": "See and settle recorded operations.",
    "console": "Open a local web page for what needs a person.",
    "connectors": "Connect and disconnect servers that need OAuth.",
    "audit": "Count the duplicates that any MCP gateway makes under faults.",
    "ledger": "Prune, back up, verify and move a ledger.",
    "completion": "Print the script that completes commands in your shell.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"counterfoil.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [name for name in _COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=_COMMANDS[name]) for name in names), *options]

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from counterfoil.operations.policy_reader import suggest

            ctx.fail(f"No such command {args[0]!r}; {suggest(args[0], _COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting_errors():
            return super().invoke(ctx)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def root() -> None:
    """Run agent tool calls at most once, and know whether they happened."""
