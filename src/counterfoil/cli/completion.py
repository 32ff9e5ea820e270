"""`counterfoil completion`: shell completion, as click generates it."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands in your shell.

    \b
    bash, in ~/.bashrc:    eval "$(counterfoil completion bash)"
    zsh, in ~/.zshrc:      eval "$(counterfoil completion zsh)"
    fish, in config.fish:  counterfoil completion fish | source
    """
    root = context.find_root().command
    click.echo(_SHELLS[shell](root, {}, "counterfoil", "_COUNTERFOIL_COMPLETE").source())
