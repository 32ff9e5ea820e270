"""Runs in a new network namespace, as `isolated.py SOCKET PORT COMMAND...`.

It brings loopback up, hands the test a socket that listens there, and becomes the command. So the
model is served from the test's process, and is all that the command can reach.
"""

import fcntl
import os
import socket
import struct
import sys
import termios

SET_FLAGS, UP = 0x8914, 1

descriptor, port, *command = sys.argv[1:]
with socket.socket(fileno=int(descriptor)) as test:
    with socket.socket() as control:
        fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        socket.send_fds(test, [b"."], [listener.fileno()])
if os.isatty(0):
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execv(command[0], command)
