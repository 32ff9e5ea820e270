"""A pseudo-terminal that answers a client's questions about itself, and keeps what is shown."""

import asyncio
import os
import re
import termios

_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62;22c"}
_CONTROL = re.compile(rb"\x1b(\[[0-?]*[ -/]*[@-~]|\].*?(\x07|\x1b\\)|.)")


class Terminal:
    def __init__(self):
        self._ours, self.theirs = os.openpty()
        termios.tcsetwinsize(self.theirs, (40, 140))
        self._output = b""
        asyncio.get_running_loop().add_reader(self._ours, self._read)

    @property
    def text(self):
        return _CONTROL.sub(b"", self._output).decode(errors="replace")

    def press(self, keys):
        os.write(self._ours, keys)

    def close(self):
        asyncio.get_running_loop().remove_reader(self._ours)
        os.close(self._ours)
        os.close(self.theirs)

    def _read(self):
        data = os.read(self._ours, 2**16)
        self._output += data
        for question, answer in _ANSWERS.items():
            self.press(answer * data.count(question))
