"""What `wrap` says of one file."""

import shlex
from pathlib import Path

import click

from counterfoil.cli.inert import inert
from counterfoil.config.wrap.plans import EntryChange, WrapPlan

_COLOURS = {"wrapped": "green", "unwrapped": "green", "skipped": "yellow"}


def report_of(plan: WrapPlan, backup: Path | None) -> dict[str, object]:
    return {
        "file": str(plan.path),
        "policy": str(plan.policy_path),
        "backup": backup and str(backup),
        "entries": plan.changes,
    }


def print_changes(plan: WrapPlan) -> None:
    for change in plan.changes:
        _print_change(change, plan)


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


def print_summary(plan: WrapPlan, backup: Path | None, *, undo: bool) -> None:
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
