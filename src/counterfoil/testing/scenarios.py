"""The fault scenarios. The demo, the audit, the comparison and the fault tests all run these."""

from collections.abc import Callable
from dataclasses import dataclass

from counterfoil.testing.trial import Rig, Setup, Trial, TrialReport


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    play: Callable[[Trial], None]

    def run(self, rig: Rig, setup: Setup) -> TrialReport:
        with Trial(rig, setup) as trial:
            self.play(trial)
            return trial.report()


def stop_before_commit(trial: Trial) -> None:
    barrier = trial.call_until("before_commit")
    trial.stop()
    trial.release(barrier)
    trial.ask()


def stop_after_commit(trial: Trial) -> None:
    barrier = trial.call_until("after_commit")
    trial.stop()
    trial.release(barrier)
    trial.ask()
    trial.call_again_unless_created()


def request_lost(trial: Trial) -> None:
    trial.proxy.cut(trial.setup.tool, at="request")
    trial.call()
    trial.answer()
    trial.call_again_unless_created()


def reply_lost(trial: Trial) -> None:
    trial.proxy.cut(trial.setup.tool, at="reply")
    trial.call()
    trial.answer()
    trial.call_again_unless_created()


def timeout_and_retry(trial: Trial) -> None:
    barrier = trial.call_until("after_commit", ignore_cancel=True)
    trial.stop()
    trial.call_again()
    trial.release(barrier)


def gateway_crash(trial: Trial) -> None:
    barrier = trial.call_until("after_commit", ignore_cancel=True)
    trial.crash()
    trial.call_again()
    barrier.release()


def late_commit(trial: Trial) -> None:
    barrier = trial.call_until("before_commit", ignore_cancel=True)
    trial.stop()
    trial.ask(expect_answer=trial.setup.fences)
    trial.release(barrier)
    trial.call_again_unless_created()


def lookup_down(trial: Trial) -> None:
    trial.switch_lookup(on=False)
    barrier = trial.call_until("after_commit")
    trial.stop()
    trial.release(barrier)
    trial.ask(expect_answer=False)
    trial.call_again_unless_created()


def twice_on_purpose(trial: Trial) -> None:
    trial.call()
    trial.answer()
    trial.want_another()
    trial.call_again()


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("stop-before", "Stop before the commit", stop_before_commit),
        Scenario("stop-after", "Stop after the commit", stop_after_commit),
        Scenario("request-lost", "The request is lost", request_lost),
        Scenario("reply-lost", "The reply is lost", reply_lost),
        Scenario("retry", "A timeout, and the agent calls again", timeout_and_retry),
        Scenario("crash", "The gateway is killed", gateway_crash),
        Scenario("late-commit", "The commit comes after Stop", late_commit),
        Scenario("lookup-down", "The lookup is down", lookup_down),
        Scenario("twice", "Two equal calls, on purpose", twice_on_purpose),
    )
}
