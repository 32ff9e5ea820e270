"""`counterfoil wrap`: puts counterfoil in front of each server in a client's config."""

import os
import shlex
from collections.abc import Collection
from functools import partial
from pathlib import Path

import click

from counterfoil import rawjson
from counterfoil.cli.options import json_option
from counterfoil.cli.wrap_all import confirm, plan_everywhere, print_plans, report_everywhere
from counterfoil.cli.wrap_hooks import HookPlans, plan_hooks
from counterfoil.cli.wrap_report import print_changes, print_summary, report_of
from counterfoil.config.errors import ConfigError
from counterfoil.config.found import server_names
from counterfoil.config.wrap.hooks import HookPlan, clients_with_hooks
from counterfoil.config.wrap.plans import WrapPlan
from counterfoil.config.wrapping import serve_position
from counterfoil.ledger.opening import file_of, is_postgres
from counterfoil.sources.mcp.redaction import scrub


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False), required=False)
@click.option(
    "--all", "everywhere", is_flag=True, help="Find every client's config, show, and ask."
)
@click.option("--hooks", is_flag=True, help="Guard the client's own shell too. Alone: only that.")
@click.option("--yes", "-y", is_flag=True, help="With --all, do not ask.")
@click.option("--server", "servers", metavar="NAME", multiple=True, help="Only this entry.")
@click.option("--undo", is_flag=True, help="Take it out again, hooks too. Later edits are kept.")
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
    file: Path | None,
    everywhere: bool,
    hooks: bool,
    yes: bool,
    servers: tuple[str, ...],
    undo: bool,
    dry_run: bool,
    ledger: str | None,
    command: str | None,
    as_json: bool,
) -> None:
    """Put counterfoil in front of each server in a client's config.

    Server names, tool names, allow-lists, variables and comments stay as they are. A backup and a
    policy file are written beside FILE. --all looks in your home and in the working directory.
    """
    undoes_hooks = undo and not servers
    if everywhere == (file is not None) and (everywhere or not (hooks or undoes_hooks)):
        raise click.UsageError("Give your client's config as FILE, or --all to find them all.")
    if everywhere and as_json and not (yes or dry_run):
        raise click.UsageError("--all --json cannot ask. Add --yes or --dry-run.")
    ledger, launcher = (None, None) if undo else (_storable(ledger), _launcher(command))

    def plan_for(path: Path, only: Collection[str]) -> WrapPlan:
        plan = WrapPlan(path, only)
        if undo:
            plan.unwrap()
        else:
            plan.wrap(ledger=ledger, launcher=launcher)
        return plan

    edit = HookPlan.remove if undo else partial(HookPlan.install, ledger=ledger, launcher=launcher)
    if everywhere and hooks and not clients_with_hooks():
        click.echo("None of your clients has hooks, so no shell is guarded.", err=True)
        hooks = False
    hook_plans = plan_hooks(file, edit, asked=hooks, implied=undoes_hooks)
    if everywhere:
        found = plan_everywhere(plan_for, servers)
        if not as_json:
            print_plans(found, undo=undo)
            hook_plans.print()
        if (hook_plans.writes or any(each.writes for each in found)) and not dry_run:
            if not yes:
                confirm()
            for each in found:
                each.carry_out()
            hook_plans.carry_out()
        report_everywhere(found, hook_plans, dry_run=dry_run, undo=undo, as_json=as_json)
    else:
        has_servers = file is not None and (not (hooks or hook_plans.writes) or server_names(file))
        plan = plan_for(file, servers) if file and has_servers else None
        _carry_out(plan, hook_plans, dry_run=dry_run, undo=undo, as_json=as_json)
        if undo and not (file or hooks or as_json):
            click.echo("That is only the hooks. To unwrap servers, give a FILE or --all.")
    hook_plans.raise_errors()


def _carry_out(
    plan: WrapPlan | None, hooks: HookPlans, *, dry_run: bool, undo: bool, as_json: bool
) -> None:
    backup = plan.carry_out() if plan and plan.writes and not dry_run else None
    if not dry_run:
        hooks.carry_out()
    if as_json:
        report = report_of(plan, backup) if plan else {}
        click.echo(rawjson.dumps(report | ({"hooks": hooks.changes} if hooks.changes else {})))
        return
    if plan:
        print_changes(plan)
    hooks.print()
    if plan and (plan.writes or not hooks.writes):
        print_summary(plan, backup, undo=undo)
    else:
        click.echo("\n" + hooks.summary(dry_run=dry_run))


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
