"""Approval and release: only a hook's True lets a call run."""

import asyncio

import pytest

import counterfoil


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(euros: int):
        paid.append(euros)

    return counterfoil.tool(pay, approve=True)


async def yes(approval):
    return True


@pytest.mark.parametrize("approve", [yes, lambda approval: approval.arguments == {"euros": 5}])
async def test_an_approved_call_runs(ledger, pay, paid, approve):
    hooks = counterfoil.Hooks(approve=approve)
    async with counterfoil.open(ledger=ledger, functions=[pay], hooks=hooks) as tools:
        await tools.call("pay", {"euros": 5})
    assert paid == [5]


@pytest.mark.parametrize("approve", [lambda _: False, lambda _: "no", lambda _: 1 / 0])
async def test_anything_but_true_declines(ledger, pay, paid, approve):
    hooks = counterfoil.Hooks(approve=approve, release=yes)
    async with counterfoil.open(ledger=ledger, functions=[pay], hooks=hooks) as tools:
        with pytest.raises(counterfoil.NotExecutedError, match="declined"):
            await tools.call("pay", {"euros": 5})
    assert paid == []


async def test_without_a_hook_the_call_waits_in_the_ledger_for_a_release(ledger, pay, paid):
    async with counterfoil.open(ledger=ledger, functions=[pay]) as tools:
        with pytest.raises(counterfoil.NotExecutedError, match="approval") as waiting:
            await tools.call("pay", {"euros": 5})
        assert (paid, waiting.value.operation.needs_attention) == ([], True)
        await tools.operations.release(waiting.value.operation)
        await tools.call("pay", {"euros": 5})
    assert paid == [5]


async def test_stop_while_a_person_is_asked_runs_nothing(ledger, pay, paid):
    asked = asyncio.Event()

    async def never_decides(approval):
        asked.set()
        await asyncio.Event().wait()

    hooks = counterfoil.Hooks(approve=never_decides)
    async with counterfoil.open(ledger=ledger, functions=[pay], hooks=hooks) as tools:
        call = asyncio.create_task(tools.call("pay", {"euros": 5}))
        await asked.wait()
        call.cancel()
    assert (call.cancelled(), paid) == (True, [])


@pytest.mark.parametrize(("hook", "runs"), [("approve", 1), ("release", 2)])
async def test_only_the_release_hook_lifts_a_hold(ledger, hook, runs):
    sent = []

    def send():
        sent.append(1)
        raise TimeoutError

    hooks = counterfoil.Hooks(**{hook: yes})
    async with counterfoil.open(ledger=ledger, functions=[send], hooks=hooks) as tools:
        for _ in range(2):
            with pytest.raises(counterfoil.UnconfirmedError):
                await tools.call("send")
    assert len(sent) == runs


async def test_a_progress_callback_that_raises_harms_no_call(ledger):
    def work(context: counterfoil.ToolContext):
        context.progress(1)
        return "done"

    async with counterfoil.open(ledger=ledger, functions=[work]) as tools:
        assert (await tools.call("work", progress=lambda _: 1 / 0)).text == "done"
