"""`counterfoil ops`: sees and settles recorded operations, beside any running gateways."""

import click

from counterfoil.cli.ops import deciding, reading


@click.group(commands=[*reading.COMMANDS, *deciding.COMMANDS])
def ops() -> None:
    """See and settle recorded operations. An ID may be cut short while it stays unique."""
