"""Ties a child process and its descendants to our own life, even if we are killed outright."""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any


class InheritedProcess:
    """A child that this process started before it called `exec`. It stands in for its `Popen`."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def wait(self) -> None:
        try:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # It ended just before the `exec`.
            self.returncode = 0

    def kill(self) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    from counterfoil.wire.batch_files import through_cmd

    _EXTENDED_LIMITS = 9
    _KILL_ON_CLOSE = 0x2000
    _SET_QUOTA_AND_TERMINATE = 0x0101

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("processes", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    class Group:
        """A job object, which Windows ends when its last handle, ours, is closed."""

        def __init__(self) -> None:
            self._kernel = kernel = ctypes.WinDLL("kernel32")
            kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = wintypes.HANDLE
            self._job: Any = wintypes.HANDLE(kernel.CreateJobObjectW(None, None))
            limits = _Limits(flags=_KILL_ON_CLOSE)
            kernel.SetInformationJobObject(
                self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )

        def spawn(self, argv: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
            process = subprocess.Popen(through_cmd(argv) or argv, creationflags=flags, **options)
            kernel = self._kernel
            handle = wintypes.HANDLE(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, 0, process.pid))
            kernel.AssignProcessToJobObject(self._job, handle)
            kernel.CloseHandle(handle)
            return process

        def terminate(self) -> None:
            self.kill()

        def kill(self) -> None:
            if self._job is not None:
                self._kernel.CloseHandle(self._job)
                self._job = None

else:
    _GUARD = (
        "trap '' HUP INT TERM TTIN TTOU; read _; sleep 0.5; kill -s TERM 0; sleep 1; kill -s KILL 0"
    )
    """Waits for the end of a pipe that only we hold, then ends its own process group."""

    class Group:
        """A process group led by a tiny shell that outlives us just long enough to end it.

        The shell starts first, so the child is never unguarded. While the shell is not reaped,
        the group's number cannot pass to somebody else's processes.
        """

        def __init__(self, inherited: tuple[int, int] | None = None) -> None:
            """`inherited` is the `handle` of a group from before this process called `exec`."""
            self._guard: subprocess.Popen[bytes] | InheritedProcess
            if inherited is not None:
                self._guard, self.handle = InheritedProcess(inherited[0]), inherited
                return
            reading, writing = os.pipe()
            try:
                self._guard = subprocess.Popen(
                    ["/bin/sh", "-c", _GUARD, "counterfoil-guard"],
                    stdin=reading,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={"PATH": os.defpath + os.pathsep + os.environ.get("PATH", "")},
                    cwd="/",
                    process_group=0,
                )
            except BaseException:
                os.close(writing)
                raise
            finally:
                os.close(reading)
            self.handle = self._guard.pid, writing

        def spawn(self, argv: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(argv, process_group=self._guard.pid, **options)

        def terminate(self) -> None:
            self._signal(signal.SIGTERM)

        def kill(self) -> None:
            if self._guard.returncode is None:
                self._signal(signal.SIGKILL)
                self._guard.wait()
                os.close(self.handle[1])

        def _signal(self, number: int) -> None:
            if self._guard.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._guard.pid, number)
