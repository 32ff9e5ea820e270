"""`counterfoil demo`: the fault scenarios with and without the gateway, side by side."""

import sys
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from counterfoil.cli import demo_git
from counterfoil.cli.exits import Exit
from counterfoil.testing.desk import TicketDesk
from counterfoil.testing.launch import COUNTERFOIL, DIRECT
from counterfoil.testing.scenarios import SCENARIOS, Scenario
from counterfoil.testing.story import conclusion, timeline
from counterfoil.testing.trial import KEYED, PLAIN, Rig, Setup, TrialReport

_ACTS = [
    *(
        (SCENARIOS[name], KEYED)
        for name in ("stop-before", "stop-after", "reply-lost", "retry", "crash", "lookup-down")
    ),
    (
        replace(SCENARIOS["reply-lost"], title="The reply is lost, and the tool has no lookup"),
        PLAIN,
    ),
]

_INTRODUCTION = """\
An agent wants one ticket from a real MCP server, the desk, and something goes
wrong. Each case runs through counterfoil, which gives the call a key and can
look it up, and then over a direct connection with an ordinary retry. Tickets
are counted in the desk's database. All files are temporary."""

_THIRD_PARTY = f"""\
Most servers have no keys. This one is {demo_git.SERVER}, unmodified, and there is
no policy: counterfoil settles the call with the server's own read tools."""

_COLUMN = 39
_COLOURS = {"agent": "cyan", "desk": "blue", "git": "blue", "fault": "yellow"}


@click.command()
def demo() -> None:
    """Watch tool calls being stopped, lost and repeated, with and without counterfoil.

    It needs no config, account or network, and touches none of your data.
    """
    click.echo(_INTRODUCTION)
    pairs = []
    with TemporaryDirectory(prefix="counterfoil-demo-") as directory, TicketDesk(directory) as desk:
        for number, (scenario, setup) in enumerate(_ACTS, 1):
            click.secho(f"\n{number}. {scenario.title}", bold=True)
            pairs.append([_play(Rig(desk, way), scenario, setup) for way in (COUNTERFOIL, DIRECT)])
            _show(*pairs[-1])
    through, direct = (
        sum(report.duplicates for report in side) for side in zip(*pairs, strict=True)
    )
    click.secho(f"\nDuplicate tickets: {through} through counterfoil, {direct} direct.", bold=True)
    is_known = _play_on_git(len(_ACTS) + 1)
    click.echo("\nNext, see how it would treat your tools: counterfoil check --config mcp.json")
    if through or not is_known or not all(pair[0].truthful for pair in pairs):
        sys.exit(Exit.FAILED)


def _play(rig: Rig, scenario: Scenario, setup: Setup) -> TrialReport:
    rig.desk.empty()
    return scenario.run(rig, setup)


def _play_on_git(number: int) -> bool:
    """False if counterfoil did not name the one commit that was made."""
    server = demo_git.find_server()
    if server is None:
        click.echo(f"\nWith git and `pip install {demo_git.SERVER}`, there is one more scene.")
        return True
    click.echo(f"\n{_THIRD_PARTY}")
    click.secho(f"\n{number}. The reply is lost, on a third-party server", bold=True)
    with TemporaryDirectory(prefix="counterfoil-demo-") as directory:
        through, direct = (
            demo_git.lose_a_commit_reply(server, Path(directory, name), way)
            for name, way in (("through", COUNTERFOIL), ("direct", DIRECT))
        )
    _show_steps(through.steps, direct.steps)
    told = through.last_answer
    is_known = len(through.commits) == 1 and through.commits[0] in told.text
    made = f"committed: {through.commits[0][:7]}, and not run again" if is_known else told.claim
    _show_outcome(made)
    return is_known


def _show(through: TrialReport, direct: TrialReport) -> None:
    _show_steps(timeline(through), timeline(direct))
    _row(_count(through), _count(direct))
    _show_outcome(conclusion(through))


def _show_steps(*sides: list[tuple[str, str]]) -> None:
    _row(*(click.style(head, dim=True) for head in ("Through counterfoil", "Direct, with a retry")))
    columns = (
        [click.style(f"{who:<7}", fg=_COLOURS[who]) + what for who, what in side] for side in sides
    )
    for left, right in zip_longest(*columns, fillvalue=""):
        _row(left, right)


def _show_outcome(outcome: str) -> None:
    click.echo(f"   {click.style('Outcome:', dim=True)} {outcome}")


def _count(report: TrialReport) -> str:
    count = len(report.tickets)
    text = f"= {count} ticket{'' if count == 1 else 's'}{', a duplicate' * bool(report.duplicates)}"
    return click.style(text, fg="red" if report.duplicates else "green", bold=True)


def _row(left: str, right: str) -> None:
    click.echo(f"   {left}{' ' * (_COLUMN - len(click.unstyle(left)))}{right}".rstrip())
