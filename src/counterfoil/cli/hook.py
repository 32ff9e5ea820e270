"""`counterfoil hook`, for help and completion. `main` runs the hook itself without click."""

import sys

import click


@click.command()
@click.option("--client", metavar="NAME", help="Whose hook this is.  [default: by the input]")
@click.option("--ledger", metavar="PATH|URL", help="[default: the usual one]")
def hook(**options: str | None) -> None:
    """Guard a client's own shell. A client runs this around its tool calls, with JSON on stdin.

    `counterfoil wrap --hooks` sets that up.
    """
    from counterfoil.hooks.entry import run

    run([f"--{name}={value}" for name, value in options.items() if value], sys.stdin.buffer.read())
