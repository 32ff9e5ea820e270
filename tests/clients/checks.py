"""What must hold in every client. Each has a file of its own, so that workers share them out."""

import psutil
import pytest

from tests.clients import scenarios
from tests.clients.model import URL
from tests.clients.rig import COUNTERFOIL, Rig
from tests.clients.shell_checks import EveryShell
from tests.support.upstream import eventually

PROXY = "http://ann:secret@127.0.0.1:9"


async def variables_for_a_url(rig, keys=None, **of_the_shell):
    """What the client gives to the gateway of a wrapped URL, which is its own model's here."""
    rig.environment |= of_the_shell | {"NO_PROXY": "127.0.0.1"}
    rig.setup.servers["api"] = {"url": f"{URL}/mcp"} | (keys or {})
    await rig.configure()
    agent = await rig.start()
    await agent.turn()
    children = psutil.Process(agent.process.pid).children(recursive=True)
    return next(child.environ() for child in children if "serve" in child.cmdline())


class EveryClient(EveryShell):
    program = None

    @pytest.fixture
    async def rig(self, tmp_path):
        async with Rig(self.program, tmp_path) as rig:
            yield rig

    @pytest.mark.parametrize("story", [scenarios.signals_and_repeats, scenarios.escape])
    async def test_a_retry_makes_no_second_ticket_and_deliberate_repeats_run(self, rig, story):
        for title, (tickets, seen) in (await story(rig)).items():
            is_deliberate = title == scenarios.REPEATS
            assert tickets == (["A", "B", "A", "A"] if is_deliberate else [title])
            assert ("did not run again" in seen) is not is_deliberate, seen
            assert "counterfoil ops" not in seen

    async def test_after_a_timeout_the_model_is_told_and_cannot_release_its_hold(self, rig):
        desk, agent = await scenarios.begin(rig, timeout_s=scenarios.TIMEOUT_SECONDS)
        await scenarios.begin_slow_write(desk, agent, "A")
        await agent.result()
        await eventually(lambda: desk.received("notifications/cancelled"))
        assert "may or may not have taken effect" in await agent.call("desk", "read")

        refusal = await agent.shell(f"{COUNTERFOIL} ops release --attention --count 1")
        assert f"{self.program.title}'s shell" in refusal

        desk.open("A")
        while "executed" not in await rig.counterfoil("ops", "list", "--tool", "write"):
            pass

        assert "Ticket 7 is open" in await agent.call("desk", "read")
        assert "earlier call" not in await agent.call("desk", "read")
        repeat = await agent.call("desk", "write", title="A")
        assert "did not run again" in repeat
        assert "Ticket 7 is open" in repeat or '"title":"A"' in repeat
        assert [effect["tool"] for effect in desk.effects].count("write") == 1
