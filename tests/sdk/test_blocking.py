"""The API for scripts."""

import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import counterfoil
from counterfoil.testing.journal import wait_until


def test_threads_that_share_a_key_make_one_ticket(shared_desk, ledger, title):
    with counterfoil.open_blocking(ledger=ledger) as tools, ThreadPoolExecutor(8) as pool:
        tools.add_server("desk", shared_desk.entry)
        results = list(
            pool.map(
                lambda _: tools.call("create_plain_ticket", {"title": title}, key="k"), range(8)
            )
        )
    assert sorted(result.replayed for result in results) == [False] + [True] * 7
    assert len(shared_desk.tickets(title)) == 1


def test_an_unconfirmed_call_is_resolved_without_await(ledger):
    def send():
        raise TimeoutError

    before = threading.active_count()
    with counterfoil.open_blocking(ledger=ledger) as tools:
        tools.add_functions(send)
        with pytest.raises(counterfoil.UnconfirmedError) as lost:
            tools.call("send")
        assert isinstance(lost.value.__cause__, TimeoutError)
        tools.operations.resolve(lost.value.operation, "executed", why="seen", by="ada")
        assert tools.operations.history(lost.value.operation)["evidence"][-1]["by"] == "ada"
        assert tools.operations.list(outcome="unconfirmed") == []
    with pytest.raises(counterfoil.UsageError, match="closed"):
        tools.list()
    wait_until(lambda: threading.active_count() <= before, "counterfoil's threads to end")


def test_a_script_settles_a_call_through_its_error(ledger):
    @counterfoil.tool(lookup=lambda key: None)
    def send():
        raise TimeoutError

    with counterfoil.open_blocking(ledger=ledger, functions=[send]) as tools:
        with pytest.raises(counterfoil.UnconfirmedError) as lost:
            tools.call("send")
        with pytest.raises(counterfoil.UsageError, match="resolve_blocking"):
            lost.value.resolve("executed", why="seen")
        assert lost.value.lookup_blocking().outcome == "unconfirmed"
        assert lost.value.resolve_blocking("executed", why="seen").outcome == "executed"


def test_a_failure_to_open_is_raised_in_the_script(tmp_path, ledger):
    with pytest.raises(counterfoil.ConfigError), counterfoil.open_blocking(tmp_path / "no", ledger):
        pass


def test_blocking_on_the_engines_own_loop_is_refused_instead_of_hanging(ledger):
    @counterfoil.tool(failures=(counterfoil.UsageError,))
    async def relay():
        tools.list()

    with (
        counterfoil.open_blocking(ledger=ledger, functions=[relay]) as tools,
        pytest.raises(counterfoil.FailedError, match="never return"),
    ):
        tools.call("relay")


@pytest.mark.skipif(sys.platform == "win32", reason="SIGINT cannot be sent to one process there")
@pytest.mark.parametrize("style", ["blocking", "asyncio"])
def test_ctrl_c_is_stop(shared_desk, ledger, title, style):
    program = f"""
import asyncio, signal, counterfoil
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
config, arguments = {{"mcpServers": {{"desk": {shared_desk.entry!r}}}}}, {{"title": {title!r}}}

async def main():
    async with counterfoil.open(config, {str(ledger)!r}) as tools:
        await tools.call("create_plain_ticket", arguments)

if {style!r} == "asyncio":
    asyncio.run(main())
with counterfoil.open_blocking(config, {str(ledger)!r}) as tools:
    tools.call("create_plain_ticket", arguments)
"""
    barrier = shared_desk.hold("before_commit", title)
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as script:
        barrier.wait()
        script.send_signal(signal.SIGINT)
        assert script.communicate()[1].endswith(b"KeyboardInterrupt\n")

    wait_until(lambda: shared_desk.arrivals(title)[0].cancelled_at, "the desk to see the Stop")
    with counterfoil.open_blocking(ledger=ledger) as tools:
        [operation] = tools.operations.list()
        kinds = {entry["kind"] for entry in tools.operations.history(operation)["evidence"]}
    assert operation.outcome == "unconfirmed"
    assert kinds >= {"stopped", "cancel_sent"}


@pytest.mark.parametrize(
    ("awaited", "blocking"),
    [("Tools", "BlockingTools"), ("Operations", "BlockingOperations")],
)
def test_the_blocking_methods_mirror_the_async_ones(awaited, blocking):
    def methods(name):
        members = inspect.getmembers(getattr(counterfoil, name), inspect.isfunction)
        public = {name: method for name, method in members if not name.startswith("_")}
        return {name: inspect.signature(method).parameters for name, method in public.items()}

    expected = methods(awaited)
    expected.pop("add_session", None)  # an mcp session lives on its owner's loop
    assert methods(blocking) == expected


def test_a_reply_that_crosses_ctrl_c_answers_the_next_call(ledger, monkeypatch):
    sent = []

    def send():
        sent.append(1)

    def interrupted_at_the_last_moment(future):
        future.result()
        raise KeyboardInterrupt

    with counterfoil.open_blocking(ledger=ledger, functions=[send]) as tools:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr("counterfoil.sdk.home_loop.wait_for", interrupted_at_the_last_moment)
            tools.call("send")
        assert tools.call("send").replayed
    assert sent == [1]
