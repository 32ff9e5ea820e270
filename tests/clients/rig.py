"""A user's machine with a real client on it. The test plays the model and the person.

async with Rig(Codex(), tmp_path) as rig:
    desk = rig.server("desk")
    await rig.configure()  # writes the client's files, and wraps them
    agent = await rig.start()
    seen = await agent.call("desk", "write", title="A")  # what the model is sent back
    await agent.finish()
"""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil

from tests.clients.model import PORT, Model
from tests.clients.programs import Setup
from tests.clients.terminal import Terminal
from tests.support.programs import node, require
from tests.support.upstream import RawServer, eventually

PATIENCE_SECONDS = 120
KEY_SECONDS = 0.5
"""Between keys. Sooner, Enter counts as part of a paste, and Esc as the start of a sequence."""
AGAIN_SECONDS = 4
"""After this long with no effect, a key is pressed again: a client that is busy drops keys."""
PROMPTS_FOR_TOOLS = 10
"""Some clients begin a turn before their servers are up."""
COUNTERFOIL = str(Path(sys.executable).with_name("counterfoil"))


@cache
def _unshare():
    command = [shutil.which("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    return command[0] and subprocess.call([*command, "true"]) == 0 and command


class Agent:
    """One run of a client, in a network of its own."""

    def __init__(self, program, log, terminal):
        self.program = program
        self.terminal = Terminal() if terminal else None
        self.process = None
        self._log = log
        self._model = Model()
        self._turn = None
        self._descendants = set()

    async def start(self, command, directory, environment):
        ours, theirs = socket.socketpair()
        with ours, theirs, self._log.open("wb") as log:
            isolated = [sys.executable, "-I", Path(__file__).with_name("isolated.py")]
            screen = self.terminal.theirs if self.terminal else None
            self.process = await asyncio.create_subprocess_exec(
                *require(_unshare(), "network namespaces (unshare --net)"),
                *(*isolated, str(theirs.fileno()), str(PORT), *command),
                cwd=directory,
                env=environment,
                stdin=screen or subprocess.DEVNULL,
                stdout=screen or log,
                stderr=screen or log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            theirs.close()
            _, (listener,), *_ = await asyncio.to_thread(socket.recv_fds, ours, 1, 1)
        await self._model.serve(socket.socket(fileno=listener))

    @property
    def output(self):
        return self.terminal.text if self.terminal else self._log.read_text(errors="replace")

    async def turn(self):
        """The request that the model has to answer next."""
        if self._turn is None:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while self._model.turns.empty():
                    assert self.process.returncode is None, "The client has exited."
                    await asyncio.sleep(0.01)
            self._turn = self._model.turns.get_nowait()
        return self._turn

    async def move(self, call):
        """Have the model make a call, or with None end its turn."""
        turn, self._turn = await self.turn(), None
        turn.move.set_result(call)

    async def begin_call(self, server, tool, **arguments):
        await self.move(self.program.tool(server, tool, arguments))

    async def result(self):
        """What the model is sent as the result of its latest call."""
        return (await self.turn()).results[-1]

    async def call(self, server, tool, **arguments):
        await self.begin_call(server, tool, **arguments)
        return await self.result()

    async def shell(self, command):
        await self.move(self.program.shell(command))
        return await self.result()

    async def finish(self):
        await self.move(None)
        if self.terminal is None:
            async with asyncio.timeout(PATIENCE_SECONDS):
                assert await self.process.wait() == 0

    async def signal(self, number, then=lambda: None):
        """Signal the client's process group, and wait until all that it started has ended."""
        self._note_descendants()
        os.killpg(self.process.pid, number)
        then()
        await eventually(lambda: not any(map(_is_alive, self._descendants)))

    def has_napping_gateway(self):
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self.process.pid).children(recursive=True)
            return any("sleeper.py" in " ".join(child.cmdline()) for child in children)
        return False

    async def press_escape(self):
        shown = len(self.output)
        await self._press_until(
            self.program.stop_keys, lambda: self.program.stopped_text in self.output[shown:]
        )

    async def prompt(self, text):
        self.terminal.press(text.encode())
        await self._press_until([b"\r"], lambda: not self._model.turns.empty())

    async def _press_until(self, keys, has_worked):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not has_worked():
                for key in keys:
                    await asyncio.sleep(KEY_SECONDS)
                    self.terminal.press(key)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(eventually(has_worked), AGAIN_SECONDS)

    def _note_descendants(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            client = psutil.Process(self.process.pid)
            self._descendants.update([client, *client.children(recursive=True)])

    async def close(self):
        if self.process is not None:
            if self.process.returncode is None:
                self._note_descendants()
            for process in self._descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            await self.process.wait()
            await self._model.close()
            sys.stderr.write(self.output[-4000:])
        if self.terminal is not None:
            self.terminal.close()


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Rig(contextlib.AsyncExitStack):
    """With `wrapped=False`, the client reaches its servers directly."""

    def __init__(self, program, directory, *, wrapped=True):
        super().__init__()
        self.program = program
        self.directory = directory
        self.wrapped = wrapped
        self.setup = Setup(directory / "home", directory / "project")
        self.config = None
        programs = [Path(COUNTERFOIL).parent, Path(node()).parent, "/usr/bin", "/bin"]
        self.environment = {
            "HOME": str(self.setup.home),
            "PATH": os.pathsep.join(map(str, programs)),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
        }
        """That of the user's shell."""
        self.setup.home.mkdir(parents=True)
        self.setup.project.mkdir()
        self._runs = 0

    def server(self, name="desk", **settings):
        server = RawServer(self.directory / name, capabilities={"tools": {}}, **settings)
        self.setup.servers[name] = server.entry
        return server

    async def configure(self, *wrap_options, timeout_s=None):
        self.setup.timeout_s = timeout_s
        self.config = self.program.configure(self.setup)
        if self.wrapped:
            await self.counterfoil("wrap", self.config, *wrap_options)

    async def counterfoil(self, *arguments):
        """Run a command in the user's own shell, and return what it prints."""
        return await asyncio.to_thread(
            subprocess.check_output,
            [COUNTERFOIL, *arguments],
            cwd=self.setup.project,
            env=self.environment,
            text=True,
        )

    async def start(self, *options, terminal=False):
        """Start the client with a first prompt. `options` go at the end of its command line."""
        self._runs += 1
        agent = Agent(self.program, self.directory / f"run-{self._runs}.log", terminal)
        self.push_async_callback(agent.close)
        environment = self.environment | self.program.environment(self.setup)
        await agent.start(
            [*self.program.command(terminal), *options], self.setup.project, environment
        )
        if terminal and self.program.ready_for_prompt:
            await eventually(lambda: self.program.ready_for_prompt in agent.output)
            await agent.prompt("go")
        return agent

    async def start_with(self, server, tool, **options):
        """Start the client, and prompt it until the model is offered this tool."""
        name = self.program.tool_name.format(server=server, tool=tool)
        agent = await self.start(**options)
        for _ in range(PROMPTS_FOR_TOOLS):
            if name in (offered := (await agent.turn()).tools):
                return agent
            await agent.finish()
            if agent.terminal is None:
                agent = await self.start(**options)
            else:
                await agent.prompt("go on")
        raise AssertionError(f"{name} is not among {offered}")
