"""Runs a table of stories on one real server, through counterfoil as `wrap` sets it up.

The only policy that is added is a shorter `settle_after`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from benchmarks.servers.agent import Agent, WrappedAgent
from benchmarks.servers.trials import Fault, ServerTrial, finish, strike
from counterfoil.recipes import shelf
from tests.support.programs import require_servers

SETTLE_AFTER_S = 1.0

EXECUTED, NOT_EXECUTED, UNCONFIRMED, FAILED = "executed", "not_executed", "unconfirmed", "failed"
# What becomes of a tool's call after a lost reply, after a lost request, and beside an older twin.
ALWAYS_SETTLED = (EXECUTED, NOT_EXECUTED, NOT_EXECUTED)
UNLESS_IT_HELD_BEFORE = (EXECUTED, NOT_EXECUTED, UNCONFIRMED)
ONLY_FOUND = (EXECUTED, UNCONFIRMED, UNCONFIRMED)
NO_LOOKUP = (UNCONFIRMED, UNCONFIRMED, UNCONFIRMED)


@dataclass
class Story:
    """`before` and `meanwhile` are someone else's doing. They get the pair and the arguments."""

    tool: str
    fault: Fault
    outcome: str
    arguments: dict = field(default_factory=dict)
    before: Callable | None = None
    meanwhile: Callable | None = None
    case: Callable | None = None
    """The pair's method that prepares the call, if not the tool's own."""
    tells: str = ""
    """Words that the agent must hear."""


def reply_lost(tool, outcome, arguments=None, **more):
    return Story(tool, Fault.REPLY_LOST, outcome, arguments or {}, **more)


def request_lost(tool, outcome, arguments=None, **more):
    return Story(tool, Fault.REQUEST_LOST, outcome, arguments or {}, **more)


def answered(tool, outcome, arguments=None, **more):
    return Story(tool, Fault.NONE, outcome, arguments or {}, **more)


def under(tool, outcomes):
    """A story for each fault that `outcomes` names."""
    return {f"{tool}, {fault.value}": Story(tool, fault, end) for fault, end in outcomes.items()}


def each_tool(outcomes):
    faults = (Fault.REPLY_LOST, Fault.REQUEST_LOST, Fault.TWIN)
    stories = {}
    for tool, ends in outcomes.items():
        stories |= under(tool, dict(zip(faults, ends, strict=True)))
    return stories


def suite(pair_class, stories):
    """The tests of one pair. All its stories run in one gateway, which is what keeps them quick."""

    @pytest.mark.timeout(900)
    class Suite:
        @pytest.fixture(scope="class")
        @staticmethod
        def played():
            require_servers(pair_class.programs)
            with pair_class() as pair, Agent(pair) as person:
                trials = {name: _trial(pair, story) for name, story in stories.items()}
                with WrappedAgent(pair, SETTLE_AFTER_S) as agent:
                    strike(agent, person, [*trials.values()])
                    finish(agent, [*trials.values()], SETTLE_AFTER_S)
                yield trials, person.schemas()

        @pytest.mark.parametrize("name", stories)
        def test_story(self, played, name):
            story, trial = stories[name], played[0][name]
            heard = "\n".join(told.text for told in trial.answers)
            assert trial.outcome == story.outcome, str(trial)
            assert not trial.false
            assert trial.duplicates == 0
            assert story.tells in heard
            if story.outcome == NOT_EXECUTED:
                assert trial.ran_again, heard

        def test_the_benchmark_counts_each_call_that_was_looked_for(self, played):
            trials = [trial for trial in played[0].values() if trial.operation.way]
            assert all(trial.has_lookup for trial in trials)
            assert trials or pair_class.title == "PostgreSQL"

        def test_the_recipe_fits_every_tool_and_the_benchmark_has_every_write(self, played):
            schemas, recipe = played[1], shelf.shipped(pair_class.recipe).check()
            assert recipe.misfits(schemas) == {}
            writes = set(schemas) - recipe.harmless
            assert writes == {*pair_class.tools, *pair_class.not_run}
            assert {story.tool for story in stories.values()} == set(pair_class.tools)
            for tool in writes:
                assert recipe.rules(tool), tool
                assert all(rule.lookup or rule.why for rule in recipe.rules(tool)), tool

    return Suite


def _trial(pair, story):
    case = story.case(pair) if story.case else pair.case(story.tool)
    case.arguments |= story.arguments
    if story.before:
        story.before(pair, case.arguments)
    meanwhile = story.meanwhile and (lambda: story.meanwhile(pair, case.arguments))
    return ServerTrial(pair, story.tool, case, story.fault, meanwhile)
