"""`counterfoil audit`: the fault matrix against any MCP gateway or proxy."""

import sys
from collections.abc import Iterable
from tempfile import TemporaryDirectory
from typing import Literal

import click
import msgspec

from counterfoil.cli.exits import Exit
from counterfoil.cli.inert import inert
from counterfoil.cli.options import json_option
from counterfoil.testing.audit import Row, run_audit
from counterfoil.testing.client import LEGACY, MODERN
from counterfoil.testing.desk import TicketDesk
from counterfoil.testing.launch import uses
from counterfoil.testing.scenarios import SCENARIOS
from counterfoil.testing.trial import SETUPS, Rig

_WORDS = {"executed": "created", "not_executed": "not created"}
_COLUMNS = "  {:<13}{:>7}  {:<34}{:<11}{}"


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--scenario",
    "scenarios",
    type=click.Choice([*SCENARIOS]),
    multiple=True,
    metavar="NAME",
    help=f"Run only these, of: {', '.join(SCENARIOS)}.",
)
@click.option(
    "--setup",
    "setups",
    type=click.Choice([*SETUPS]),
    multiple=True,
    help="Run only these kinds of tool and caller.",
)
@click.option(
    "--upstream",
    type=click.Choice(["http", "stdio"]),
    help="How the gateway reaches the desk.  [default: stdio with {server}, else http]",
)
@click.option(
    "--protocol",
    type=click.Choice([LEGACY, MODERN]),
    default=LEGACY,
    show_default=True,
    help="The revision of MCP that the caller speaks.",
)
@click.option(
    "--patience",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for an answer or a cancellation that may never come.",
)
@json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def audit(
    scenarios: tuple[str, ...],
    setups: tuple[str, ...],
    upstream: Literal["http", "stdio"] | None,
    protocol: str,
    patience: float,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Count what an MCP gateway or proxy does when calls are stopped, lost and repeated.

    COMMAND is started in front of a ticket desk once for each scenario. It exits 1 if any left a
    duplicate or told the caller something untrue.

    \b
    In COMMAND:
      {config}  a JSON file with the desk under "mcpServers"
      {url}     the desk's streamable HTTP address
      {server}  the command that runs the desk on stdio
      {dir}     an empty directory for state, kept across a crash
      {port}    a port to serve /mcp on, if COMMAND does not speak stdio

    \b
    Examples:
      counterfoil audit -- counterfoil serve --config {config}
      counterfoil audit -- fastmcp run {url}
    """
    upstream = _choose_upstream(command, upstream)
    with (
        TemporaryDirectory(prefix="counterfoil-audit-") as directory,
        TicketDesk(directory) as desk,
    ):
        results = run_audit(
            Rig(desk, command, upstream, protocol, patience),
            [SETUPS[name] for name in setups or SETUPS],
            [SCENARIOS[name] for name in scenarios or SCENARIOS],
        )
        rows = [*results] if as_json else _print_rows(results)
    click.echo(msgspec.json.format(msgspec.json.encode(rows)) if as_json else _summary(rows))
    if any(row.verdict != "ok" for row in rows):
        sys.exit(Exit.FAILED)


def _choose_upstream(
    command: tuple[str, ...], chosen: Literal["http", "stdio"] | None
) -> Literal["http", "stdio"]:
    by_url, by_command = uses(command, "{url}"), uses(command, "{server}")
    if not (by_url or by_command or uses(command, "{config}")):
        raise click.UsageError(
            "COMMAND must be told where the ticket desk is. Put {config}, {url} or {server} in it, "
            "as in: counterfoil audit -- counterfoil serve --config {config}"
        )
    upstream = chosen or ("stdio" if by_command else "http")
    if by_url if upstream == "stdio" else by_command:
        raise click.UsageError("{url} needs --upstream http, and {server} needs --upstream stdio.")
    return upstream


def _print_rows(results: Iterable[Row]) -> list[Row]:
    """Print each row as it is measured."""
    rows: list[Row] = []
    for row in results:
        if not rows or rows[-1].setup != row.setup:
            click.secho(f"\n{SETUPS[row.setup].summary} ({row.setup})", bold=True)
            heads = ("Scenario", "Tickets", "The caller was told", "True?", "Verdict")
            click.secho(_COLUMNS.format(*heads), dim=True)
        rows.append(row)
        told = ", then ".join(_WORDS.get(said.claim, said.claim) for said in row.told)
        claimed = any(said.claim not in ("error", "nothing") for said in row.told)
        true = "no" if not row.truthful else "yes" if claimed else "no claim"
        verdict = click.style(row.verdict, fg="green" if row.verdict == "ok" else "red")
        cells = ("-", "-", "-") if row.error else (row.tickets, told, true)
        click.echo(_COLUMNS.format(row.scenario, *cells, verdict))
        if row.error:
            click.echo(f"    {inert(row.error, keep_lines=True)}")
    return rows


def _summary(rows: list[Row]) -> str:
    counts = {
        "Trials": len(rows),
        "Duplicate tickets": sum(row.duplicates for row in rows),
        "Untrue answers": sum(not said.true for row in rows for said in row.told),
        "Not run": sum(row.error is not None for row in rows),
    }
    return "\n" + " ".join(f"{what}: {count}." for what, count in counts.items())
