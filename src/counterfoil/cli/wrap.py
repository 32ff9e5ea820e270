"""`counterfoil wrap`: puts counterfoil in front of each server in a client's config."""

import os
import shlex
from pathlib import Path

import click

from counterfoil import rawjson
from counterfoil.cli.inert import inert
from counterfoil.cli.options import json_option
from counterfoil.config.errors import ConfigError
from counterfoil.config.wrap.plans import EntryChange, WrapPlan
from counterfoil.config.wrapping import serve_position
from counterfoil.ledger.opening import file_of, is_postgres
from counterfoil.sources.mcp.redaction import scrub

_COLOURS = {"wrapped": "green", "unwrapped": "green", "skipped": "yellow"}


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--server", "servers", metavar="NAME", multiple=True, help="Only this entry.")
@click.option("--undo", is_flag=True, help="Take counterfoil out again. Later edits are kept.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and write nothing.")
@click.option(
    "--ledger",
    metavar="PATH|URL",
    envvar="COUNTERFOIL_LEDGER",
    help="The ledger for the entries to use.  [default: $COUNTERFOIL_LEDGER, else the usual one]",
)
@click.option(
    "--command",
    metavar="TEXT",
    help='How the client starts counterfoil, as in "uvx counterfoil".  [default: this one]',
)
@json_option
def wrap(
    file: Path,
    servers: tuple[str, ...],
    undo: bool,
    dry_run: bool,
    ledger: str | None,
    command: str | None,
    as_json: bool,
) -> None:
    """Put counterfoil in front of each server in a client's config.

    Server names, tool names, allow-lists, variables and comments stay as they are. A backup and a
    policy file are written beside FILE.
    """
    plan = WrapPlan(file, servers)
    if undo:
        plan.unwrap()
    else:
        plan.wrap(ledger=_storable(ledger), launcher=_launcher(command))
    backup = plan.carry_out() if plan.writes and not dry_run else None
    if as_json:
        report = {
            "file": str(plan.path),
            "policy": str(plan.policy_path),
            "backup": backup and str(backup),
            "entries": plan.changes,
        }
        click.echo(rawjson.dumps(report))
        return
    for change in plan.changes:
        _print_change(change, plan)
    _print_summary(plan, backup, undo=undo)


def _storable(ledger: str | None) -> str | None:
    if not ledger:
        return None
    if not is_postgres(ledger):
        return str(file_of(ledger).absolute())
    if scrub(ledger) != ledger:
        raise ConfigError(
            "The ledger's password would be on a command line. Leave it out of the URL, and put it"
            " in ~/.pgpass."
        )
    return ledger


def _launcher(command: str | None) -> list[str] | None:
    if command is None:
        return None
    try:
        words = [word.strip('"') for word in shlex.split(command, posix=os.name != "nt")]
    except ValueError:
        words = []
    if not words or serve_position([*words, "serve"]) != len(words):
        raise click.BadParameter("it must end in counterfoil", param_hint="--command")
    return words


def _print_change(change: EntryChange, plan: WrapPlan) -> None:
    action = click.style(f"{change.action:<10}", fg=_COLOURS.get(change.action))
    remark = change.reason or (change.preset and f"with the {change.preset} preset")
    click.echo(f"{action} {inert(change.server)}" + (f"  ({inert(remark)})" if remark else ""))
    if change.may_need_sign_in:
        connect = [
            "counterfoil",
            "connectors",
            "connect",
            change.server,
            "--config",
            str(plan.path),
        ]
        click.echo(f"{'':<10} If it needs a sign-in, run: {inert(shlex.join(connect))}")


def _print_summary(plan: WrapPlan, backup: Path | None, *, undo: bool) -> None:
    if not plan.writes:
        lines = ["Nothing to change."]
    elif backup is None:
        lines = ["This was a dry run. Nothing was written."]
    else:
        lines = [f"Backup: {backup} (as secret as the config: do not commit it)"]
        if not undo:
            lines.append(f"Policy: {plan.policy_path}")
            lines.append(f"Undo:   counterfoil wrap --undo {shlex.quote(str(plan.path))}")
        lines.append("Restart the client to use the change.")
    click.echo("\n" + "\n".join(map(inert, lines)))
