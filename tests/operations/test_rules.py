"""The pure rules, driven through every order of events that a state machine can find.

The machine plays the engine and the world. It keeps its own account of what was sent and what the
destination did, and holds the rules to that account.
"""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from counterfoil.operations import conditions, lookups, repeats
from counterfoil.operations.evidence import MEANINGS, Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Lookup, Policy
from counterfoil.operations.repeats import Step
from counterfoil.operations.transitions import apply

POLICIES = st.builds(
    Policy,
    effect=st.sampled_from(["write", "idempotent", "keyed"]),
    key_argument=st.just("key"),
    key_lifetime=st.sampled_from([60.0, 86400.0]),
    lookup=st.sampled_from(
        [None, Lookup(tool="find", found="f"), Lookup(tool="fence", found="f", final="z")]
    ),
    on_stop=st.sampled_from(["cancel", "detach"]),
)


class OneOperation(RuleBasedStateMachine):
    @initialize(policy=POLICIES)
    def request(self, policy):
        self.policy, self.now = policy, 0.0
        names = "id", "desk", "create", "local", "scope"
        self.operation = Operation(*names, policy.effect, 0.0, Outcome.PENDING, "fingerprint")
        self.operation.destination_key = "key"
        self.facts, self.outcomes = [], []
        self.travelling = []  # Attempts that were sent and have not reached the destination.
        self.unanswered = 0
        self.received = self.effects = 0
        self.fenced = self.stopped = self.interrupted = False
        self.add(Fact.REQUESTED)

    def add(self, fact, **fields):
        apply(self.operation, Evidence(fact, self.now, **fields))
        self.facts.append(fact)
        self.outcomes.append(self.operation.outcome)

    @rule(seconds=st.sampled_from([1, 100, 1000, 100_000]))
    def time_passes(self, seconds):
        self.now += seconds

    @rule()
    def send_if_the_rules_allow(self):
        operation, policy = self.operation, self.policy
        again = conditions.is_safe_to_resend(
            operation, policy.effect, policy.key_lifetime, self.now
        )
        if conditions.may_attempt(self) or again:
            sent_before = self.received + len(self.travelling)
            assert not self.stopped, "sent after Stop"
            assert sent_before < conditions.MAX_ATTEMPTS
            if sent_before:
                assert policy.effect != "write", "a write was sent twice"
                assert policy.effect != "keyed" or self.now < policy.key_lifetime
            self.add(Fact.DISPATCHED, request_id=len(self.facts))
            self.travelling.append(operation.attempts)

    @precondition(lambda self: self.travelling)
    @rule(commits=st.booleans())
    def an_attempt_reaches_the_tool(self, commits):
        self.travelling.pop(0)
        self.received += 1
        self.unanswered += 1
        self.effects += commits and not self.fenced

    @precondition(
        lambda self: self.operation.in_flight and self.operation.attempts in self.travelling
    )
    @rule(gives_up=st.booleans())
    def the_server_refuses_it_unrun(self, gives_up):
        self.travelling.remove(self.operation.attempts)
        self.add(Fact.UNSENT, request_id=0)
        if gives_up:
            self.add(Fact.UNSENT)

    @precondition(lambda self: self.unanswered)
    @rule(succeeds=st.booleans())
    def a_reply_arrives(self, succeeds):
        self.unanswered -= 1
        was = self.operation.outcome
        self.add(Fact.REPLIED if succeeds and self.effects else Fact.ERRORED)
        if self.operation.outcome is Outcome.FAILED and was is not Outcome.FAILED:
            assert not self.stopped
            assert not self.interrupted

    @precondition(lambda self: self.operation.waiting)
    @rule()
    def the_caller_stops(self):
        self.stopped = True
        self.add(Fact.STOPPED)
        if self.operation.in_flight and self.policy.on_stop == "cancel":
            self.add(Fact.CANCEL_SENT)

    @precondition(lambda self: self.operation.in_flight)
    @rule(fact=st.sampled_from([Fact.LOST, Fact.OWNER_DIED, Fact.WORKER_ENDED]))
    def the_attempt_is_lost(self, fact):
        self.interrupted = True
        self.add(fact)

    @rule(down=st.booleans())
    def look_up_if_the_rules_allow(self, down):
        if not lookups.may_look_up(self.operation, self.policy):
            return
        if down or self.effects:
            self.add(Fact.LOOKUP_FAILED if down else Fact.FOUND)
        elif self.policy.lookup.final:
            assert self.operation.outcome is not Outcome.PENDING, "fenced an attempt still wanted"
            self.fenced = True
            self.add(Fact.FENCED)
        else:
            self.add(Fact.NOT_FOUND)

    @rule()
    def the_caller_is_told(self):
        operation = self.operation
        self.add(Fact.TOLD, outcome=operation.outcome, with_reply=operation.answered)

    @invariant()
    def no_outcome_lacks_its_evidence(self):
        outcome, facts = self.operation.outcome, set(self.facts)
        if outcome is Outcome.EXECUTED:
            assert facts & {Fact.REPLIED, Fact.FOUND}
            assert self.effects
        elif outcome is Outcome.FAILED:
            assert Fact.ERRORED in facts
        elif outcome is Outcome.NOT_EXECUTED:
            assert Fact.FENCED in facts or not (self.received or self.travelling)
            assert not self.effects
        assert not self.operation.contradicted
        assert self.operation.sequence == len(self.facts)

    @invariant()
    def a_settled_effect_stays_settled(self):
        for final in (Outcome.EXECUTED, Outcome.NOT_EXECUTED):
            assert final not in self.outcomes or self.operation.outcome is final

    @invariant()
    def a_repeat_runs_only_when_authorised(self):
        operation, age = self.operation, self.now - self.operation.outcome_at
        if repeats.judge_keyed_repeat(operation, looked_up=True) is Step.RUN:
            assert operation.outcome is Outcome.NOT_EXECUTED
        if repeats.judge_repeat(operation, self.policy, self.now, looked_up=True) is Step.RUN:
            since = self.facts[self.outcomes.index(operation.outcome) :]
            if operation.outcome is Outcome.UNCONFIRMED:
                assert Fact.TOLD in since
                assert age >= self.policy.hold
            elif operation.outcome is not Outcome.NOT_EXECUTED:
                assert operation.settled
                assert Fact.TOLD in since or age >= repeats.REPLAY_WITHIN_S


OneOperation.TestCase.settings = settings(max_examples=300, stateful_step_count=25)
TestOneOperation = OneOperation.TestCase


def test_every_fact_has_a_meaning_and_is_accepted_in_every_state():
    assert set(MEANINGS) == set(Fact)
    for outcome in Outcome:
        for fact in Fact:
            operation = Operation("id", "s", "t", "p", "scope", "write", 0.0, outcome)
            apply(operation, Evidence(fact, 1.0))
            assert operation.sequence == 1


def test_a_refusal_that_follows_stop_settles_it_without_another_word():
    names = "id", "desk", "create", "local", "scope"
    operation = Operation(*names, "write", 0.0, Outcome.PENDING, "fingerprint")
    for fact in (Fact.REQUESTED, Fact.DISPATCHED, Fact.STOPPED, Fact.CANCEL_SENT):
        apply(operation, Evidence(fact, 0.0))
    assert operation.outcome is Outcome.UNCONFIRMED

    apply(operation, Evidence(Fact.UNSENT, 0.0, request_id=1))

    assert operation.outcome is Outcome.NOT_EXECUTED
