"""`counterfoil doctor`: whether each client's servers are wrapped and work, and what to mend."""

import sys
from pathlib import Path

import click
from rich.text import Text

from counterfoil import rawjson
from counterfoil.cli.diagnosis import Diagnosis, Problem, ServerDiagnosis, diagnose
from counterfoil.cli.exits import Exit
from counterfoil.cli.loop import run_loop
from counterfoil.cli.options import json_option, ledger_option, log_options, starting_options
from counterfoil.cli.terminal import headings, plain, show, show_table


@click.command()
@starting_options
@ledger_option
@json_option
@log_options("error")
def doctor(no_start: bool, timeout: float, ledger: str | None, as_json: bool) -> None:
    """Say whether each client's servers are wrapped and work, and how to mend them.

    It looks in your home and in the working directory. It starts servers to list their tools,
    calls none, and changes nothing. A project's servers are started only once you have wrapped
    them.
    """
    diagnosis = run_loop(diagnose(Path.cwd(), ledger, None if no_start else timeout))
    if as_json:
        click.echo(rawjson.dumps(diagnosis))
    else:
        _show(diagnosis)
    if not diagnosis.ok:
        sys.exit(Exit.FAILED)


def _show(diagnosis: Diagnosis) -> None:
    show(plain("This shell's ledger: ", "dim"), plain(diagnosis.ledger))
    for client in diagnosis.clients:
        show()
        show(plain(client.client, "bold"), "  ", plain(client.file, "dim"))
        if client.servers:
            titles = headings("SERVER", "WRAPPED", "STARTS", "SAME LEDGER", "RECIPE", "")
            show_table([titles, *map(_row, client.servers)], indent=2)
        for problem in client.problems:
            _show_problem("", problem)
        for server in client.servers:
            for problem in server.problems:
                _show_problem(f"{server.name}: ", problem)
    show()
    for hooks in diagnosis.hooks:
        state = "installed" if hooks.installed else "none; add them with counterfoil wrap --hooks"
        show(plain(f"{hooks.client}'s hooks: ", "bold"), plain(state))
        if hooks.note:
            show(plain(hooks.note, "dim"), indent=2)
        for problem in hooks.problems:
            _show_problem("", problem)
    if diagnosis.ok and not diagnosis.clients:
        show(
            "Found no client with servers. For a config elsewhere: counterfoil check --config FILE"
        )
    else:
        show("Nothing to mend." if diagnosis.ok else "There is something to mend.")


def _row(server: ServerDiagnosis) -> list[Text]:
    words = {True: ("yes", "green"), False: ("no", "red"), None: ("-", "dim")}
    facts = (plain(*words[fact]) for fact in (server.wrapped, server.starts, server.same_ledger))
    return [
        plain(server.name),
        *facts,
        plain(server.recipe or "-"),
        plain(server.note or "", "dim"),
    ]


def _show_problem(subject: str, problem: Problem) -> None:
    first, *rest = problem.message.split("\n")
    show(plain(subject, "bold"), plain(first, "red"), indent=2)
    for line in rest:
        show(plain(line), indent=4)
    show(plain(f"To mend it: {problem.fix}"), indent=4)
