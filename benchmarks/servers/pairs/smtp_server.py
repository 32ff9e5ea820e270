"""`smtp_server.py PORT MAILDIR`: takes any login, and delivers every message to a Maildir."""

import signal
import sys

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox
from aiosmtpd.smtp import AuthResult

Controller(
    Mailbox(sys.argv[2]),
    hostname="127.0.0.1",
    port=int(sys.argv[1]),
    server_hostname="localhost",
    authenticator=lambda *_: AuthResult(success=True),
    auth_require_tls=False,
).start()
signal.pause()
