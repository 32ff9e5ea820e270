"""`counterfoil ops`: sees and settles recorded operations, beside any running gateways."""

import click

from counterfoil.cli.ops import deciding, reading
from counterfoil.cli.ops.summary import summary
from counterfoil.cli.ops.watching import watch


@click.group(commands=[*reading.COMMANDS, summary, watch, *deciding.COMMANDS])
def ops() -> None:
    """See and settle recorded operations. An ID may be cut short while it stays unique."""
